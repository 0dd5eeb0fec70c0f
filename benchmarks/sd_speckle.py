"""The clarity that remains after Stable Diffusion's VAE, with and without speckle restoration.

Usage: python benchmarks/sd_speckle.py DATA
DATA contains the datasets minisar, mstar and ssdd. Results are ratios to the real crop's clarity.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL

from sarsynth.core.data.crops import from_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.sharpness import compute_clarity
from sarsynth.core.data.slices import iter_slices
from sarsynth.core.diffusion.speckle import compute_speckle_statistics, restore_speckle

DATASET_NAMES = ("minisar", "mstar", "ssdd")
CROPS_PER_DATASET = 4
CROP_SIZE = 128  # pixels


@torch.no_grad()
def compute_clarity_ratios(
    vae: AutoencoderKL, pixels: GrayImage, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the relative clarity of the reconstruction, before and after restoration."""
    rgb_input = torch.tensor(pixels / 127.5 - 1).float().expand(1, 3, -1, -1)
    rgb_output = (vae(rgb_input).sample[0] / 2 + 0.5).clamp(0, 1)
    reconstructed = rgb_output.mean(dim=0).sqrt().numpy()
    restored = restore_speckle(reconstructed, compute_speckle_statistics(pixels), rng)
    real_clarity = compute_clarity(pixels)
    return (
        compute_clarity(from_sqrt_amplitude(reconstructed)) / real_clarity,
        compute_clarity(from_sqrt_amplitude(restored)) / real_clarity,
    )


def main(data_directory: Path) -> None:
    """Print the range of both ratios for each dataset."""
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    rng = np.random.default_rng(0)
    for name in DATASET_NAMES:
        slices = list(iter_slices(load_dataset(data_directory / name).select_split("val")))
        indices = rng.choice(len(slices), CROPS_PER_DATASET, replace=False)
        crops = [slices[index].pixels[:CROP_SIZE, :CROP_SIZE] for index in indices]
        ratios = [compute_clarity_ratios(vae, crop, rng) for crop in crops]
        reconstructed, restored = np.transpose(ratios)
        print(
            f"{name}: {reconstructed.min():.2f} to {reconstructed.max():.2f}; "
            f"restored {restored.min():.2f} to {restored.max():.2f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

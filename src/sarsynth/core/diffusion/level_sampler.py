"""Samples one cascade level: from noise to images, with the model's sampling settings."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sarsynth.core.diffusion.conditioning import Conditioning
from sarsynth.core.diffusion.guidance import GuidedDenoiser
from sarsynth.core.diffusion.models.base import CascadeLevel, DiffusionModel
from sarsynth.core.diffusion.solver import solve_dpmpp_2m
from sarsynth.core.geometry.masks import FloatImage


@torch.no_grad()
def sample_level(
    model: DiffusionModel,
    level: CascadeLevel,
    conditioning: Conditioning,
    *,
    initial_images: Sequence[FloatImage],
    noise_rngs: Sequence[torch.Generator],
    steps: int,
    guidance: float,
    on_step: Callable[[], None],
) -> FloatImage:
    """Return the output of `level` in root amplitude, batch x height x width.

    Args:
        model: The model that has `level`.
        level: The level to sample.
        conditioning: The batch's conditioning, on the model's device. It sets the output size.
        initial_images: For each row, the low-resolution brightness in root amplitude, height x
            width. The first sigma does not hide large shapes, so a level that follows a coarser
            one must start from them. Empty for the first level.
        noise_rngs: One CPU generator for each row, so that the batch does not affect a row.
        steps: The requested number of sampling steps.
        guidance: The classifier-free guidance scale.
        on_step: Called before each denoising step.
    """
    height, width = conditioning.channels.shape[2:]
    shape = level.get_latent_shape(width, height)
    sigmas = level.get_sampling_sigmas(steps)

    def sample_noise() -> Tensor:
        noise = [torch.randn(shape, generator=rng) for rng in noise_rngs]
        return torch.stack(noise).to(model.device)

    with model.use_precision():
        denoiser = GuidedDenoiser(model, level, conditioning, guidance)

        def denoise(x: Tensor, sigma: float) -> Tensor:
            on_step()
            return denoiser(x, sigma)

        x = sample_noise() * math.hypot(sigmas[0], 1)
        if initial_images:
            x += level.encode(torch.from_numpy(np.stack(initial_images)[:, None]).to(model.device))
        latent = solve_dpmpp_2m(
            denoise,
            x,
            sigmas,
            sample_noise if level.stochastic else None,
            preserve_variance=level.preserve_variance,
        )
        return level.decode(latent)[:, 0].float().cpu().numpy()

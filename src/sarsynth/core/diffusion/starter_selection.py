"""Selects the trained generator that is the best starting point for a dataset."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.diffusion.batch_sampler import TrainingBatchSampler
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.pipeline import load_diffusion_model
from sarsynth.core.diffusion.trainer import build_denoising_loss
from sarsynth.core.diffusion.training_subset import select_training_subset

_MAX_PIXEL_COUNT = 16_000_000
_BATCH_COUNT = 4  # for each level
_BATCH_SIZE = 24
_SEED = 0


def select_starter(
    candidates: Mapping[str, Path],
    training: Dataset,
    device: torch.device,
    on_step: Callable[[], None],
) -> str:
    """Return the name of the candidate with the lowest denoising loss on `training`.

    `candidates` maps names to the directories of `compact` generators that have a class. All are
    measured on the same crops and noise, from a seeded subset of 16 megapixels. `on_step` is called
    before each batch. Raises ValueError if `candidates` or `training` is empty.
    """
    if not candidates or not training:
        raise ValueError(
            f"expected at least one candidate and one sample, got {len(candidates)} candidates "
            f"and {len(training)} samples"
        )
    slices = list(iter_slices(select_training_subset(training, _MAX_PIXEL_COUNT, _SEED)))
    return min(
        candidates, key=lambda name: _measure_loss(candidates[name], slices, device, on_step)
    )


@torch.no_grad()
def _measure_loss(
    directory: Path, slices: list[Slice], device: torch.device, on_step: Callable[[], None]
) -> float:
    card = GeneratorCard.read(directory)
    model = load_diffusion_model(directory, card).to(device)
    # Fine-tuning initializes a new class from the first one, so every box is measured as that.
    slices = [_relabel_boxes(source, card.classes[0]) for source in slices]
    rng, noise_rng = np.random.default_rng(_SEED), torch.Generator().manual_seed(_SEED)
    total_loss = 0.0
    for index, level in enumerate(model.levels):
        sampler = TrainingBatchSampler(slices, card, level.level_config, always_guided=index > 0)
        for _ in range(_BATCH_COUNT):
            on_step()
            batch = sampler.sample_batch("boxes", _BATCH_SIZE, rng, device)
            total_loss += build_denoising_loss(level, batch, noise_rng)(slice(None)).item()
    return total_loss / _BATCH_COUNT


def _relabel_boxes(source: Slice, label: str) -> Slice:
    boxes = source.boxes and tuple(replace(box, label=label) for box in source.boxes)
    return replace(source, boxes=boxes)

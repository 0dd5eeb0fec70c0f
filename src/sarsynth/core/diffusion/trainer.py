"""The denoising loss and the training step, for every diffusion model and both stages."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sarsynth.core.diffusion.batch_sampler import Batch, TrainingBatchSampler
from sarsynth.core.diffusion.models.base import CascadeLevel, DiffusionModel, Stage
from sarsynth.core.training.device import use_reduced_precision
from sarsynth.core.training.trainer import Objective, StageConfig, Trainer


def build_denoising_loss(
    level: CascadeLevel, batch: Batch, rng: torch.Generator, noise_offset: float = 0
) -> Callable[[slice], Tensor]:
    """Return a function that computes the mean loss of a range of the batch's rows.

    The loss is equation 8 of Karras et al. (2022), over the pixels in `batch.valid_mask`. Noise is
    sampled here for the whole batch, so it does not depend on how the rows are split.
    `noise_offset` is the standard deviation of added noise that is constant over each channel.
    """
    batch_size, _, height, width = batch.sqrt_amplitude.shape
    device = batch.sqrt_amplitude.device
    sigmas = level.sample_training_sigmas(batch_size, rng).to(device)
    latent_shape = level.get_latent_shape(width, height)
    noise = torch.randn(batch_size, *latent_shape, generator=rng)
    if noise_offset:
        noise += noise_offset * torch.randn(*noise.shape[:2], 1, 1, generator=rng)
    noise = noise.to(device)
    valid_mask = functional.interpolate(batch.valid_mask, noise.shape[2:])
    sigma_weights = level.compute_loss_weight(sigmas)[:, None, None, None]
    weights = sigma_weights * valid_mask / valid_mask.mean().clamp_min(1e-3)

    def compute_loss(rows: slice) -> Tensor:
        with use_reduced_precision(device):
            with torch.no_grad():
                clean = level.encode(batch.sqrt_amplitude[rows]).float()
            noisy = clean + sigmas[rows, None, None, None] * noise[rows]
            estimate = level.build_denoiser(batch.conditioning[rows])(noisy, sigmas[rows])
        return (weights[rows] * (estimate - clean) ** 2).mean()

    return compute_loss


class GeneratorTrainer(Trainer[Stage]):
    """Trains a diffusion model. Each step trains every level on a batch of its own."""

    def __init__(
        self, model: DiffusionModel, stages: Sequence[StageConfig[Stage]], seed: int
    ) -> None:
        super().__init__(model, stages, seed)
        self.model = model
        self.noise_offset = 0.0

    def get_card_fields(self) -> dict[str, Any]:
        """Return what the model card's `training` records about this trainer's own choices."""
        return {}

    def _begin_stage(self) -> list[torch.optim.Optimizer]:
        model = self.model
        self._batch_samplers = [
            TrainingBatchSampler(
                self.current_stage.slices,
                model.generator_config,
                level.level_config,
                always_guided=index > 0,
            )
            for index, level in enumerate(model.levels)
        ]
        return model.begin_stage(self.current_stage.stage)

    def _build_objectives(self, rng: np.random.Generator) -> Iterator[Objective]:
        model, config = self.model, self.current_stage
        noise_rng = torch.Generator().manual_seed(int(rng.integers(2**62)))
        for level, sampler in zip(model.levels, self._batch_samplers, strict=True):
            batch = sampler.sample_batch(config.stage, config.batch_size, rng, model.device)
            compute_loss = build_denoising_loss(level, batch, noise_rng, self.noise_offset)
            yield Objective(compute_loss, level, max_gradient_norm=1)

    def _finish_step(self) -> None:
        self.model.finish_step(self.progress)

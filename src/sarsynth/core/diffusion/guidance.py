"""Classifier-free guidance (Ho and Salimans, 2022) and autoguidance (Karras et al., 2024)."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from sarsynth.core.diffusion.conditioning import Conditioning
from sarsynth.core.diffusion.models.base import CascadeLevel, Denoiser, DiffusionModel
from sarsynth.core.diffusion.target_regions import (
    TargetWindow,
    compute_target_weights,
    find_target_windows,
)


class GuidedDenoiser:
    """The denoiser of one level for one batch, with both kinds of guidance applied.

    D = D_uncond + scale * (D_cond - D_uncond) + autoguidance weight * (D_cond - D_weak).
    A `scale` of 1 disables classifier-free guidance. If the level guides only targets, the scale
    falls to 1 outside the boxes, and a CPU computes D_uncond only in windows around them.
    """

    def __init__(
        self, model: DiffusionModel, level: CascadeLevel, conditioning: Conditioning, scale: float
    ) -> None:
        self._level = level
        self._conditioning = conditioning
        self._scale = scale
        self._supports_batching = model.supports_batching
        self._conditional = level.build_denoiser(conditioning)
        self._autoguidance = model.get_autoguidance(level, conditioning)

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        """Estimate the clean latents of `x`, batch x channel x height x width, at noise `sigma`."""
        sigmas = x.new_full((len(x),), sigma)
        if self._scale == 1 or not self._level.is_guided(sigma):
            guided = conditional = self._conditional(x, sigmas)
        else:
            conditional, unconditional = self._denoise_pair(x, sigmas)
            guided = unconditional.lerp(conditional, self._scale)
            if self._level.guides_only_targets:
                guided = conditional + self._target_weights * (guided - conditional)
        autoguidance = self._autoguidance
        if autoguidance is not None and sigma < autoguidance.below_sigma:
            return guided + autoguidance.weight * (conditional - autoguidance.denoiser(x, sigmas))
        return guided

    def _denoise_pair(self, x: Tensor, sigmas: Tensor) -> tuple[Tensor, ...]:
        """Return the conditional and the unconditional estimate."""
        if self._supports_batching:
            return self._paired(torch.cat([x, x]), sigmas.repeat(2)).chunk(2)
        if self._level.guides_only_targets:
            conditional = self._conditional(x, sigmas)
            unconditional = conditional.clone()
            for window, denoiser in self._unconditional_windows:
                unconditional[window] = denoiser(x[window], sigmas[window.batch_rows])
            return conditional, unconditional
        return torch.cat([self._conditional(x, sigmas), self._unconditional(x, sigmas)]).chunk(2)

    # These are built on first use, because a run without guidance needs none of them.
    @cached_property
    def _target_weights(self) -> Tensor:
        return compute_target_weights(self._conditioning, self._level.level_config.side_multiple)

    @cached_property
    def _unconditional_windows(self) -> list[tuple[TargetWindow, Denoiser]]:
        level, batch = self._level, self._conditioning
        denoisers = []
        for window in find_target_windows(batch, level.level_config.side_multiple):
            cropped = replace(batch[window.batch_rows], channels=batch.channels[window])
            denoiser = level.build_denoiser(level.build_unconditional_input(cropped))
            denoisers.append((window, denoiser))
        return denoisers

    @cached_property
    def _unconditional(self) -> Denoiser:
        return self._level.build_denoiser(self._level.build_unconditional_input(self._conditioning))

    @cached_property
    def _paired(self) -> Denoiser:
        unconditional_input = self._level.build_unconditional_input(self._conditioning)
        return self._level.build_denoiser(self._conditioning + unconditional_input)

"""The interface of a diffusion model: its networks, latent codec and noise schedule.

The notation follows Karras et al. (2022): a noisy latent is x + sigma * epsilon, and a denoiser
estimates x. Images are in root amplitude, sqrt(gray value / 255).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.conditioning import Conditioning
from sarsynth.core.training.device import use_reduced_precision

Stage = Literal["scenes", "boxes"]
# (noisy latents, one sigma for each) -> estimated clean latents
Denoiser = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class LevelConfig:
    """A cascade level's resolution and training crops. Sizes are in the level's own pixels."""

    scale: int  # slice pixels per level pixel
    side_multiple: int  # the width and height of an input are multiples of this
    guide_cell_size: int
    crop_size: int
    on_target_fraction: float = 0.0  # of crops, which are positioned on a box
    target_loss_weight: float = 1.0  # of a pixel in a box, relative to one outside
    warp_fraction: float = 0.0  # of crops, which are rotated and zoomed
    allow_mirror: bool = True
    grid_step: int = 1  # crop centres are multiples of this


class CascadeLevel(nn.Module, ABC):
    """One denoising network. Levels run from coarse to fine, and each one guides the next."""

    level_config: LevelConfig
    stochastic = False  # whether sampling solves the SDE instead of the ODE
    preserve_variance = False  # see `solve_dpmpp_2m`
    guides_only_targets = False  # whether classifier-free guidance applies only near boxes

    @abstractmethod
    def encode(self, sqrt_amplitude: Tensor) -> Tensor:
        """Convert images, batch x 1 x height x width, to latents."""

    @abstractmethod
    def decode(self, latent: Tensor) -> Tensor:
        """Convert latents to images, batch x 1 x height x width."""

    @abstractmethod
    def get_latent_shape(self, width: int, height: int) -> tuple[int, int, int]:
        """Return the (channels, height, width) of the latent of an image of this size."""

    @abstractmethod
    def build_denoiser(self, conditioning: Conditioning) -> Denoiser:
        """Encode `conditioning` once, and return a denoiser that reuses it at every step."""

    @abstractmethod
    def build_unconditional_input(self, conditioning: Conditioning) -> Conditioning:
        """Return the conditioning of classifier-free guidance's unconditional branch."""

    @abstractmethod
    def is_guided(self, sigma: float) -> bool:
        """Return whether classifier-free guidance applies at this noise level."""

    @abstractmethod
    def get_sampling_sigmas(self, steps: int) -> list[float]:
        """Return the noise levels in decreasing order, without the final zero."""

    @abstractmethod
    def sample_training_sigmas(self, count: int, rng: torch.Generator) -> Tensor:
        """Return the noise levels of a training batch of `count` crops."""

    @abstractmethod
    def compute_loss_weight(self, sigma: Tensor) -> Tensor:
        """Return the weight of the squared error in x at each noise level."""


class AutoGuidance(NamedTuple):
    """A weaker denoiser to extrapolate away from, at noise levels under `below_sigma`."""

    denoiser: Denoiser
    weight: float
    below_sigma: float


class DiffusionModel(nn.Module, ABC):
    """A cascade of one or more levels that together generate a slice."""

    generator_config: GeneratorConfig
    bytes_per_pixel: int  # upper bound on the memory that sampling uses
    supports_batching = False  # whether the device samples a batch faster than single slices

    @property
    @abstractmethod
    def levels(self) -> Sequence[CascadeLevel]:
        """The levels, from coarse to fine."""

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters()).device

    @abstractmethod
    def begin_stage(self, stage: Stage) -> list[torch.optim.Optimizer]:
        """Unfreeze only the parameters that `stage` trains, and return their optimizers."""

    def finish_step(self, progress: float) -> None:
        """Update state after a training step. `progress` is the completed fraction, 0 to 1."""

    def prepare_for_sampling(self) -> None:
        """Optimize the model for inference. Afterwards it can be neither trained nor saved."""
        self.eval().requires_grad_(False)
        self.supports_batching = self.device.type == "cuda"

    def use_precision(self) -> AbstractContextManager[object]:
        """Return the autocast context to sample in."""
        return use_reduced_precision(self.device)

    def get_autoguidance(
        self, level: CascadeLevel, conditioning: Conditioning
    ) -> AutoGuidance | None:
        """Return the autoguidance of `level`, or None if it has none."""
        return None

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the weights to `directory`."""


def load_expanded_state_dict(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load `weights`, which may have fewer tags or classes. Added entries keep their values."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            stored_region = tuple(slice(size) for size in weights[name].shape)
            tensor[stored_region] = weights[name]

"""The `compact` model: a cascade of two small pixel-space networks.

The scene level generates the whole slice at 1/8 of its size. The detail level adds targets and
speckle at full size, guided by that output, so a small receptive field is enough for it.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from sarsynth.core.diffusion.card import GeneratorCard, GeneratorConfig, SamplerName
from sarsynth.core.diffusion.conditioning import WARP_SIZE, Channel, Conditioning
from sarsynth.core.diffusion.models.base import (
    AutoGuidance,
    CascadeLevel,
    Denoiser,
    DiffusionModel,
    LevelConfig,
    Stage,
)
from sarsynth.core.diffusion.models.unet import EMBEDDING_SIZE, UNet
from sarsynth.core.diffusion.speckle import SPECKLE_STATISTICS_SIZE
from sarsynth.core.model_card import WEIGHTS_FILE
from sarsynth.core.training.cuda_graphs import wrap_in_cuda_graph
from sarsynth.core.training.optimizers import create_muon_optimizers

_SIGMA_DATA = 0.4  # standard deviation of the latents
_SCHEDULE_RHO = 7
_SQRT_AMPLITUDE_MEAN = 0.3
_LATENT_SCALE = 2.5
_FOURIER_FREQUENCY_COUNT = 8
_EARLY_SNAPSHOT_PROGRESS = 0.1  # fraction of the training at which `early_scene` is frozen
_AUTOGUIDANCE_WEIGHT = 0.6
_MAX_AUTOGUIDANCE_SIGMA = 0.8  # above it, autoguidance mostly exaggerates brightness
# The range of the detail level's fast schedule widens with the step count.
_FAST_MAX_SIGMA_PER_STEP = 1.0
_FAST_MIN_SIGMA_TIMES_STEPS = 0.16


@dataclass(frozen=True, kw_only=True)
class NoiseSchedule:
    """A level's noise levels: log-normal in training, a Karras schedule in sampling."""

    log_sigma_mean: float
    log_sigma_std: float
    max_sigma: float
    min_sigma: float
    min_guided_sigma: float  # classifier-free guidance applies above it
    step_multiplier: int  # solver steps per requested step
    stochastic: bool = False
    few_step: bool = False  # geometric sigmas, variance correction, and guidance only near boxes


_SCENE_LEVEL = LevelConfig(
    scale=8,
    side_multiple=4,
    guide_cell_size=4,
    crop_size=40,
    on_target_fraction=0.5,
    target_loss_weight=5,
    warp_fraction=0.6,
)
_SCENE_SCHEDULE = NoiseSchedule(
    log_sigma_mean=-0.8,
    log_sigma_std=1.45,
    max_sigma=30,
    min_sigma=0.01,
    min_guided_sigma=0.1,
    step_multiplier=2,
    stochastic=True,
)
_DETAIL_LEVEL = LevelConfig(
    scale=1,
    side_multiple=8,
    guide_cell_size=8,
    crop_size=64,
    on_target_fraction=0.55,
    target_loss_weight=2,
    warp_fraction=0.35,
    # Annotations are often offset to one side of their targets. Mirroring would blur that offset.
    allow_mirror=False,
)
_DETAIL_SCHEDULE = NoiseSchedule(
    log_sigma_mean=-0.7,
    log_sigma_std=1.35,
    max_sigma=8,
    min_sigma=0.02,
    min_guided_sigma=0.5,
    step_multiplier=1,
)
# The schedules of the scene level and the detail level. They differ only in sampling.
_SCHEDULES: dict[SamplerName, tuple[NoiseSchedule, NoiseSchedule]] = {
    "karras": (_SCENE_SCHEDULE, _DETAIL_SCHEDULE),
    "fast": (
        replace(_SCENE_SCHEDULE, min_sigma=0.02, min_guided_sigma=0.3, step_multiplier=3),
        replace(_DETAIL_SCHEDULE, few_step=True),
    ),
}


class PixelLevel(CascadeLevel):
    """A level whose latent is the normalized image, with the preconditioning of Karras et al.

    The names of its layers and parameters are keys in stored weights.
    """

    def __init__(
        self,
        generator_config: GeneratorConfig,
        level_config: LevelConfig,
        schedule: NoiseSchedule,
        patch_size: int,
    ) -> None:
        super().__init__()
        self.level_config = level_config
        self.stochastic = schedule.stochastic
        self.preserve_variance = self.guides_only_targets = schedule.few_step
        self._generator_config = generator_config
        self._schedule = schedule
        self.unet = UNet(
            conditioning_channels=Channel.MASKS + len(generator_config.classes),
            widths=(32, 64, 128),
            depth=3,
            patch_size=patch_size,
        )
        # Projects the scalar features. Its bias is the learned prompt embedding of Kim et al.
        feature_count = 2 * _FOURIER_FREQUENCY_COUNT + SPECKLE_STATISTICS_SIZE + WARP_SIZE
        self.read_numbers = nn.Linear(feature_count, EMBEDDING_SIZE)
        # Row 0 marks a prompt that was not dropped. The other rows are the tags.
        row_count = 1 + len(generator_config.tags)
        self.tag_table = nn.Parameter(torch.randn(row_count, EMBEDDING_SIZE) * 0.3)
        self.mix = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)

    def encode(self, sqrt_amplitude: Tensor) -> Tensor:
        return (sqrt_amplitude - _SQRT_AMPLITUDE_MEAN) * _LATENT_SCALE

    def decode(self, latent: Tensor) -> Tensor:
        return latent / _LATENT_SCALE + _SQRT_AMPLITUDE_MEAN

    def get_latent_shape(self, width: int, height: int) -> tuple[int, int, int]:
        return 1, height, width

    def build_denoiser(self, conditioning: Conditioning) -> Denoiser:
        channels = conditioning.channels.clone(memory_format=torch.channels_last)
        for image, mask in (
            (Channel.GUIDE, Channel.GUIDE_MASK),
            (Channel.INPAINTING_SOURCE, Channel.INPAINTING_MASK),
        ):
            channels[:, image] = self.encode(channels[:, image]) * channels[:, mask] / _SIGMA_DATA
        spatial_features = self.unet.read_planes(channels)
        prompt = self._encode_tags(conditioning.tags).to(channels.device) @ self.tag_table
        frequencies = torch.linspace(0.2, 2.4, _FOURIER_FREQUENCY_COUNT, device=channels.device)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            phase = sigma.log()[:, None] * frequencies
            scalar_features = torch.cat(
                [phase.cos(), phase.sin(), conditioning.speckle_statistics, conditioning.warp], 1
            )
            embedding = functional.silu(self.read_numbers(scalar_features) + prompt)
            embedding = functional.silu(self.mix(embedding))
            # Karras et al. (2022), equation 7 and table 1.
            sigma = sigma[:, None, None, None]
            c_in = (sigma**2 + _SIGMA_DATA**2).rsqrt()
            c_skip = (_SIGMA_DATA * c_in) ** 2
            c_out = sigma * _SIGMA_DATA * c_in
            return c_skip * x + c_out * self.unet(c_in * x, spatial_features, embedding).float()

        return denoise

    def _encode_tags(self, batch_tags: Sequence[tuple[str, ...] | None]) -> Tensor:
        """Return multi-hot rows that select from `tag_table`, batch x (1 + tag count)."""
        config = self._generator_config
        # A tag that names a class is ignored, because it would produce targets outside the boxes.
        scene_tags = [None if config.resolve_class(tag) else tag for tag in config.tags]
        rows = [
            [tags is not None, *(tag in (tags or ()) for tag in scene_tags)] for tags in batch_tags
        ]
        return torch.tensor(rows, dtype=torch.float32)

    def build_unconditional_input(self, conditioning: Conditioning) -> Conditioning:
        channels = conditioning.channels.clone()
        if self._generator_config.inputs == "all":
            channels[:, Channel.ANNOTATED_MASK :] = 0
        return replace(conditioning, channels=channels, tags=[None] * len(channels))

    def is_guided(self, sigma: float) -> bool:
        return sigma > self._schedule.min_guided_sigma

    def get_sampling_sigmas(self, steps: int) -> list[float]:
        if self._schedule.few_step:
            max_sigma = min(_FAST_MAX_SIGMA_PER_STEP * steps, self._schedule.max_sigma)
            min_sigma = max(_FAST_MIN_SIGMA_TIMES_STEPS / steps, self._schedule.min_sigma)
            return torch.linspace(math.log(max_sigma), math.log(min_sigma), steps).exp().tolist()
        # Karras et al. (2022), equation 5.
        start = self._schedule.max_sigma ** (1 / _SCHEDULE_RHO)
        end = self._schedule.min_sigma ** (1 / _SCHEDULE_RHO)
        step_count = steps * self._schedule.step_multiplier
        return (torch.linspace(start, end, step_count) ** _SCHEDULE_RHO).tolist()

    def sample_training_sigmas(self, count: int, rng: torch.Generator) -> Tensor:
        # Stratified sampling, which reduces the gradient variance of a small batch.
        strata = torch.randperm(count, generator=rng)
        quantiles = (strata + torch.rand(count, generator=rng)) / count
        normal = math.sqrt(2) * torch.erfinv(2 * quantiles.clamp(1e-4, 1 - 1e-4) - 1)
        return (self._schedule.log_sigma_mean + self._schedule.log_sigma_std * normal).exp()

    def compute_loss_weight(self, sigma: Tensor) -> Tensor:
        return (sigma**2 + _SIGMA_DATA**2) / (sigma * _SIGMA_DATA) ** 2


class CompactDiffusionModel(DiffusionModel):
    """The scene and detail levels, and an early snapshot of the scene level for autoguidance."""

    bytes_per_pixel = 1000

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.generator_config = config
        scene_schedule, detail_schedule = _SCHEDULES[config.sampler]
        self.scene = PixelLevel(config, _SCENE_LEVEL, scene_schedule, patch_size=1)
        self.detail = PixelLevel(config, _DETAIL_LEVEL, detail_schedule, patch_size=2)
        self.early_scene = copy.deepcopy(self.scene).requires_grad_(False)
        self._is_pretrained = False

    @classmethod
    def load(cls, directory: Path, config: GeneratorConfig) -> CompactDiffusionModel:
        """Load the weights in `directory` for the classes and tags of `config`, matched by name.

        A class that the stored model lacks starts as a copy of its first class. A tag that it lacks
        starts without effect. Classes and tags that `config` lacks are dropped.
        """
        model = cls(config)
        model._is_pretrained = True
        stored = GeneratorCard.read(directory)
        weights = load_file(directory / WEIGHTS_FILE)
        class_indices = [
            stored.classes.index(name) if (name := stored.resolve_class(label)) else 0
            for label in config.classes
        ]
        channels = [*range(Channel.MASKS), *(Channel.MASKS + index for index in class_indices)]
        # The row of a tag that names a class was never trained; see `_encode_tags`.
        tag_rows = {
            tag: row for row, tag in enumerate(stored.tags, 1) if not stored.resolve_class(tag)
        }
        zero_row = 1 + len(stored.tags)
        rows = [0, *(tag_rows.get(tag, zero_row) for tag in config.tags)]
        for level_name, _ in model.named_children():
            kernel_key, table_key = (
                f"{level_name}.unet.read_planes.weight",
                f"{level_name}.tag_table",
            )
            # The padding is a channel of zeros, which is the first class of a model that has none.
            weights[kernel_key] = functional.pad(weights[kernel_key], (0, 0, 0, 0, 0, 1))[
                :, channels
            ]
            weights[table_key] = functional.pad(weights[table_key], (0, 0, 0, 1))[rows]
        model.load_state_dict(weights)
        return model

    def save(self, directory: Path) -> None:
        weights = {name: tensor.half().contiguous() for name, tensor in self.state_dict().items()}
        save_file(weights, directory / WEIGHTS_FILE)

    @property
    def levels(self) -> Sequence[CascadeLevel]:
        return self.scene, self.detail

    def begin_stage(self, stage: Stage) -> list[torch.optim.Optimizer]:
        return create_muon_optimizers(nn.ModuleList(self.levels), learning_rate=0)

    def finish_step(self, progress: float) -> None:
        # Autoguidance needs a weak network. Early in a fine-tuning, `scene` is already strong, and
        # a snapshot of it would cancel the guidance, so the parent's snapshot is kept.
        if not self._is_pretrained and progress < _EARLY_SNAPSHOT_PROGRESS:
            self.early_scene.load_state_dict(self.scene.state_dict())

    def prepare_for_sampling(self) -> None:
        super().prepare_for_sampling()
        for level in (self.scene, self.early_scene, self.detail):
            level.unet.forward = wrap_in_cuda_graph(level.unet.forward, self.device)  # type: ignore[method-assign]

    def get_autoguidance(
        self, level: CascadeLevel, conditioning: Conditioning
    ) -> AutoGuidance | None:
        """Guide the scene level away from its early snapshot, which sharpens edges and lines."""
        if level is not self.scene:
            return None
        return AutoGuidance(
            denoiser=self.early_scene.build_denoiser(conditioning),
            weight=_AUTOGUIDANCE_WEIGHT,
            below_sigma=_MAX_AUTOGUIDANCE_SIGMA,
        )

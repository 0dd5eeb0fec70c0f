"""The sampling pipeline: generates a slice from a request and a seed, with any diffusion model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sarsynth.core.data.crops import from_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.diffusion.blending import blend_background, blend_targets
from sarsynth.core.diffusion.canvas import Canvas, resolve_conditioning_boxes
from sarsynth.core.diffusion.card import SPECKLE_STATISTICS_FILE, GeneratorCard, GeneratorConfig
from sarsynth.core.diffusion.clutter import add_clutter
from sarsynth.core.diffusion.conditioning import WARP_SIZE, Conditioning, upsample_image
from sarsynth.core.diffusion.level_sampler import sample_level
from sarsynth.core.diffusion.models.base import CascadeLevel, DiffusionModel
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.speckle import (
    SpeckleStatisticsTable,
    compute_speckle_statistics,
    restore_speckle,
)
from sarsynth.core.errors import ModelError
from sarsynth.core.geometry.masks import FloatImage
from sarsynth.core.training.device import get_free_memory

_MAX_BATCH_SIZE = 16


def load_diffusion_model(directory: Path, config: GeneratorConfig) -> DiffusionModel:
    """Load the weights in `directory` on the CPU. `config` may add classes and tags to them."""
    if config.base == "compact":
        return CompactDiffusionModel.load(directory, config)
    # Imported here because diffusers takes seconds to import.
    from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion

    return StableDiffusion.load(directory, config)


@dataclass(frozen=True)
class DiffusionPipeline:
    """A diffusion model with the speckle statistics of its training slices."""

    model: DiffusionModel
    speckle_table: SpeckleStatisticsTable

    @classmethod
    def load(cls, directory: Path, device: torch.device) -> DiffusionPipeline:
        """Load a model directory for sampling. The result can be neither trained nor saved."""
        model = load_diffusion_model(directory, GeneratorCard.read(directory)).to(device)
        model.prepare_for_sampling()
        return cls(model, SpeckleStatisticsTable.load(directory / SPECKLE_STATISTICS_FILE))

    def save(self, directory: Path) -> None:
        """Write the weights and speckle statistics, but not the card, to `directory`."""
        self.model.save(directory)
        self.speckle_table.save(directory / SPECKLE_STATISTICS_FILE)

    def resolve_tags(self, request: SliceRequest, seed: int) -> tuple[str, ...]:
        """Return the request's tags, or sampled ones if it has none, in the model's order.

        A tag that names the class of a box is always included.
        """
        config = self.model.generator_config
        tags = set(request.tags)
        if not tags:
            flags = self.speckle_table.sample_tags(np.random.default_rng([seed, 0]))
            tags = {tag for tag, is_set in zip(config.tags, flags, strict=True) if is_set}
            tags -= {label.lower() for label in config.classes}
        tags |= {box.label.lower() for box in resolve_conditioning_boxes(request, config)}
        return tuple(tag for tag in config.tags if tag in tags)

    def choose_batch_size(self, width: int, height: int) -> int:
        """Return how many slices of this size fit in half of the device's free memory.

        On a CPU it is 1, so that a slice depends on its own seed alone.
        """
        if not self.model.supports_batching:
            return 1
        bytes_per_slice = width * height * self.model.bytes_per_pixel
        capacity = get_free_memory(self.model.device) / 2 / bytes_per_slice
        # A power of two, so that a small change in free memory needs no new CUDA graph.
        return 2 ** int(math.log2(min(max(capacity, 1), _MAX_BATCH_SIZE)))

    def generate(
        self,
        request: SliceRequest,
        seed: int,
        steps: int,
        guidance: float,
        on_step: Callable[[], None] = lambda: None,
    ) -> GrayImage:
        """Generate one slice, height x width. `on_step` is called before each denoising step.

        Raises ModelError if the output is NaN or blank, and ValueError if the request has a scene
        that is not resolved.
        """
        return self.generate_batch([(request, seed)], steps, guidance, on_step)[0]

    @torch.no_grad()
    def generate_batch(
        self,
        seeded_requests: Sequence[tuple[SliceRequest, int]],
        steps: int,
        guidance: float,
        on_step: Callable[[], None],
    ) -> list[GrayImage]:
        """Like `generate`, for (request, seed) pairs that all have one width and height."""
        model, device = self.model, self.model.device
        states = [_SliceState(self, request, seed) for request, seed in seeded_requests]
        tags = [state.tags for state in states]
        statistics = torch.tensor(np.stack([state.statistics for state in states]), device=device)
        warp = torch.zeros(len(states), WARP_SIZE, device=device)
        for level in model.levels:
            channels = np.stack([state.prepare_level(level) for state in states])
            height, width = channels.shape[2:]
            conditioning = Conditioning(
                torch.from_numpy(channels).to(device), tags, statistics, warp
            )
            coarse_images = [state.image for state in states if state.image is not None]
            images = sample_level(
                model,
                level,
                conditioning,
                initial_images=[upsample_image(image, width, height) for image in coarse_images],
                noise_rngs=[state.noise_rng for state in states],
                steps=steps,
                guidance=guidance,
                on_step=on_step,
            )
            for state, image in zip(states, images, strict=True):
                state.image = image
        return [state.finalize(model.generator_config.restore_speckle) for state in states]


class _SliceState:
    """One slice of a batch. It has its own random generators, so the batch does not affect it."""

    def __init__(self, pipeline: DiffusionPipeline, request: SliceRequest, seed: int) -> None:
        scene = request.resolved_scene
        if request.scene is not None and scene is None:
            raise ValueError(f"scene {request.scene} is not resolved; call resolve_scene first")
        self._request = request
        self._seed = seed
        self._canvas = Canvas(request, pipeline.model)
        self._rng = np.random.default_rng([seed, 1])
        # A CPU generator, so that a seed gives the same noise on every device.
        self.noise_rng = torch.Generator().manual_seed(seed)
        self.tags = pipeline.resolve_tags(request, seed)
        self.image: FloatImage | None = None  # the latest level's output, in root amplitude

        known_tags = pipeline.model.generator_config.tags
        tag_flags = np.array([tag in self.tags for tag in known_tags], np.bool_)
        guide = scene.pixels if scene is not None and scene.keep_mask is None else None
        # Sampled even where the scene's statistics replace it: later draws follow this one.
        self.statistics = pipeline.speckle_table.sample_statistics(tag_flags, self._rng, guide)
        if scene is not None and scene.keep_mask is not None:
            self.statistics = compute_speckle_statistics(scene.pixels)

    def prepare_level(self, level: CascadeLevel) -> FloatImage:
        """Add clutter to the previous level's output, and return `level`'s conditioning."""
        if self.image is not None and self._request.clutter:
            self.image = add_clutter(self.image, self._request.clutter, self._rng)
        return self._canvas.render_channels(level.level_config, self.image)

    def finalize(self, needs_speckle: bool) -> GrayImage:
        """Crop the last level's output, validate it and blend it with the scene."""
        request, scene = self._request, self._request.resolved_scene
        assert self.image is not None
        image = self.image[: request.height, : request.width]
        validate_output(image, self._seed)
        if needs_speckle:
            image = restore_speckle(image, self.statistics, self._rng)
        pixels = from_sqrt_amplitude(image)
        if scene is None or scene.keep_mask is None:
            return pixels
        if request.is_insertion and request.boxes:
            return blend_targets(scene.pixels, pixels, request.boxes, scene.keep_mask)
        return blend_background(scene.pixels, pixels, scene.keep_mask)


def validate_output(sqrt_amplitude: FloatImage, seed: int) -> None:
    """Raise ModelError if the image that was generated with `seed` is NaN or blank."""
    if not np.isfinite(sqrt_amplitude).all():
        raise ModelError(
            f"the model produced NaN for seed {seed}; its weights are invalid, so retrain it"
        )
    if np.ptp(from_sqrt_amplitude(sqrt_amplitude)) == 0:
        raise ModelError(
            f"the model produced a blank slice for seed {seed}; use another seed, or retrain it"
        )

"""Generates labelled samples from slice requests, in batches."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import batched, groupby
from pathlib import Path

from sarsynth.core import limits
from sarsynth.core.data.dataset import Provenance, Sample
from sarsynth.core.data.images import GrayImage, encode_png
from sarsynth.core.diffusion.inpainting import inpaint_targets
from sarsynth.core.diffusion.insertion_windows import InsertionWindow, split_insertion
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.scene_cache import SceneCache
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.training.device import is_out_of_memory, select_device

logger = logging.getLogger(__name__)

# The windows of one slice are batched up to this size on a CPU too, where the time of a small
# window is mostly the overhead of the network's calls.
_MIN_WINDOW_BATCH_PIXELS = 192 * 192


@lru_cache(maxsize=2)
def load_cached_pipeline(directory: Path, device: str | None) -> DiffusionPipeline:
    """Load a pipeline, or reuse one of the last two. A `device` of None selects the default."""
    return DiffusionPipeline.load(directory, select_device(device))


@dataclass(frozen=True)
class SampleGenerator:
    """A pipeline with its sampling settings."""

    pipeline: DiffusionPipeline
    model: str  # the model id that each sample's provenance records
    steps: int
    guidance: float
    get_sample: Callable[[str, int], Sample]  # returns a scene, given its dataset id and index
    scene_cache: SceneCache = field(default_factory=SceneCache)

    def generate_samples(
        self,
        seeded_requests: Iterable[tuple[SliceRequest, int]],
        output_directory: Path,
        on_step: Callable[[], None],
    ) -> Iterator[Sample]:
        """Yield a sample for each (request, seed) in order, and write its PNG file.

        Consecutive requests of one size are batched, as are the windows of consecutive insertions.
        `on_step` is called before each denoising step. Raises ModelError if a slice is NaN or
        blank.
        """
        for size, group in groupby(seeded_requests, lambda pair: _get_batch_key(pair[0])):
            generate = self._generate_images if size else self._generate_insertions
            batch_size = self.pipeline.choose_batch_size(*size or (limits.MIN_SIDE,) * 2)
            for pairs in batched(group, batch_size, strict=False):
                batch = [(self._resolve_scene(request), seed) for request, seed in pairs]
                images = generate(batch, on_step)
                for (request, seed), pixels in zip(batch, images, strict=True):
                    # Named by seed, so that the exports of several jobs can share a directory.
                    image_path = output_directory / f"synthetic_{seed:06d}.png"
                    image_path.write_bytes(encode_png(pixels))
                    yield self._build_sample(image_path, request, seed)

    def _resolve_scene(self, request: SliceRequest) -> SliceRequest:
        if request.scene is None:
            return request
        sample = self.get_sample(request.scene.dataset_id, request.scene.sample)
        return request.resolve_scene(sample, self.scene_cache.read_pixels(sample))

    def _generate_insertions(
        self, batch: Sequence[tuple[SliceRequest, int]], on_step: Callable[[], None]
    ) -> list[GrayImage]:
        """Return each request's scene with its new targets, generating only their windows."""
        model = self.pipeline.model
        min_side = limits.MIN_SIDE
        if model.generator_config.base == "sd":
            # Its attention and normalization depend on the image size that it was trained at.
            min_side = model.levels[-1].level_config.crop_size
        images = []
        windows_by_size: dict[tuple[int, int], list[tuple[GrayImage, InsertionWindow]]]
        windows_by_size = defaultdict(list)
        for request, seed in batch:
            scene_pixels, _ = request.get_inpainting_source()
            images.append(scene_pixels.copy())
            tagged_request = replace(request, tags=self.pipeline.resolve_tags(request, seed))
            for part in split_insertion(tagged_request, seed, min_side):
                windows_by_size[part.window.width, part.window.height].append((images[-1], part))
        for (width, height), windows in windows_by_size.items():
            batch_size = max(
                self.pipeline.choose_batch_size(width, height),
                _MIN_WINDOW_BATCH_PIXELS // (width * height),
            )
            for pairs in batched(windows, batch_size, strict=False):
                window_batch = [(part.request, part.seed) for _, part in pairs]
                results = self._generate_images(window_batch, on_step)
                for (image, part), window_pixels in zip(pairs, results, strict=True):
                    part.paste_into(image, window_pixels)
        return images

    def _generate_images(
        self, batch: Sequence[tuple[SliceRequest, int]], on_step: Callable[[], None]
    ) -> list[GrayImage]:
        """Generate `batch`, halving it for as long as the device runs out of memory."""
        try:
            if batch[0][0].is_insertion:
                return inpaint_targets(self.pipeline, batch, self.steps, self.guidance, on_step)
            return self.pipeline.generate_batch(batch, self.steps, self.guidance, on_step)
        except (MemoryError, RuntimeError) as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
        # Outside the handler, so that the traceback no longer holds the failed batch's tensors.
        half = len(batch) // 2
        logger.warning("out of memory; retrying with a batch size of %d", half)
        first_images = self._generate_images(batch[:half], on_step)
        return first_images + self._generate_images(batch[half:], on_step)

    def _build_sample(self, image_path: Path, request: SliceRequest, seed: int) -> Sample:
        tags = self.pipeline.resolve_tags(request, seed)
        return Sample(
            image_path.stem,
            image_path,
            request.width,
            request.height,
            request.all_boxes,
            tags,
            unresolved=request.resolved_scene.ignore_regions if request.resolved_scene else (),
            origin=Provenance(
                self.model, tags, seed, self.steps, self.guidance, request.scene, request.clutter
            ),
        )


def _get_batch_key(request: SliceRequest) -> tuple[int, int] | None:
    """Return the request's size, or None for an insertion, whose windows have their own sizes."""
    return None if request.is_insertion else (request.width, request.height)

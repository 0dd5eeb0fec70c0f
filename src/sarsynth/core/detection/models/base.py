"""The base class of all detectors: tiled inference, and the interface for training and scoring."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sarsynth.core.data.crops import Crop, RandomCropSampler
from sarsynth.core.data.horizontal_boxes import convert_to_horizontal
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import MAX_SLICE_SIDE, Slice, compute_tile_offsets
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.training.progress import Progress

INPUT_SIDE_MULTIPLE = 32  # pixels; the largest stride of any backbone
_MAX_TILE_SIDE_PIXELS = 1280
_TILE_OVERLAP_PIXELS = 256
_MAX_ERROR_DETAIL_CHARACTERS = 300


class Detector(nn.Module, ABC):
    """A rotated object detector.

    Attributes:
        classes: The class names, in the order of the network's outputs.
        horizontal_boxes: Whether its training boxes were all axis-aligned. If so, `predict`
            returns axis-aligned boxes.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = list(classes)
        self.horizontal_boxes = False

    @abstractmethod
    def create_crop_sampler(self, slices: Sequence[Slice]) -> RandomCropSampler:
        """Return a sampler of training crops, with this detector's crop size and augmentation."""

    @abstractmethod
    def compute_loss(self, crops: Sequence[Crop]) -> Tensor:
        """Return the scalar training loss on a batch of equally sized `crops`."""

    def build_training_loss(
        self, crops: Sequence[Crop], rng: np.random.Generator
    ) -> Callable[[slice], Tensor]:
        """Return a function that computes the loss of a range of `crops` in one training step.

        This method may run in a background thread, ahead of the step. `rng` is its only source of
        randomness, so that a resumed training repeats an uninterrupted one.
        """
        seed = int(rng.integers(2**62))

        def compute_loss(rows: slice) -> Tensor:
            torch.manual_seed(seed)  # torchvision and mmrotate sample from the global generator
            return self.compute_loss(crops[rows])

        return compute_loss

    @abstractmethod
    def detect(self, crop: Crop, min_score: float) -> list[Detection]:
        """Return the detections with `score >= min_score`, in the coordinates of `crop`.

        The sides of `crop` are multiples of INPUT_SIDE_MULTIPLE. For an image, call `predict`.
        """

    @abstractmethod
    def get_neck_and_head(self) -> list[nn.Module]:
        """Return the modules after the backbone. Influence scores use only their parameters."""

    def get_proposal_methods(self) -> list[tuple[object, str]]:
        """Return `(owner, method_name)` for each method that proposes boxes to a later stage.

        `build_loss_function` caches their results. A single-stage detector has none.
        """
        return []

    def get_scale_factor(self, width: int, height: int) -> float:
        """Return the factor by which an input of `width` by `height` pixels is resized."""
        return 1.0

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def load_weights(self, weights: Mapping[str, Tensor], module: nn.Module) -> None:
        """Load the state dict `weights` into `module`, which is this detector or a submodule.

        Raises InputError if a key or a shape differs.
        """
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            # The first line is a heading. The second describes the first mismatch.
            detail = str(error).splitlines()[1].strip()[:_MAX_ERROR_DETAIL_CHARACTERS]
            raise InputError(
                "the weights do not match the architecture; use the config that they were "
                f"trained with: {detail}",
                "detector",
            ) from None

    def load_parent_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load the state dict of a detector with this architecture, to fine-tune it."""
        self.load_weights(weights, module=self)

    def rescale_slice(self, source: Slice) -> Slice:
        """Return `source`, with its boxes, at the resolution that the network expects."""
        return source.rescale(self._resolve_scale_factor(source.pixels))

    @torch.no_grad()
    def predict(
        self, pixels: GrayImage, min_score: float, progress: Progress | None = None
    ) -> list[Detection]:
        """Return the detections with `score >= min_score`, in descending order of score.

        An image over 1,280 pixels on a side is split into overlapping tiles. Each tile contributes
        the detections that are centered in its central region. `progress` receives a report before
        each tile.
        """
        scale_factor = self._resolve_scale_factor(pixels)
        height, width = pixels.shape
        detections = []
        spans = list(product(_compute_tile_spans(height), _compute_tile_spans(width)))
        for tile_index, (y_span, x_span) in enumerate(spans):
            if progress is not None:
                progress.report(tile_index / len(spans), "predicting")
            top, left = y_span.offset, x_span.offset
            tile_pixels = pixels[top : top + y_span.side, left : left + x_span.side]
            tile = Slice(pixels=tile_pixels, boxes=None, tags=(), ignore_regions=())
            crop = Crop.from_slice(tile.rescale(scale_factor), INPUT_SIDE_MULTIPLE)
            crop_to_image = np.array([[1 / scale_factor, 0, left], [0, 1 / scale_factor, top]])
            for crop_box, score in self.detect(crop, min_score):
                box = crop_box.transform(crop_to_image)
                if self.horizontal_boxes:
                    box = convert_to_horizontal(box)
                if x_span.is_in_core(box.cx) and y_span.is_in_core(box.cy):
                    detections.append(Detection(box, score))
        return sorted(detections, key=lambda detection: -detection.score)

    def build_loss_function(self, source: Slice) -> Callable[[], Tensor]:
        """Return a function that computes the loss on `source` at the current weights.

        Every call samples the same anchors and reuses the first call's proposals. Otherwise the
        loss would be discontinuous in the weights, and finite differences of its gradient would
        not approximate Hessian-vector products.
        """
        crop = Crop.from_slice(self.rescale_slice(source), INPUT_SIDE_MULTIPLE)
        overrides = [
            (owner, name, _CachedProposals(getattr(owner, name)))
            for owner, name in self.get_proposal_methods()
        ]

        def compute_deterministic_loss() -> Tensor:
            # torchvision and mmrotate have no hook for proposals. An instance attribute shadows
            # the class's method, and deleting the attribute restores it.
            for owner, name, cached_method in overrides:
                setattr(owner, name, cached_method)
            try:
                with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                    torch.manual_seed(0)
                    return self.compute_loss([crop])
            finally:
                for owner, name, _ in overrides:
                    delattr(owner, name)

        return compute_deterministic_loss

    def _resolve_scale_factor(self, pixels: GrayImage) -> float:
        """Return `get_scale_factor` for a slice, and 1 for a scene, which is tiled instead."""
        height, width = pixels.shape
        return self.get_scale_factor(width, height) if max(width, height) <= MAX_SLICE_SIDE else 1.0


def compute_crop_size(slices: Sequence[Slice], max_size: int) -> int:
    """Return the smallest valid input side that covers every slice, capped at `max_size` pixels."""
    longest_side = max(max(source.pixels.shape) for source in slices)
    padding = -longest_side % INPUT_SIDE_MULTIPLE
    return min(longest_side + padding, max_size)


class _TileSpan(NamedTuple):
    """A tile's position on one image axis, in pixels. The tiles' cores partition that axis."""

    offset: int
    side: int
    core_start: int
    core_stop: int

    def is_in_core(self, coordinate: float) -> bool:
        return self.core_start <= coordinate < self.core_stop


def _compute_tile_spans(length: int) -> list[_TileSpan]:
    """Cover `length` pixels with the fewest tiles, each as small as their overlap allows."""
    strides_length = max(length - _TILE_OVERLAP_PIXELS, 1)
    tile_count = math.ceil(strides_length / (_MAX_TILE_SIDE_PIXELS - _TILE_OVERLAP_PIXELS))
    stride = math.ceil(strides_length / tile_count)
    side = stride + _TILE_OVERLAP_PIXELS
    offsets = compute_tile_offsets(length, side, stride)
    overlap_midpoints = [
        (offset + side + next_offset) // 2 for offset, next_offset in pairwise(offsets)
    ]
    cores = pairwise([0, *overlap_midpoints, length])
    return [
        _TileSpan(offset, side, start, stop)
        for offset, (start, stop) in zip(offsets, cores, strict=True)
    ]


class _CachedProposals:
    """Calls `method` once, without gradients, and returns a copy of that result on every call."""

    def __init__(self, method: Callable[..., object]) -> None:
        self._method = method
        self._is_cached = False
        self._proposals: object = None

    def __call__(self, *args: object, **kwargs: object) -> object:
        if not self._is_cached:
            with torch.no_grad():
                self._proposals = self._method(*args, **kwargs)
            self._is_cached = True
        # mmrotate's RoI heads rename the fields of the proposals in place.
        return copy.deepcopy(self._proposals)

"""Random training crops with their boxes, and the square-root amplitude that networks work in."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import Slice
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage

Warp = tuple[float, float, float]

_NO_WARP: Warp = (0, 0, 0)
_SQRT_LOOKUP_TABLE = np.sqrt(np.arange(256, dtype=np.float32) / 255)
_DEFAULT_MAX_ROTATION_RAD = math.radians(35)
# An on-target crop is offset by up to this fraction of the box's sides, and again of its own side.
_MAX_OFFSET_FRACTION = 0.4


def to_sqrt_amplitude(pixels: GrayImage) -> FloatImage:
    """Return sqrt(pixels / 255), in [0, 1]. Speckle is nearly Gaussian on this scale."""
    return np.asarray(cv2.LUT(pixels, _SQRT_LOOKUP_TABLE), np.float32)


def from_sqrt_amplitude(sqrt_amplitude: FloatImage) -> GrayImage:
    """Invert `to_sqrt_amplitude`. Values outside [0, 1] are clipped."""
    return np.rint(np.clip(sqrt_amplitude, 0, 1) ** 2 * 255).astype(np.uint8)


def downsample_image(image: FloatImage, factor: int) -> FloatImage:
    """Average each cell of `factor` x `factor` pixels. Partial cells at the edges are dropped."""
    height, width = (max(side // factor, 1) for side in image.shape)
    trimmed = image[: height * factor, : width * factor]
    downsampled = cv2.resize(trimmed, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(downsampled, np.float32)


@dataclass(frozen=True)
class Crop:
    """A training example. The three arrays have the same shape, `(height, width)`.

    Attributes:
        slice_index: The index of the source slice in the sampler's `slices`.
        sqrt_amplitude: The image, as `to_sqrt_amplitude` scales it.
        valid_mask: 1 inside the source slice, 0 in the padding.
        boxes: The boxes that intersect the crop, in its coordinates. None if it is unlabeled.
        annotated_mask: 1 where every target has a box, 0 in ignore regions and unlabeled crops.
        warp: 1 if the crop was rotated and scaled, else 0; then its rotation and the logarithm
            of its scale factor, each normalized to [-1, 1].
        mirrored: Whether the crop was flipped horizontally.
    """

    slice_index: int
    sqrt_amplitude: FloatImage
    valid_mask: FloatImage
    boxes: tuple[Box, ...] | None
    annotated_mask: FloatImage
    warp: Warp
    mirrored: bool = False

    @classmethod
    def from_slice(cls, source: Slice, multiple: int) -> Crop:
        """Return all of `source`, padded on the right and bottom to a multiple of `multiple`."""
        padding = [(0, -side % multiple) for side in source.pixels.shape]
        sqrt_amplitude = np.pad(to_sqrt_amplitude(source.pixels), padding, mode="reflect")
        annotated_mask = np.full(sqrt_amplitude.shape, source.boxes is not None, np.float32)
        for outline in source.ignore_regions:
            _fill_polygon(annotated_mask, outline - 0.5, 0)
        return cls(
            slice_index=0,
            sqrt_amplitude=sqrt_amplitude,
            valid_mask=np.pad(np.ones(source.pixels.shape, np.float32), padding),
            boxes=source.boxes,
            annotated_mask=annotated_mask,
            warp=_NO_WARP,
        )


class RandomCropSampler:
    """Samples square crops from slices, with random flips, rotations and scaling.

    Radar shadows point one way, so crops are flipped only horizontally, and by default rotated by
    at most 35 degrees.

    Args:
        slices: The source slices; at least one.
        size: The side of a crop, in pixels after downsampling.
        scale: The factor by which the slices are downsampled first.
        on_target_fraction: The probability that a crop is placed near a box.
        warp_fraction: The probability that a crop is rotated and scaled.
        max_log_scale: A warped crop is scaled by exp(u), with u uniform in +-`max_log_scale`.
        max_rotation_rad: A warped crop is rotated by an angle that is uniform in +- this value.
        allow_mirror: Whether half of the crops are flipped.
        grid_step: Crop centers are multiples of this many pixels, except at a slice's edge.
        balance_classes: Whether crops favor the boxes of rare classes. A box's weight is then the
            inverse square root of its class's box count.
    """

    def __init__(
        self,
        slices: Sequence[Slice],
        size: int,
        scale: int,
        on_target_fraction: float,
        warp_fraction: float,
        max_log_scale: float = 0.2,
        max_rotation_rad: float = _DEFAULT_MAX_ROTATION_RAD,
        allow_mirror: bool = True,
        grid_step: int = 1,
        balance_classes: bool = False,
    ) -> None:
        self._slices = slices
        self._size = size
        self._scale = scale
        self._on_target_fraction = on_target_fraction
        self._warp_fraction = warp_fraction
        self._max_log_scale = max_log_scale
        self._max_rotation_rad = max_rotation_rad
        self._allow_mirror = allow_mirror
        self._grid_step = grid_step
        # Full-resolution images stay 8-bit, which takes a quarter of the memory.
        self._images: list[GrayImage | FloatImage] = [
            s.pixels if scale == 1 else downsample_image(to_sqrt_amplitude(s.pixels), scale)
            for s in slices
        ]
        self._padding_values = [float(np.median(image[::3, ::3])) for image in self._images]

        areas = np.array([s.pixels.size for s in slices], np.float64)
        area_by_tags: Counter[frozenset[str]] = Counter()
        for source in slices:
            area_by_tags[frozenset(source.tags)] += source.pixels.size
        # A set of tags is sampled in proportion to the square root of its total area, which
        # oversamples rare kinds of scene.
        tag_areas = [area_by_tags[frozenset(s.tags)] for s in slices]
        self._cumulative_area_weights = np.cumsum(areas / np.sqrt(tag_areas))
        box_counts = [len(s.boxes or ()) for s in slices]
        target_weights = areas * np.sqrt(box_counts)
        class_counts = Counter(box.label for s in slices for box in s.boxes or ())
        self._box_weights: list[NDArray[np.float64]] | None = None  # None if they are uniform
        if balance_classes and len(class_counts) > 1:
            self._box_weights = [
                np.array([class_counts[box.label] ** -0.5 for box in s.boxes or ()]) for s in slices
            ]
            target_weights *= [
                weights.sum() / max(len(weights), 1) for weights in self._box_weights
            ]
        self._cumulative_target_weights = np.cumsum(target_weights)

    def sample_crop(self, rng: np.random.Generator, disable_augmentation: bool = False) -> Crop:
        """Return a random crop. With `disable_augmentation` it is not flipped, rotated or scaled.

        The draws from `rng` do not depend on `disable_augmentation`, so one seed selects the same
        positions either way.
        """
        has_targets = self._cumulative_target_weights[-1] > 0
        is_on_target = bool(has_targets and rng.random() < self._on_target_fraction)
        weights = self._cumulative_target_weights if is_on_target else self._cumulative_area_weights
        slice_index = int(np.searchsorted(weights, rng.random() * weights[-1], side="right"))

        warp = _NO_WARP
        if rng.random() < self._warp_fraction:
            rotation, log_scale = rng.uniform(-1, 1, 2).tolist()
            warp = (1.0, rotation, log_scale)
        is_mirrored = bool(rng.integers(2)) and self._allow_mirror
        if disable_augmentation:
            warp = _NO_WARP
            is_mirrored = False

        rotation_rad = warp[1] * self._max_rotation_rad
        scale_factor = math.exp(warp[2] * self._max_log_scale)
        cos, sin = scale_factor * math.cos(rotation_rad), scale_factor * math.sin(rotation_rad)
        x_sign = -1 if is_mirrored else 1
        linear = np.array([[cos * x_sign, -sin], [sin * x_sign, cos]])
        translation = self._size / 2 - linear @ self._sample_center(slice_index, is_on_target, rng)
        return self._extract_crop(slice_index, linear, translation, warp)

    def _sample_center(
        self, slice_index: int, is_on_target: bool, rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return the (x, y) of a crop's center in the downsampled slice."""
        image_size = np.array(self._images[slice_index].shape[::-1])
        # In this range the crop is inside the image, or contains it if the image is smaller.
        min_center = np.minimum(self._size / 2, image_size - self._size / 2)
        max_center = image_size - min_center
        boxes = self._slices[slice_index].boxes
        if is_on_target and boxes:
            if self._box_weights is None:
                box = boxes[rng.integers(len(boxes))]
            else:
                weights = self._box_weights[slice_index]
                box = boxes[rng.choice(len(boxes), p=weights / weights.sum())]
            box_offset = rng.uniform(-_MAX_OFFSET_FRACTION, _MAX_OFFSET_FRACTION, 2)
            crop_offset = rng.uniform(-_MAX_OFFSET_FRACTION, _MAX_OFFSET_FRACTION, 2)
            point = (box_offset * (box.w, box.h)) @ box.axes + (box.cx, box.cy)
            center = point / self._scale + crop_offset * self._size
        else:
            center = min_center + rng.random(2) * (max_center - min_center)
        center = np.rint(center / self._grid_step) * self._grid_step
        return np.asarray(np.rint(np.clip(center, min_center, max_center)))

    def _extract_crop(
        self,
        slice_index: int,
        linear: NDArray[np.float64],
        translation: NDArray[np.float64],
        warp: Warp,
    ) -> Crop:
        """Return the crop that shows point p of the downsampled slice at linear p + translation."""
        source = self._slices[slice_index]
        image = self._images[slice_index]
        shape = (self._size, self._size)
        # OpenCV's origin is the center of the first pixel, half a pixel from that of `Box`.
        opencv_matrix = np.column_stack([linear, translation + linear.sum(axis=1) / 2 - 0.5])
        warped = cv2.warpAffine(
            image,
            opencv_matrix,
            shape,
            # Interpolation would smooth the speckle of a full-resolution image.
            flags=cv2.INTER_NEAREST if self._scale == 1 else cv2.INTER_CUBIC,
            borderValue=(self._padding_values[slice_index],),
        )
        if self._scale == 1:
            warped = to_sqrt_amplitude(np.asarray(warped, np.uint8))

        height, width = image.shape
        image_corners = np.array([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])
        valid_mask = np.zeros(shape, np.float32)
        _fill_polygon(valid_mask, image_corners @ linear.T + opencv_matrix[:, 2], 1)

        annotated_mask = np.full(shape, source.boxes is not None, np.float32)
        for outline in source.ignore_regions:
            _fill_polygon(annotated_mask, outline @ linear.T / self._scale + translation - 0.5, 0)

        boxes = None
        if source.boxes is not None:
            slice_to_crop = np.column_stack([linear / self._scale, translation])
            transformed = (box.transform(slice_to_crop) for box in source.boxes)
            boxes = tuple(box for box in transformed if box.intersects_image(*shape))
        return Crop(
            slice_index=slice_index,
            sqrt_amplitude=np.asarray(warped, np.float32),
            valid_mask=valid_mask,
            boxes=boxes,
            annotated_mask=annotated_mask,
            warp=warp,
            mirrored=bool(linear[0, 0] < 0),
        )


def _fill_polygon(mask: FloatImage, outline: NDArray[np.float64], value: float) -> None:
    cv2.fillPoly(mask, [np.rint(outline).astype(np.int32)], (value,))

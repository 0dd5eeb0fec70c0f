"""Angle conventions of rotated boxes: converting them, and detecting a wrong one from the pixels.

Label formats do not record which side of a box their angle refers to, or in which direction it
turns. A box that is read with the wrong convention keeps its center but misses both ends of its
target. The check compares the brightness of the pixels that only one of two candidate boxes covers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.crops import to_sqrt_amplitude
from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.horizontal_boxes import is_horizontal
from sarsynth.core.data.images import GrayImage
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box

AngleConvention = Literal["standard", "rotated_90", "negated", "negated_rotated_90"]

_ALTERNATIVES: dict[AngleConvention, str] = {
    "rotated_90": "rotated by 90 degrees, as when the angle is that of the `h` side",
    "negated": "with the angle negated, as when it is counterclockwise",
    "negated_rotated_90": "with the angle negated and then rotated by 90 degrees",
}

# These bound the cost of the check. One image is always read, whatever its size.
_MAX_CHECKED_IMAGES = 32
_MAX_CHECKED_PIXELS = 2**25
_MAX_CHECKED_BOXES = 192
_MAX_PATCH_SIDE_PIXELS = 64  # a larger patch is subsampled

# A box is evidence only if the alternative leaves this much of it uncovered.
_MIN_EXCLUSIVE_PIXELS = 16
_MIN_EXCLUSIVE_FRACTION = 0.25
_MAX_EFFECT_SIZE = 2.0  # limits the weight of one box
# An alternative wins if the mean effect size of n boxes is at least max(0.25, 2 / sqrt(n)).
_MIN_MEAN_EFFECT_SIZE = 0.25
_MIN_SCALED_EFFECT_SIZE = 2.0
_EPSILON = 1e-3  # added to standard deviations, for images without noise


class _Comparison(NamedTuple):
    """How much better an alternative fits one target than the box as it was read.

    Attributes:
        effect_size: Cohen's d between the pixels that only the alternative covers and those that
            only the box covers. Positive favors the alternative.
        exclusive_fraction: The fraction of the box that the alternative does not cover.
    """

    effect_size: float
    exclusive_fraction: float


def apply_angle_convention(
    samples: Sequence[Sample], convention: AngleConvention | None
) -> list[Sample]:
    """Return `samples` with their boxes converted from `convention` to that of `Box`.

    If `convention` is None, the boxes are checked against the pixels and returned unchanged.

    Raises:
        InputError: `convention` is None, and another one fits the targets clearly better.
    """
    if convention is None and (detected := detect_angle_convention(samples)) != "standard":
        raise InputError(
            f"the boxes fit their targets clearly better {_ALTERNATIVES[detected]}. "
            f"Set `--angle-convention {detected}` to convert them, or "
            "`--angle-convention standard` to keep the angles as they are",
            field="angle_convention",
        )
    if convention is None or convention == "standard":
        return list(samples)
    return [
        replace(
            sample,
            boxes=sample.boxes and tuple(convert_box(box, convention) for box in sample.boxes),
            outlines=(),
        )
        for sample in samples
    ]


def convert_box(box: Box, convention: AngleConvention) -> Box:
    """Return the box that a label in `convention` means, if it was read as `box`."""
    sign = -1 if convention in ("negated", "negated_rotated_90") else 1
    offset_deg = 90 if convention in ("rotated_90", "negated_rotated_90") else 0
    return replace(box, angle_deg=sign * box.angle_deg + offset_deg)


def detect_angle_convention(samples: Sequence[Sample]) -> AngleConvention:
    """Return the convention that fits the pixels clearly best, or `standard` if none does.

    It reads at most 32 images. Horizontal boxes have no angle, so they are not checked; nor are
    generated samples.
    """
    comparisons: dict[AngleConvention, list[_Comparison]] = {name: [] for name in _ALTERNATIVES}
    for sample, boxes in _select_boxes(samples):
        pixels = sample.read_pixels()
        for box in boxes:
            for convention, comparison in _compare_alternatives(box, pixels):
                comparisons[convention].append(comparison)
    # Two wrong conventions can both fit worse than a third, so the winners are ranked by their
    # gain over the whole box.
    gains = {
        convention: sum(c.effect_size * c.exclusive_fraction for c in box_comparisons)
        for convention, box_comparisons in comparisons.items()
        if _is_significant([comparison.effect_size for comparison in box_comparisons])
    }
    return max(gains, key=lambda convention: gains[convention], default="standard")


def _is_significant(effect_sizes: Sequence[float]) -> bool:
    if not effect_sizes:
        return False
    threshold = max(_MIN_MEAN_EFFECT_SIZE, _MIN_SCALED_EFFECT_SIZE / math.sqrt(len(effect_sizes)))
    return sum(effect_sizes) / len(effect_sizes) >= threshold


def _select_boxes(samples: Sequence[Sample]) -> Iterator[tuple[Sample, list[Box]]]:
    """Yield a bounded, deterministic selection of real images, each with some rotated boxes."""
    candidates = [
        sample
        for sample in samples
        if sample.origin is None and not all(map(is_horizontal, sample.boxes or ()))
    ]
    selected: list[Sample] = []
    pixel_count = 0
    for index in np.random.default_rng(0).permutation(len(candidates))[:_MAX_CHECKED_IMAGES]:
        sample = candidates[index]
        if not selected or pixel_count + sample.width * sample.height <= _MAX_CHECKED_PIXELS:
            selected.append(sample)
            pixel_count += sample.width * sample.height
    for sample in selected:
        boxes = [box for box in sample.boxes or () if not is_horizontal(box)]
        step = math.ceil(len(boxes) / (_MAX_CHECKED_BOXES // len(selected)))
        yield sample, boxes[::step]


def _compare_alternatives(
    box: Box, pixels: GrayImage
) -> Iterator[tuple[AngleConvention, _Comparison]]:
    """Yield a comparison for each alternative convention that this box is evidence about."""
    radius = math.hypot(box.w, box.h) / 2
    step = math.ceil(2 * radius / _MAX_PATCH_SIDE_PIXELS)
    height, width = pixels.shape
    if not box.is_centered_in(width, height):
        return
    rows = np.arange(max(int(box.cy - radius), 0), min(int(box.cy + radius) + 1, height), step)
    columns = np.arange(max(int(box.cx - radius), 0), min(int(box.cx + radius) + 1, width), step)
    patch = to_sqrt_amplitude(pixels[np.ix_(rows, columns)])
    x, y = columns + 0.5 - box.cx, rows[:, None] + 0.5 - box.cy
    in_box = _compute_inside_mask(box, x, y)

    for convention in _ALTERNATIVES:
        in_alternative = _compute_inside_mask(convert_box(box, convention), x, y)
        box_only = patch[in_box & ~in_alternative]
        alternative_only = patch[in_alternative & ~in_box]
        exclusive_count = min(box_only.size, alternative_only.size)
        if exclusive_count < max(_MIN_EXCLUSIVE_PIXELS, _MIN_EXCLUSIVE_FRACTION * in_box.sum()):
            continue
        # The comparison assumes a bright target, so a dark one, such as an oil slick, is skipped.
        center = patch[in_box & in_alternative]
        background = patch[~in_box & ~in_alternative]
        if not (center.size and background.size and center.mean() > background.mean()):
            continue
        pooled_deviation = math.sqrt((box_only.var() + alternative_only.var()) / 2) + _EPSILON
        effect_size = (alternative_only.mean() - box_only.mean()) / pooled_deviation
        yield (
            convention,
            _Comparison(
                effect_size=float(np.clip(effect_size, -_MAX_EFFECT_SIZE, _MAX_EFFECT_SIZE)),
                exclusive_fraction=box_only.size / int(in_box.sum()),
            ),
        )


def _compute_inside_mask(
    box: Box, x: NDArray[np.float64], y: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return which points are in `box`. `x` and `y` are relative to its center, and broadcast."""
    cos, sin = box.axes[0].tolist()
    return (np.abs(x * cos + y * sin) < box.w / 2) & (np.abs(y * cos - x * sin) < box.h / 2)

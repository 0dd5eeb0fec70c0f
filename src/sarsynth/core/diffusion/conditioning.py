"""A denoiser's conditioning, and the rendering of boxes and images into its channels.

The guide, the inpainting source and the boxes each have a mask channel that marks where they
apply, so an input that is omitted is all zeros.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
import torch

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, rasterize_box, render_box_mask

WARP_SIZE = 3  # length of `Crop.warp`

_GUIDE_MARGIN_PIXELS = 8
_MIN_LARGE_BOX_AREA_PIXELS = 48 * 48


class Channel(IntEnum):
    """Indices of the conditioning channels."""

    GUIDE = 0  # low-resolution brightness
    GUIDE_MASK = 1
    INPAINTING_SOURCE = 2  # real pixels to preserve
    INPAINTING_MASK = 3
    ANNOTATED_MASK = 4  # 1 where the absence of a box means that there is no target
    COS = 5  # of twice the long side's heading, because a box is symmetric under 180 degrees
    SIN = 6
    RIDGE = 7  # peaks at each box's centre, which separates adjacent boxes
    MASKS = 8  # the first of one channel per class; last, so that classes can be appended


@dataclass(frozen=True)
class MaskedImage:
    """An image in root amplitude that applies only where `mask` is 1. Both are height x width."""

    sqrt_amplitude: FloatImage
    mask: FloatImage


@dataclass(frozen=True)
class Conditioning:
    """The conditioning of a batch. Slicing selects rows, and `+` concatenates batches."""

    channels: torch.Tensor  # batch x channel x height x width; see Channel
    tags: Sequence[tuple[str, ...] | None]  # None is the unconditional prompt
    speckle_statistics: torch.Tensor  # batch x SPECKLE_STATISTICS_SIZE
    warp: torch.Tensor  # batch x WARP_SIZE; zero in sampling, so that augmentations do not leak

    def __getitem__(self, rows: slice) -> Conditioning:
        return Conditioning(
            self.channels[rows], self.tags[rows], self.speckle_statistics[rows], self.warp[rows]
        )

    def __add__(self, other: Conditioning) -> Conditioning:
        return Conditioning(
            torch.cat([self.channels, other.channels]),
            [*self.tags, *other.tags],
            torch.cat([self.speckle_statistics, other.speckle_statistics]),
            torch.cat([self.warp, other.warp]),
        )


def render_conditioning(
    width: int,
    height: int,
    classes: Sequence[str],
    boxes: Sequence[Box] | None,
    annotated_mask: FloatImage | float = 1.0,
    inpainting: MaskedImage | None = None,
    guide: MaskedImage | None = None,
) -> FloatImage:
    """Return the conditioning channels, (Channel.MASKS + len(classes)) x height x width.

    `boxes` is None if the targets are unknown, and empty if there are none. Raises ValueError if a
    box's label is not in `classes`.
    """
    channels = np.zeros((Channel.MASKS + len(classes), height, width), np.float32)
    if guide is not None:
        channels[Channel.GUIDE] = guide.sqrt_amplitude * guide.mask
        channels[Channel.GUIDE_MASK] = guide.mask
    if inpainting is not None:
        channels[Channel.INPAINTING_SOURCE] = inpainting.sqrt_amplitude * inpainting.mask
        channels[Channel.INPAINTING_MASK] = inpainting.mask
    if boxes is not None:
        channels[Channel.ANNOTATED_MASK] = annotated_mask
        for box in boxes:
            _render_box(channels, box, Channel.MASKS + classes.index(box.label))
        np.clip(channels[Channel.COS :], -1, 1, out=channels[Channel.COS :])
    return channels


def is_large_box(box: Box) -> bool:
    """Return whether `box`, in slice pixels, has enough coarse cells to be shaped by them."""
    return box.w * box.h >= _MIN_LARGE_BOX_AREA_PIXELS


def render_guide_mask(boxes: Sequence[Box], width: int, height: int, scale: int) -> FloatImage:
    """Return 0 near `boxes`, so that they alone determine their targets, and 1 elsewhere.

    The boxes and the size are in the pixels of a level that downsamples by `scale`.
    """
    is_guided = render_box_mask(boxes, width, height, _GUIDE_MARGIN_PIXELS / scale) == 0
    return np.asarray(is_guided, np.float32)


def upsample_image(image: FloatImage, width: int, height: int) -> FloatImage:
    """Resize `image` to height x width with bilinear interpolation."""
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return np.asarray(resized, np.float32)


def _render_box(channels: FloatImage, box: Box, class_channel: int) -> None:
    _, height, width = channels.shape
    (rows, columns), coverage, along, across = rasterize_box(box, width, height)
    region = channels[:, rows, columns]
    region[class_channel] += coverage
    region[Channel.COS] += coverage * math.cos(2 * box.heading_rad)
    region[Channel.SIN] += coverage * math.sin(2 * box.heading_rad)
    region[Channel.RIDGE] += (
        coverage
        * np.maximum(1 - (2 * along / box.w) ** 2, 0)
        * np.maximum(1 - (2 * across / box.h) ** 2, 0)
    )

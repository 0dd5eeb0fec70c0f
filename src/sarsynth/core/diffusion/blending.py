"""Composites real and generated pixels without a visible seam.

A generated background has neither the real scene's exact level nor its speckle, so a hard mask
would leave a frame around each target that a detector can learn.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from sarsynth.core.data.crops import from_sqrt_amplitude, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, rasterize_box

_SPECKLE_BLUR_SIGMA_PIXELS = 1.5
_BACKGROUND_RING_PIXELS = 4
_CROSSFADE_PIXELS = 8
_MIN_MARGIN_PIXELS = 10
_MAX_MARGIN_PIXELS = 32
_MARGIN_TO_SHORT_SIDE_RATIO = 1.5  # a wider target is taller, and so has a longer shadow
_FADE_START_FRACTION = 0.7  # of the margin; a shadow fades out from there
_MIN_CONNECTING_WEIGHT = 0.3

# Each pair holds the values at which a weight is 0 and 1. The weight is linear between them.
_BODY_RADIUS = 1.1, 0.7  # as a fraction of the ellipse inscribed in the box
_RETURN_EXCESS = 0.04, 0.12  # root amplitude above the scene
_RETURN_DISTANCE_PIXELS = 6.0, 1.0  # outside the box
_SHADOW_RATIO = 0.8, 0.68  # root amplitude as a fraction of the background's
_SHADOW_DISTANCE_PIXELS = 9.0, 5.0  # outside the box


def compute_margin(box: Box) -> float:
    """Return how far a target's shadow may extend beyond `box`: 10 to 32 pixels."""
    margin = _MARGIN_TO_SHORT_SIDE_RATIO * min(box.w, box.h)
    return min(max(margin, _MIN_MARGIN_PIXELS), _MAX_MARGIN_PIXELS)


def add_margin(box: Box, extra_pixels: float = 0) -> Box:
    """Return `box` grown on every side by `compute_margin(box)` + `extra_pixels`."""
    growth = 2 * (compute_margin(box) + extra_pixels)
    return replace(box, w=box.w + growth, h=box.h + growth)


def blend_targets(
    scene: GrayImage, generated: GrayImage, boxes: Sequence[Box], keep_mask: FloatImage
) -> GrayImage:
    """Return `scene` with the targets that `generated` shows in `boxes`.

    Only each target's body, bright returns and shadow are used, and not the background around it.
    The arrays have one shape, height x width. Pixels where `keep_mask` is 1, and those beyond
    the margin of every box, keep the scene's value.
    """
    scene_image, generated_image = to_sqrt_amplitude(scene), to_sqrt_amplitude(generated)
    blended, max_weight = scene_image.copy(), np.zeros_like(scene_image)
    for box in boxes:
        region, weight, target = _extract_target(scene_image, generated_image, box)
        # Near several boxes, the highest weight applies, so one target does not erase another.
        np.copyto(
            blended[region],
            scene_image[region] + weight * (target - scene_image[region]),
            where=weight > max_weight[region],
        )
        max_weight[region] = np.maximum(max_weight[region], weight)
    return np.where(keep_mask > 0.5, scene, from_sqrt_amplitude(blended))


def blend_background(scene: GrayImage, generated: GrayImage, keep_mask: FloatImage) -> GrayImage:
    """Return `generated` with the pixels of `scene` where `keep_mask` is 1.

    The arrays have one shape, height x width. `generated` is brought to the level that the scene
    has beside the kept pixels, and fades in over 8 pixels.
    """
    is_kept = keep_mask > 0.5
    if is_kept.all() or not is_kept.any():
        return np.where(is_kept, scene, generated)
    distance = cv2.distanceTransform((~is_kept).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    weight = _compute_ramp(np.asarray(distance, np.float32), (_CROSSFADE_PIXELS, 0))
    ring = ~is_kept & (weight > 0)
    scene_image, generated_image = to_sqrt_amplitude(scene), to_sqrt_amplitude(generated)
    level = float(np.median(scene_image[ring]))
    generated_image = _shift_level(generated_image, float(np.median(generated_image[ring])), level)
    deviation = weight * (scene_image - level) + (1 - weight) * (generated_image - level)
    # Independent speckle adds in quadrature. Without the divisor, the ring would be too smooth.
    return from_sqrt_amplitude(level + deviation / np.hypot(weight, 1 - weight))


def _extract_target(
    scene_image: FloatImage, generated_image: FloatImage, box: Box
) -> tuple[tuple[slice, slice], FloatImage, FloatImage]:
    """Return the region around `box`, and the target's weight and root amplitude in it."""
    height, width = scene_image.shape
    margin = compute_margin(box)
    region, _, along, across = rasterize_box(box, width, height, margin)
    distance = np.hypot(np.maximum(along - box.w / 2, 0), np.maximum(across - box.h / 2, 0))
    target = generated_image[region]
    smooth_scene, smooth_target = (
        cv2.GaussianBlur(image[region], (0, 0), _SPECKLE_BLUR_SIGMA_PIXELS)
        for image in (scene_image, generated_image)
    )
    ring = (distance > 0) & (distance < _BACKGROUND_RING_PIXELS)
    if not ring.any():  # The box covers the slice, so there is no background to match.
        return region, np.ones_like(target), target
    scene_level = float(np.median(smooth_scene[ring]))
    generated_level = float(np.median(smooth_target[ring]))

    body = _compute_ramp(np.hypot(2 * along / box.w, 2 * across / box.h), _BODY_RADIUS)
    returns = _compute_ramp(smooth_target - np.maximum(smooth_scene, scene_level), _RETURN_EXCESS)
    # Farther out, bright pixels would be a halo, or an object without an annotation.
    returns *= _compute_ramp(distance, _RETURN_DISTANCE_PIXELS)
    background = np.minimum(smooth_scene, min(scene_level, generated_level))
    shadow = _compute_ramp(smooth_target / np.maximum(background, 1e-3), _SHADOW_RATIO)
    fade = _compute_ramp(distance, (margin - 1, _FADE_START_FRACTION * margin))
    shadow = _limit_extent(shadow, _compute_ramp(distance, _SHADOW_DISTANCE_PIXELS), fade)

    if generated_level < scene_level:
        target = _shift_level(target, generated_level, scene_level)
    return region, np.maximum.reduce([body, returns, shadow]), target


def _limit_extent(weight: FloatImage, near: FloatImage, fade: FloatImage) -> FloatImage:
    """Return `weight` times `near`, or times `fade` in the regions that adjoin the box.

    A detached region is not this target's shadow.
    """
    _, regions = cv2.connectedComponents((weight > _MIN_CONNECTING_WEIGHT).astype(np.uint8))
    is_attached = (regions > 0) & np.isin(regions, regions[near == 1])
    return np.asarray(weight * np.maximum(near, is_attached * fade), np.float32)


def _shift_level(image: FloatImage, old_level: float, new_level: float) -> FloatImage:
    """Map `old_level` to `new_level`, piecewise linearly. Black and white stay as they are."""
    return np.interp(image, (0, old_level, 1), (0, new_level, 1)).astype(np.float32)


def _compute_ramp(values: FloatImage, limits: tuple[float, float]) -> FloatImage:
    """Return 0 at `limits[0]` and 1 at `limits[1]`, linear between them and constant beyond."""
    zero_at, one_at = limits
    return np.clip((values - zero_at) / (one_at - zero_at), 0, 1)

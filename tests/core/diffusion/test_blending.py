"""Tests of the blending of generated targets into a real scene."""

import numpy as np
import pytest

from sarsynth.core.diffusion.blending import add_margin, blend_targets
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask

SIDE = 96
BOX = Box(48, 48, 40, 16, 0)
SCENE = np.full((SIDE, SIDE), 120, np.uint8)


def build_mask(boxes, margin=0):
    return render_box_mask(boxes, SIDE, SIDE, margin) > 0.5


def blend_into_scene(generated, boxes=(BOX,)):
    keep_mask = (~build_mask(map(add_margin, boxes))).astype(np.float32)
    return blend_targets(SCENE, generated.astype(np.uint8), boxes, keep_mask)


def test_blend_targets_discards_a_darker_generated_background():
    target = build_mask([BOX], -4)
    blended = blend_into_scene(np.where(target, 255, 80))
    assert blended[target].mean() > 250 and (blended[~target] == 120).all()


def test_blend_targets_keeps_a_shadow_and_a_dark_interior():
    shadow, interior = build_mask([Box(48, 36, 30, 8, 0)]), build_mask([BOX], -5)
    blended = blend_into_scene(np.where(shadow | interior, 10, 120))
    assert blended[36:39, 40:56].max() < 20 and blended[interior].max() < 30


def test_blend_targets_keeps_both_of_two_adjacent_targets():
    boxes = (BOX, BOX.translate(0, 17))
    targets = build_mask(boxes, -2)
    assert blend_into_scene(np.where(targets, 255, 120), boxes)[targets].min() > 240


def test_blend_targets_uses_all_generated_pixels_if_the_box_covers_the_slice():
    assert (blend_into_scene(np.full((SIDE, SIDE), 200), (Box(48, 48, 200, 200, 0),)) == 200).all()


def test_blend_targets_keeps_a_long_shadow_only_if_it_adjoins_the_box():
    attached, detached = build_mask([Box(48, 32, 8, 16, 0)]), build_mask([Box(48, 71, 8, 4, 0)])
    blended = blend_into_scene(np.where(attached | detached, 10, 120))
    assert blended[26:38, 46:50] == pytest.approx(10, abs=5)
    assert (blended[detached] == 120).all()

"""Tests of the rendering of boxes into conditioning channels."""

import numpy as np

from sarsynth.core.diffusion.conditioning import Channel, render_conditioning
from sarsynth.core.geometry.box import Box


def test_render_conditioning_puts_each_of_1000_boxes_in_its_class_channel():
    boxes = [Box(8 + 16 * (i % 40), 8 + 16 * (i // 40), 8, 4, 0, "ab"[i % 2]) for i in range(1000)]
    channels = render_conditioning(640, 400, ["a", "b"], boxes)
    for box in boxes:
        expected = [1, 0] if box.label == "a" else [0, 1]
        assert channels[Channel.MASKS :, box.cy, box.cx].tolist() == expected


def test_render_conditioning_distinguishes_no_boxes_from_unknown_boxes():
    assert render_conditioning(8, 8, ["a"], [])[Channel.ANNOTATED_MASK].all()
    assert not render_conditioning(8, 8, ["a"], None).any()


def test_render_conditioning_is_equal_for_equivalent_boxes():
    expected = render_conditioning(80, 80, ["ship"], [Box(40, 44, 30, 12, 60, "ship")])
    actual = render_conditioning(80, 80, ["ship"], [Box(40, 44, 12, 30, -30, "ship")])
    np.testing.assert_allclose(actual, expected, atol=1e-4)

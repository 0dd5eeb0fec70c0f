"""Tests of the flip and copy-paste control arms."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sarsynth.core.data.slices import Slice
from sarsynth.core.evaluation.controls import create_copy_paste_slices, create_flipped_slices
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.support.factories import create_speckle_image, measure_contrast


@given(st.integers(0, 2**32))
def test_control_slices_have_separate_boxes_on_bright_targets(seed):
    source_box = Box(40, 45, 30, 12, seed % 180, "ship")
    slices = [Slice(create_speckle_image([source_box], 256, 200), (source_box,), (), ())]
    rng = np.random.default_rng(seed)
    (flipped,) = create_flipped_slices(slices, 1, rng)
    (pasted,) = create_copy_paste_slices(slices, 1, rng)

    assert len(pasted.boxes) > 1
    assert pasted.boxes[0] == source_box
    # Each box overlaps only itself.
    assert (compute_iou_matrix(pasted.boxes, pasted.boxes) > 0.05).sum() == len(pasted.boxes)
    for result in (flipped, pasted):
        assert all(measure_contrast(result.pixels, box) > 2 for box in result.boxes)

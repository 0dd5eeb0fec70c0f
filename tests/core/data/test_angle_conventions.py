"""Detection and conversion of angle conventions."""

from dataclasses import replace

import numpy as np
import pytest

from sarsynth.core.data.angle_conventions import apply_angle_convention, detect_angle_convention
from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.support.factories import create_speckle_image, write_image

TARGETS = (Box(50, 40, 46, 19, 30), Box(115, 56, 42, 18, -70))
# How the labels of TARGETS are read if their file has each convention.
MISREAD_BOXES = {
    "rotated_90": (Box(50, 40, 19, 46, 30), Box(115, 56, 18, 42, -70)),
    "negated": (Box(50, 40, 46, 19, -30), Box(115, 56, 42, 18, 70)),
    "negated_rotated_90": (Box(50, 40, 19, 46, -30), Box(115, 56, 18, 42, 70)),
}


def write_sample(directory, boxes, pixels=None):
    if pixels is None:
        pixels = create_speckle_image(TARGETS, width=160, height=96)
    write_image(directory / "a.png", pixels)
    outlines = tuple(tuple(map(tuple, box.corners.tolist())) for box in boxes)
    return Sample("a", directory / "a.png", 160, 96, boxes, outlines=outlines)


def test_correct_boxes_are_returned_unchanged(tmp_path):
    sample = write_sample(tmp_path, TARGETS)
    assert apply_angle_convention([sample], None) == [sample]


@pytest.mark.parametrize("convention", MISREAD_BOXES)
def test_wrong_convention_is_rejected_and_the_named_option_corrects_it(tmp_path, convention):
    sample = write_sample(tmp_path, MISREAD_BOXES[convention])
    with pytest.raises(InputError, match=f"`--angle-convention {convention}` to convert") as raised:
        apply_angle_convention([sample], None)
    assert raised.value.field == "angle_convention"
    assert apply_angle_convention([sample], "standard") == [sample]

    (converted,) = apply_angle_convention([sample], convention)
    exported_boxes = [Box.from_corners(outline) for _, outline in converted.annotations]
    for boxes in (converted.boxes, exported_boxes):
        np.testing.assert_allclose(compute_iou_matrix(boxes, TARGETS).diagonal(), 1, atol=0.01)


def test_dark_targets_raise_no_alarm(tmp_path):
    pixels = 255 - create_speckle_image(TARGETS, width=160, height=96)
    assert detect_angle_convention([write_sample(tmp_path, TARGETS, pixels)] * 20) == "standard"


def test_boxes_without_usable_pixels_raise_no_alarm(tmp_path):
    boxes = (Box(-90, 5, 40, 9, 20), Box(159.9, 95.9, 1, 0.1, 20), Box(80, 40, 1e8, 1e3, 20))
    assert detect_angle_convention([write_sample(tmp_path, boxes)]) == "standard"


def test_check_reads_a_bounded_number_of_images(tmp_path):
    read_names = []

    class RecordingSample(Sample):
        def read_pixels(self):
            read_names.append(self.name)
            return super().read_pixels()

    path = write_sample(tmp_path, TARGETS).image
    samples = [RecordingSample(str(index), path, 160, 96, TARGETS) for index in range(1000)]
    assert detect_angle_convention(samples) == "standard"
    assert len(read_names) == 32


@pytest.mark.parametrize("dataset_name", ["ssdd", "hrsid", "mstar", "minisar"])
def test_real_datasets_are_detected_correctly(real_data, dataset_name):
    samples = load_dataset(real_data / dataset_name).samples
    for sample in samples[::4]:
        assert detect_angle_convention([sample]) == "standard", sample.name
    rotated = [
        replace(sample, boxes=tuple(replace(box, w=box.h, h=box.w) for box in sample.boxes or ()))
        for sample in samples
    ]
    assert detect_angle_convention(samples) == "standard"
    assert detect_angle_convention(rotated) == "rotated_90"
    assert detect_angle_convention(apply_angle_convention(samples, "negated")) == "negated"

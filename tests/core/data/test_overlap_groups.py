"""Grouping of overlapping images."""

import cv2
import numpy as np
import pytest

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.overlap_groups import group_overlapping_samples
from sarsynth.core.geometry.box import Box
from tests.support.factories import create_speckle_image, write_image

TARGETS = [Box(60 + 70 * index, 60 + 20 * index, 40, 12, 35 * index) for index in range(4)]


def create_scene(seed):
    """Return speckle with the same targets for every seed, oversampled as SAR products are."""
    return cv2.GaussianBlur(create_speckle_image(TARGETS, 600, 200, 60, seed), (0, 0), 0.8)


def group_images(directory, images):
    samples = []
    for name, pixels in images.items():
        write_image(directory / f"{name}.png", pixels)
        samples.append(Sample(name, directory / f"{name}.png", *pixels.shape[::-1]))
    progress = []
    groups = group_overlapping_samples(samples, progress.append)
    assert progress == sorted(progress) and 0 <= progress[0] <= progress[-1] <= 1
    return [[samples[index].name for index in group] for group in groups]


def test_overlap_is_transitive_and_excludes_other_acquisitions(tmp_path):
    scene = create_scene(0)
    images = {
        "left": scene[:, :290],
        "other_pass": create_scene(1),
        "right": scene[:, 310:],
        "middle": scene[:, 150:450],
    }
    assert group_images(tmp_path, images) == [["left", "right", "middle"], ["other_pass"]]


@pytest.mark.parametrize(("scale_factor", "quarter_turns"), [(0.7, 0), (1.6, 0), (1, 1)])
def test_resized_or_rotated_copy_joins_its_original(tmp_path, scale_factor, quarter_turns):
    scene = create_scene(0)
    copy = cv2.resize(scene[10:, 100:400], None, fx=scale_factor, fy=scale_factor)
    images = {"a": scene, "b": create_scene(1), "copy": np.rot90(copy, quarter_turns)}
    assert group_images(tmp_path, images) == [["a", "copy"], ["b"]]


def test_equal_images_without_descriptors_are_grouped(tmp_path):
    first, second = (create_speckle_image(width=20, height=20, seed=seed) for seed in (0, 1))
    assert group_images(tmp_path, {"a": first, "b": second, "c": first}) == [["a", "c"], ["b"]]


def test_slices_are_grouped_by_their_rectangles(tmp_path):
    scene = create_scene(0)
    images = {f"scene__{x}_0": scene[:100, x : x + 100] for x in (0, 99, 199)}
    assert group_images(tmp_path, images) == [["scene__0_0", "scene__99_0"], ["scene__199_0"]]

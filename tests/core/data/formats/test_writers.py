"""Exports in every format."""

from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.core.data.dataset_files import BOX, export_dataset
from tests.support.factories import create_speckle_image, write_image


@pytest.fixture
def mixed_dataset(tmp_path):
    write_image(tmp_path / "image.png", create_speckle_image())
    base = Sample("a", tmp_path / "image.png", 96, 80, (BOX,), split="train")
    edge, outside = Box(3, 70, 30, 12, 70, "bus<&é"), Box(-40, 9, 30, 12, 0, "car")
    return Dataset(
        [
            replace(base, boxes=(replace(BOX, difficult=True), edge, outside)),
            replace(base, name="empty", boxes=()),
            replace(base, name="unlabelled", boxes=None),
            replace(base, split="val"),
            replace(base, name="t", split="test", tags=("sea",)),
        ]
    )


@pytest.mark.parametrize("splits", [True, False])
@pytest.mark.parametrize("format", WRITERS)
def test_export_round_trip_preserves_samples(tmp_path, mixed_dataset, format, splits):
    if not splits:
        mixed_dataset = Dataset(
            replace(sample, split=None) for sample in mixed_dataset.select_training()
        )
    reloaded = {
        (s.split, s.name): s
        for s in load_dataset(export_dataset(mixed_dataset, format, tmp_path / "out"))
    }
    assert len(reloaded) == len(mixed_dataset)
    for before in mixed_dataset:
        after = reloaded[before.split, before.name]
        assert (after.boxes is None, after.tags) == (before.boxes is None, before.tags)
        assert (after.read_pixels() == before.read_pixels()).all()
        for a, b in zip(after.boxes or (), before.boxes or (), strict=True):
            assert (a.label, a.difficult) == (b.label, b.difficult)
            np.testing.assert_allclose(a.corners, b.corners, atol=0.02)


def test_yolo_export_clips_corners_and_excludes_unlabeled_images(tmp_path, mixed_dataset):
    root = export_dataset(mixed_dataset, "yolo-obb", tmp_path / "out")
    coordinates = np.loadtxt(root / "labels/train/a.txt")[:, 1:]
    assert coordinates.shape == (2, 8) and coordinates.min() >= 0 and coordinates.max() <= 1
    assert sorted(path.stem for path in root.glob("images/train/*")) == ["a", "empty"]


def test_coco_export_loads_in_pycocotools(tmp_path, mixed_dataset):
    root = export_dataset(mixed_dataset, "coco", tmp_path / "out")
    loaded = COCO(root / "annotations/instances_val.json")
    (annotation,) = loaded.loadAnns(loaded.getAnnIds())
    rows, columns = np.nonzero(loaded.annToMask(annotation))
    mask_box = Box.from_points(np.column_stack([columns, rows]) + 0.5)
    assert compute_iou_matrix([mask_box], [BOX])[0, 0] > 0.9 and loaded.cats[2]["name"] == "car"
    assert (root / loaded.imgs[1]["file_name"]).exists()

"""The image files of an export."""

import struct

import numpy as np
import pytest

from sarsynth.core.data.loader import load_dataset
from tests.core.data.dataset_files import DOTA_LINE, export_dataset, load_files, write_files


@pytest.mark.parametrize("label_format", ["yolo", "yolo-obb", "coco", "voc"])
def test_export_keeps_the_bytes_of_a_jpeg(tmp_path, label_format):
    dataset = load_files(tmp_path / "in", {"a.JPEG": None, "a.txt": DOTA_LINE})
    (sample,) = load_dataset(export_dataset(dataset, label_format, tmp_path / "out"))
    assert (sample.image.name, len(sample.boxes)) == ("a.jpg", 1)
    assert sample.image.read_bytes() == (tmp_path / "in/a.JPEG").read_bytes()


def test_dota_export_has_only_png_images(tmp_path):
    root = export_dataset(load_files(tmp_path / "in", {"a.jpg": None}), "dota", tmp_path / "out")
    assert [path.name for path in (root / "images").iterdir()] == ["a.png"]


def test_export_converts_a_jpeg_with_exif_rotation(tmp_path):
    jpeg = (write_files(tmp_path, {"source.jpg": None}) / "source.jpg").read_bytes()
    # One IFD entry: Orientation (0x0112), SHORT, count 1, value 6.
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 3, 1, 6, 0)
    rotated_jpeg = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]
    dataset = load_files(tmp_path / "in", {"a.jpg": rotated_jpeg})
    (sample,) = load_dataset(export_dataset(dataset, "yolo", tmp_path / "out"))
    assert (sample.image.name, sample.width) == ("a.png", 80)
    np.testing.assert_array_equal(sample.read_pixels(), dataset.samples[0].read_pixels())

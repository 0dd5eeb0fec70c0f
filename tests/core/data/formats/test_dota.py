"""The DOTA reader."""

import numpy as np
import pytest

from sarsynth.core.data.loader import load_dataset
from tests.core.data.dataset_files import BOX, DOTA_LINE, load_files, write_files


@pytest.mark.parametrize(
    "text",
    [
        DOTA_LINE,
        "\ufeff" + DOTA_LINE.replace("\n", "\r\n") + "\r\n",
        "imagesource:GF3\ngsd:0.1\n" + DOTA_LINE,
        DOTA_LINE.replace(" ", "\t"),
        DOTA_LINE.removesuffix(" 0\n"),
    ],
)
def test_dota_reader_accepts_text_variants(tmp_path, text):
    (sample,) = load_dataset(write_files(tmp_path, {"images/a.PNG": None, "labelTxt/a.txt": text}))
    (box,) = sample.boxes
    np.testing.assert_allclose(box.corners, BOX.corners, atol=0.01)
    assert (box.label, box.difficult, sample.width, sample.height) == ("car", False, 96, 80)


def test_dota_reader_distinguishes_empty_from_missing_label_file(tmp_path):
    files = {"images/a.png": None, "images/b.png": None, "labelTxt/a.txt": ""}
    assert [sample.boxes for sample in load_dataset(write_files(tmp_path, files))] == [(), None]


@pytest.mark.parametrize("difficult", ["", " 1"])
@pytest.mark.parametrize(
    ("name", "files"),
    [("oil tanker", {}), ("Boeing 737", {}), ("F 16", {"classes.txt": "F 16"})],
)
def test_dota_reader_accepts_spaces_in_a_class_name(tmp_path, name, files, difficult):
    line = DOTA_LINE.replace("car 0", name + difficult)
    (sample,) = load_files(tmp_path, {"a.png": None, "a.txt": line} | files)
    assert [(box.label, box.difficult) for box in sample.boxes] == [(name, bool(difficult))]

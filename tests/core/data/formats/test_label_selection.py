"""Images that have labels in several files."""

from dataclasses import replace

import pytest

from sarsynth.core.errors import InputError
from tests.core.data.dataset_files import (
    BOX,
    DOTA_LINE,
    format_coco,
    format_corners,
    format_voc,
    get_ignored_files,
    load_files,
)
from tests.support.factories import format_dota_line

DOTA_FILES = {"images/a.png": None, "labelTxt/a.txt": DOTA_LINE}
OTHER_BOX = BOX.translate(30, 30)


@pytest.mark.parametrize(
    "xml",
    [
        format_voc(format_corners(OTHER_BOX)),
        format_voc(format_corners(replace(BOX, angle_deg=-25))),
        format_voc(format_corners(BOX)).replace("car", "bus"),
        format_voc(format_corners(BOX), format_corners(OTHER_BOX)),
        format_voc(),
    ],
)
def test_conflicting_formats_require_the_labels_option(tmp_path, xml):
    with pytest.raises(InputError, match="--labels dota or --labels voc"):
        load_files(tmp_path, DOTA_FILES | {"Annotations/a.xml": xml})
    assert get_ignored_files(load_files(tmp_path, {}, labels="dota")).keys() == {
        "Annotations/a.xml"
    }
    dataset = load_files(tmp_path, {}, labels="voc")
    assert get_ignored_files(dataset).keys() == {"labelTxt/a.txt"}
    assert len(dataset.samples[0].boxes) == xml.count("<object>")


def test_rotated_boxes_have_priority_over_horizontal_ones_in_any_order(tmp_path):
    files = {
        "images/a.png": None,
        "labels/a.txt": "0 .7292 .75 .34 .3\n0 .4167 .375 .34 .3",
        "Annotations/a.xml": format_voc(format_corners(BOX), format_corners(OTHER_BOX)),
    }
    dataset = load_files(tmp_path, files)
    assert [box.angle_deg for box in dataset.samples[0].boxes] == pytest.approx([25, 25])
    assert dataset.classes == ["car"]


def test_slightly_edited_copy_of_a_label_directory_is_rejected(tmp_path):
    files = DOTA_FILES | {"fixed/a.txt": format_dota_line(BOX.translate(1, 0))}
    with pytest.raises(InputError, match=r"labels the same image as .* remove one"):
        load_files(tmp_path, files)


def test_rare_conflict_between_formats_is_listed(tmp_path):
    files = {}
    for index in range(50):
        xml = format_voc(format_corners(BOX if index else OTHER_BOX))
        files |= {f"{index}.png": None, f"{index}.txt": DOTA_LINE, f"{index}.xml": xml}
    reasons = get_ignored_files(load_files(tmp_path, files))
    assert [file for file, reason in reasons.items() if "differs" in reason] == ["0.xml"]


def test_labels_in_another_format_prevent_a_yolo_background(tmp_path):
    files = {
        "a.png": 1,
        "a.txt": "0 .5 .5 .2 .2",
        "b.png": 2,
        "b.xml": format_voc(format_corners(BOX)),
    }
    assert [len(sample.boxes) for sample in load_files(tmp_path, files)] == [1, 1]
    assert load_files(tmp_path, files, labels="yolo").samples[1].boxes is None


def test_excluded_format_gives_splits_and_no_errors(tmp_path):
    files = DOTA_FILES | {"test.json": format_coco({"a.png": [{"bbox": [1]}], "absent.png": []})}
    (sample,) = load_files(tmp_path, files, labels="dota")
    assert sample.split == "test"


def test_labels_none_imports_unlabeled_images(tmp_path):
    (sample,) = load_files(tmp_path, DOTA_FILES | {"a.geojson": "{}"}, labels="none")
    assert sample.boxes is None


def test_labels_option_rejects_an_absent_format(tmp_path):
    with pytest.raises(InputError, match="no labels in that format; it has dota"):
        load_files(tmp_path, DOTA_FILES, labels="coco")

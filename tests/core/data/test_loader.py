"""Dataset layouts, and the errors of an import."""

import re

import pytest

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from tests.core.data.dataset_files import (
    BOX,
    DOTA_LINE,
    format_coco,
    format_corners,
    format_element,
    format_voc,
    get_ignored_files,
    load_files,
    write_files,
)

SSDD_XML = """<annotation><object><name>ship</name><difficult>1</difficult>
<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>70</xmax><ymax>70</ymax></bndbox>
<rotated_bndbox><x1>10</x1><y1>20</y1><x2>50</x2><y2>50</y2><x3>44</x3><y3>58</y3>
<x4>4</x4><y4>28</y4></rotated_bndbox></object></annotation>"""


def test_sived_layout_has_splits_and_one_label_set(tmp_path):
    files = {
        "__MACOSX/._a.jpg": "junk",
        "SIVED/Annotations/valid/a.xml": format_voc(format_corners(BOX)),
    }
    for split in ("train", "valid"):
        files[f"SIVED/ImageSets/images/{split}/a.jpg"] = None
        files[f"SIVED/ImageSets/labelTxt/{split}/a.txt"] = DOTA_LINE
    dataset = load_files(tmp_path, files)
    assert [(sample.split, len(sample.boxes)) for sample in dataset] == [("train", 1), ("val", 1)]
    assert get_ignored_files(dataset).keys() == {"Annotations/valid/a.xml", "__MACOSX/._a.jpg"}


@pytest.mark.parametrize(
    "files",
    [
        {"images/val2017/a.png": None},
        {"JPEGImages_val/a.png": None},
        {"a.png": None, "val.txt": "./images/a.png"},
        {"a.png": None, "splits.csv": "file,split\na.png,Validation"},
    ],
)
def test_loader_reads_split_from_directory_list_or_table(tmp_path, files):
    (sample,) = load_dataset(write_files(tmp_path, files | {"README.txt": "About"}))
    assert sample.split == "val"


def test_ssdd_layout_has_rotated_boxes_and_splits(tmp_path):
    files = {
        "JPEGImages/1.jpg": None,
        "Annotations/1.xml": SSDD_XML,
        "ImageSets/Main/test.txt": "1\n",
    }
    (sample,) = load_dataset(write_files(tmp_path, files))
    (box,) = sample.boxes
    assert (box.cx, box.cy, box.w, box.h) == pytest.approx((27, 39, 50, 10))
    assert box.angle_deg == pytest.approx(36.87, abs=0.01)
    assert (box.label, box.difficult, sample.split) == ("ship", True, "test")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labelTxt/a.txt": DOTA_LINE + "\n1 2 3\n"}, r"labelTxt/a.txt, line 3: found 3 fields"),
        ({"labelTxt/a.txt": "5 5 5 5 5 5 5 5 car 0"}, "line 1: the box has no area"),
        ({"labels/a.txt": DOTA_LINE * 2 + "0 .1 .1 .5 .1 .5 .4 .1 .4"}, "line 3: .*like YOLO"),
        ({"labels/a.txt": "0 20 20 60 20 60 40 20 40"}, "line 1: the class seems to come first"),
        ({"labels/a.txt": "0 .5 .5 .3 .2 .7"}, "line 1: a YOLO line is"),
        ({"labels/a.txt": "2 .5 .5 .3 .2", "classes.txt": "car\nship"}, "class 2 is not among"),
        ({"labelTxt/b.txt": DOTA_LINE}, "b.txt: has no image"),
        ({"images/b.png": "not a picture"}, "b.png: not a readable"),
        ({"images/a.jpg": None}, "same name"),
        (
            {"a.xml": "<annotation><object><name>a</name><robndbox/></object></annotation>"},
            "object 1: <cx> is missing",
        ),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]><annotation/>'}, "a.xml"),
        ({"annotations/coco.json": "{}"}, "looks like labels"),
        ({"annotations.xml": "<annotations/>"}, "looks like labels"),
        ({"tags.csv": "file,tags\nb.png,sea"}, "tags.csv, line 2: no image is named 'b.png'"),
        ({"tags.csv": "a.png,sea"}, "must name the columns"),
        ({"tags.csv": "file,x,y,width,height,tags\na,0,0,97,8,"}, "leaves the 96 x 80 image"),
        ({"sites.csv": "file,split\na,train\na,test"}, "line 3: .* is in both train and test"),
    ],
)
def test_loader_error_names_file_and_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_files(tmp_path, {"images/a.png": None} | files))


def test_loader_reports_all_errors_at_once(tmp_path):
    files = {"a.png": None, "b.png": None, "labels/a.txt": "x\ny", "labels/b.txt": "z"}
    with pytest.raises(InputError) as error_info:
        load_dataset(write_files(tmp_path, files))
    assert len(str(error_info.value).splitlines()) == 3


@pytest.mark.parametrize("name", ["manifest.json", "unresolved.json", "labels.json"])
def test_loader_rejects_deeply_nested_json(tmp_path, name):
    with pytest.raises(InputError, match=f"^{name}: "):
        load_dataset(write_files(tmp_path, {"a.png": None, name: "[" * 1_000_000}))


@pytest.mark.parametrize(
    ("files", "location"),
    [
        ({"a.txt": DOTA_LINE + "5 5 5 5 5 5 5 5 car 0"}, "a.txt, line 2"),
        ({"a.txt": "0 .5 .5 .2 .2\n0 .5 .5 0 .2"}, "a.txt, line 2"),
        (
            {
                "a.xml": format_voc(
                    format_corners(BOX), format_element("bndbox", xmin=9, ymin=9, xmax=3, ymax=20)
                )
            },
            "a.xml, object 2",
        ),
        (
            {
                "b.json": format_coco(
                    {"a.png": [{"segmentation": [[1, 1, 5, 5]]}, {"bbox": [1, 1, 9, 9]}]}
                )
            },
            "b.json, annotations[0]",
        ),
    ],
)
def test_invalid_box_is_rejected_unless_skipping_is_enabled(tmp_path, files, location):
    with pytest.raises(InputError, match=f"^{re.escape(location)}: .*--skip-invalid-boxes"):
        load_files(tmp_path, {"a.png": None} | files)
    dataset = load_files(tmp_path, {}, skip_invalid_boxes=True)
    assert len(dataset.samples[0].boxes) == 1
    assert [box.location for box in dataset.import_log.skipped_boxes] == [location]


def test_skip_invalid_boxes_does_not_skip_a_malformed_line(tmp_path):
    with pytest.raises(InputError, match="line 2: found 3 fields"):
        load_files(tmp_path, {"a.png": None, "a.txt": DOTA_LINE + "1 2 3"}, skip_invalid_boxes=True)


def test_loader_applies_the_angle_convention(tmp_path):
    (sample,) = load_files(
        tmp_path, {"a.png": None, "a.txt": DOTA_LINE}, angle_convention="negated"
    )
    assert sample.boxes[0].angle_deg == pytest.approx(-BOX.angle_deg, abs=0.01)

"""Class order and ids, through import and export."""

import json

import pytest
import yaml

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from tests.core.data.dataset_files import export_dataset, write_files


def read_yolo(root, class_id, files):
    labels = {"images/a.png": None, "labels/a.txt": f"{class_id} .5 .5 .2 .2"}
    return load_dataset(write_files(root, labels | files))


def build_coco(image, categories, category_id):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": image}],
            "categories": [{"id": id, "name": name} for id, name in categories],
            "annotations": [{"image_id": 1, "category_id": category_id, "bbox": [9, 9, 30, 12]}],
        }
    )


def export_coco_ids(dataset, split="default"):
    content = json.loads(dict(WRITERS["coco"](dataset))[f"annotations/instances_{split}.json"])
    categories = [(category["id"], category["name"]) for category in content["categories"]]
    return categories, content["annotations"][0]["category_id"]


def test_classes_lists_declared_names_then_undeclared_ones_sorted(tmp_path):
    boxes = tuple(Box(9, 9, 9, 9, 0, name) for name in ("z", "ship", "a"))
    sample = Sample("a", tmp_path, 96, 80, boxes, split="train")
    dataset = Dataset([sample], ClassTable.from_names(["ship", "bridge"]))
    for derived in (
        dataset,
        dataset.select_real(),
        dataset.select_training(),
        dataset.select_split("train"),
    ):
        assert derived.classes == ["ship", "bridge", "a", "z"]
    assert dataset.used_classes == ["a", "ship", "z"]
    assert dataset.with_samples([]).classes == ["ship", "bridge"]


def test_new_classes_get_unused_coco_ids():
    table = ClassTable(("ship",), {"ship": 7}).with_names(["car"])
    assert table.get_coco_ids() == {"ship": 7, "car": 8}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize(
    ("class_id", "files", "expected_names"),
    [
        (2, {"data.yaml": "names: [A330, oil tanker, A220]"}, ["A330", "oil tanker", "A220"]),
        (2, {"data.yaml": "names: {0: A330, 2: A220}"}, ["A330", "1", "A220"]),
        (2, {"data.yaml": "names: {0: ship, 2: '1'}"}, ["ship", "_1", "1"]),
        (2, {"classes.txt": "n/a\nn/a\nship"}, ["n/a", "1", "ship"]),
        (0, {"data.yaml": "nc: 2\ntrain: images"}, ["0", "1"]),
        (10, {}, [str(index) for index in range(11)]),
    ],
)
def test_export_preserves_yolo_ids(tmp_path, format, class_id, files, expected_names):
    dataset = read_yolo(tmp_path / "in", class_id, files)
    output = dict(
        WRITERS["yolo-obb"](load_dataset(export_dataset(dataset, format, tmp_path / "out")))
    )
    (label_file,) = (name for name in output if name.startswith("labels/"))
    assert yaml.safe_load(output["data.yaml"])["names"] == dict(enumerate(expected_names))
    assert int(output[label_file].split()[0]) == class_id


@pytest.mark.parametrize("format", WRITERS)
def test_export_preserves_coco_ids(tmp_path, format):
    categories = [(0, "ship"), (90, "bridge"), (7, "aircraft")]
    files = {"a.png": None, "a.json": build_coco("a.png", categories, 7)}
    root = export_dataset(
        load_dataset(write_files(tmp_path / "in", files)), format, tmp_path / "out"
    )
    assert export_coco_ids(load_dataset(root)) == (categories, 7)


def test_coco_ids_of_the_training_file_have_priority(tmp_path):
    files = {"a.png": None, "train.json": build_coco("a.png", [(0, "ship"), (1, "ship")], 1)}
    files |= {"b.png": None, "test.json": build_coco("b.png", [(1, "car"), (2, "ship")], 1)}
    dataset = load_dataset(write_files(tmp_path, files))
    assert export_coco_ids(dataset, "test") == ([(1, "ship"), (2, "car")], 2)


def test_edited_data_yaml_has_priority_over_the_manifest(tmp_path):
    dataset = read_yolo(tmp_path / "in", 0, {"classes.txt": "ship\ncar"})
    root = export_dataset(dataset, "yolo-obb", tmp_path / "out")
    (root / "data.yaml").write_text("names: [vessel, car]")
    assert load_dataset(root).classes == ["vessel", "car"]


@pytest.mark.parametrize(
    ("class_id", "files", "message"),
    [
        (1, {"classes.txt": "ship\nship"}, "line 1: classes 0 and 1 are both named 'ship'"),
        (10**9, {}, "line 1: class 1000000000 exceeds the limit of 9999"),
        (0, {"data.yaml": "names: {0: a, 10000: b}"}, "data.yaml: class 10000 exceeds"),
        (0, {"b.json": build_coco("a.png", [(1, "a"), (1, "b")], 1)}, "id 1 is both 'a' and 'b'"),
    ],
)
def test_class_ids_that_cannot_be_kept_are_refused(tmp_path, class_id, files, message):
    with pytest.raises(InputError, match=message):
        read_yolo(tmp_path, class_id, files)

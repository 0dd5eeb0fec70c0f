"""Splits that an import reads, and the images that an exported `data.yaml` reaches."""

from itertools import combinations

import pytest
import yaml

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from tests.core.data.dataset_files import export_dataset, write_files
from tests.support.factories import create_speckle_image, write_image

SPLIT_MIXES = [
    mix for count in range(1, 5) for mix in combinations([None, "train", "val", "test"], count)
]


def write_yolo_dataset(root, images, files):
    labels = {f"{image.replace('images', 'labels')}.txt": "0 .5 .5 .2 .2" for image in images}
    return write_files(root, dict.fromkeys(f"{image}.png" for image in images) | labels | files)


def read_splits(root):
    return {sample.name: sample.split for sample in load_dataset(root)}


@pytest.mark.parametrize("splits", SPLIT_MIXES, ids=str)
def test_yolo_export_reaches_exactly_the_images_of_each_split(tmp_path, splits):
    image = tmp_path / "image.png"
    write_image(image, create_speckle_image())
    boxes = (Box(40, 30, 30, 12, 25, "car"),)
    samples = [Sample(str(split), image, 96, 80, boxes, split=split) for split in splits]
    samples += [Sample(f"no_labels_{split}", image, 96, 80, split=split) for split in splits]
    root = export_dataset(Dataset(samples), "yolo-obb", tmp_path / "out")
    config = yaml.safe_load((root / "data.yaml").read_text())

    def list_reached_images(key):
        paths = list((root / config[key]).rglob("*.png")) if config.get(key) else []
        for path in paths:
            assert (
                (root / "labels" / path.relative_to(root / "images")).with_suffix(".txt").exists()
            )
        return {path.stem for path in paths}

    names = set(map(str, splits))
    assert {"train", "val"} <= config.keys()
    assert list_reached_images("train") == names & {"None", "train"}
    assert list_reached_images("val") == (names & {"val"} or names & {"None", "train"})
    assert list_reached_images("test") == names & {"test"}
    assert read_splits(root) == {sample.name: sample.split for sample in samples}


@pytest.mark.parametrize(
    ("directories", "config", "lists"),
    [
        (
            ("images", "images"),
            "train: one.txt\nval: two.txt",
            ("./images/a.png", "./images/b.png"),
        ),
        (("images/train",) * 2, "train: one.txt\nval: two.txt", ("/x/a.png", "C:\\x\\b.png")),
        (("images/p/1", "images/q/1"), "train: images/p\nval: images/q", ()),
        (("set/p/images", "set/q/images"), "path: set\ntrain: p\nval: [q]", ()),
        (("set/images/p", "set/images/q"), "path: ../x/set\ntrain: images/p\nval: images/q/", ()),
        (("p/images", "q/images"), "train: ../p/images\nvalidation: ../q/images", ()),
        (("images/p", "images/q"), "train: /x/images/p\nval: D:\\x\\images\\q", ()),
        (("images", "images/q"), "train: images\nval: images/q", ()),
        (("images/p", "images/q"), "train: images/p\nval: images/q\ntest: images/q", ()),
    ],
)
@pytest.mark.parametrize("classes", ["names: [ship]", "nc: 1"])
def test_data_yaml_assigns_splits(tmp_path, directories, config, lists, classes):
    images = [f"{directory}/{name}" for directory, name in zip(directories, "ab", strict=True)]
    files = dict(zip(["one.txt", "two.txt"], lists, strict=False))
    write_yolo_dataset(tmp_path, images, files | {"data.yaml": f"{config}\n{classes}"})
    assert read_splits(tmp_path) == {"a": "train", "b": "val"}


def test_data_yaml_assigns_splits_to_unlabeled_images(tmp_path):
    files = {"p/a.png": None, "q/b.png": None, "data.yaml": "train: p\nval: q\nnames: [ship]"}
    assert read_splits(write_files(tmp_path, files)) == {"a": "train", "b": "val"}


def test_val_key_equal_to_train_assigns_no_split(tmp_path):
    files = {"data.yaml": "train: images\nval: images\nnames: [ship]"}
    write_yolo_dataset(tmp_path, ["images/a", "images/test/b"], files)
    assert read_splits(tmp_path) == {"a": None, "b": "test"}


@pytest.mark.parametrize(
    "list_file",
    [
        "Validation.txt",
        "VAL.TXT",
        "VOC2007/ImageSets/Main/val.txt",
        "imagesets/val.txt",
        "autosplit_val.txt",
        "splits/val2017.txt",
    ],
)
def test_list_file_assigns_splits(tmp_path, list_file):
    files = {list_file: "b\n", "test_notes.txt": "Not a list of images."}
    write_yolo_dataset(tmp_path, ["images/a", "images/b"], files)
    assert read_splits(tmp_path) == {"a": None, "b": "val"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "val: images/absent"}, "data.yaml: `val: images/absent` matches no image"),
        ({"data.yaml": "val: valid/images"}, "`val: valid/images` matches no image"),
        ({"data.yaml": "val: absent.txt"}, "`val: absent.txt` matches no image"),
        ({"data.yaml": "val: v.txt", "v.txt": "a.png\nz.png"}, "v.txt, line 2: no image is named"),
        ({"data.yaml": "val: v.txt", "v.txt": "images/val/a.png"}, "line 1: .* matches no image"),
        ({"x/ImageSets/val.txt": "z"}, "x/ImageSets/val.txt, line 1: no image is named 'z'"),
    ],
)
def test_entry_that_matches_no_image_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_yolo_dataset(tmp_path, ["images/train/a"], files))


@pytest.mark.parametrize(
    "name", ["train.txt", "ImageSets/val.txt", "tags.csv", "manifest.json", "unresolved.json"]
)
def test_directory_with_the_name_of_a_sidecar_is_a_directory(tmp_path, name):
    (sample,) = load_dataset(write_files(tmp_path, {f"{name}/a.png": None, "README": ""}))
    assert sample.name == "a"

"""Which images are samples, including in imitations of the official SSDD and HRSID downloads."""

import numpy as np
import pytest

from sarsynth.core.data.formats.dataset_index import MAX_IMAGES_WITH_ONE_NAME
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.core.data.dataset_files import (
    BOX,
    DOTA_LINE,
    format_coco,
    format_corners,
    format_element,
    format_voc,
    get_ignored_files,
    load_files,
)

YOLO_FILES = {
    "images/train/a.png": None,
    "labels/train/a.txt": "0 .5 .5 .2 .2",
    "data.yaml": "train: images/train\nnames: [car]",
}
VOC_FILES = {"JPEGImages/a.jpg": None, "Annotations/a.xml": format_voc(format_corners(BOX))}
COCO_FILES = {"images/a.png": None, "c.json": format_coco({"a.png": [{"bbox": [9, 9, 9, 9]}]})}
POLYGON = np.insert(BOX.corners, 1, BOX.corners[:2].mean(axis=0), axis=0)
XMIN, YMIN = BOX.corners.min(axis=0).tolist()
XMAX, YMAX = BOX.corners.max(axis=0).tolist()
COCO_BOX = {"bbox": [XMIN, YMIN, XMAX - XMIN, YMAX - YMIN]}
COCO_POLYGON = COCO_BOX | {"segmentation": [POLYGON.ravel().tolist()]}
SSDD_SHAPES = {
    "BBox": format_element("bndbox", xmin=XMIN, ymin=YMIN, xmax=XMAX, ymax=YMAX),
    "RBox": format_corners(BOX),
    "PSeg": format_element(
        "segm", **{f"point-{i}": f"{x},{y}" for i, (x, y) in enumerate(POLYGON)}
    ),
}
SSDD_SUBSETS = {"train": [2, 3], "test": [1, 9], "test_inshore": [1], "test_offshore": [9]}


def build_ssdd_variant(variant):
    """Return the files of one top-level directory of Official-SSDD-OPEN, such as `BBox_SSDD`."""
    shape = "".join(text for kind, text in SSDD_SHAPES.items() if kind in variant)
    files = {"voc_style/ship_sizes.png": 100, "voc_style/plot.py": "import os"}
    for subset, ids in ({"": [1, 2, 3, 9]} | SSDD_SUBSETS).items():
        suffix = f"_{subset}" if subset else ""
        for image_id in ids:
            files[f"voc_style/JPEGImages{suffix}/{image_id:06}.jpg"] = image_id
            files[f"voc_style/JPEGImages{suffix}_{variant}_GT/{image_id:06}.jpg"] = 50 + image_id
            files[f"voc_style/Annotations{suffix}/{image_id:06}.xml"] = format_voc(shape)
    for subset, ids in SSDD_SUBSETS.items():
        files[f"voc_style/ImageSets/Main/{subset}.txt"] = "\n".join(f"{id:06}" for id in ids)
        rows = "".join(f"{id:06}.jpg,car,20,20,50,40\n" for id in ids)
        files[f"voc_style/{subset}_labels.csv"] = f"filename,class,xmin,ymin,xmax,ymax\n{rows}"
        annotation = COCO_BOX if variant == "BBox" else COCO_POLYGON
        labels = format_coco({f"{id:06}.jpg": [annotation] for id in ids})
        files[f"coco_style/annotations/{subset}.json"] = labels
        files |= {f"coco_style/images/{subset}/{id:06}.jpg": id for id in ids}
    return {f"Official-SSDD-OPEN/{variant}_SSDD/{file}": text for file, text in files.items()}


@pytest.mark.parametrize(
    ("variants", "directory"),
    [
        (["BBox", "RBox", "PSeg", "BBox_RBox_PSeg"], ""),
        (["BBox", "RBox", "PSeg"], ""),
        (["RBox"], "voc_style"),
        (["PSeg"], "voc_style"),
        (["PSeg"], "coco_style"),
    ],
)
def test_official_ssdd_layout_has_each_image_once_with_a_rotated_box(tmp_path, variants, directory):
    files = {}
    for variant in variants:
        files |= {
            file: text for file, text in build_ssdd_variant(variant).items() if directory in file
        }
    dataset = load_files(tmp_path, files)
    assert sorted((sample.name, sample.split) for sample in dataset) == [
        ("000001", "test"),
        ("000002", "train"),
        ("000003", "train"),
        ("000009", "test"),
    ]
    for sample in dataset:
        assert "_GT" not in str(sample.image)
        assert compute_iou_matrix(sample.boxes, [BOX]).item() > 0.99
    assert dataset.import_log.used_file_count + len(get_ignored_files(dataset)) == len(files)


def test_official_hrsid_layout_uses_the_files_of_the_splits(tmp_path):
    training = {"P1_0_800.jpg": [COCO_POLYGON, {"segmentation": [[5, 5, 5, 9, 5, 7]]}]}
    test = {"P2_0_800.jpg": [COCO_POLYGON]}
    files = {
        "HRSID_JPG/JPEGImages/P1_0_800.jpg": 1,
        "HRSID_JPG/JPEGImages/P2_0_800.jpg": 2,
        "HRSID_JPG/annotations/train2017.json": format_coco(training),
        "HRSID_JPG/annotations/test2017.json": format_coco(test),
        "HRSID_JPG/annotations/train_test2017.json": format_coco(training | {"P2_0_800.jpg": []}),
        "HRSID_JPG/inshore_offshore/inshore.json": format_coco(training),
        "HRSID_JPG/inshore_offshore/offshore.json": format_coco(test),
    }
    with pytest.raises(InputError, match=r"^annotations/train2017.json, annotations\[1\]: [^\n]*$"):
        load_files(tmp_path, files)
    dataset = load_files(tmp_path, files, skip_invalid_boxes=True)
    assert [(sample.split, len(sample.boxes)) for sample in dataset] == [("train", 1), ("test", 1)]
    assert len(dataset.import_log.skipped_boxes) == 1
    assert len(get_ignored_files(dataset)) == 3
    assert "differs from" in get_ignored_files(dataset)["annotations/train_test2017.json"]


@pytest.mark.parametrize(
    ("files", "extra_files", "expected_reason"),
    [
        (VOC_FILES, {"SegmentationClass/a.png": 1, "SegmentationObject/z.png": 2}, "mask"),
        (VOC_FILES, {"Annotations/a.png": 1, "JPEGImages/a_mask.png": 2}, "mask"),
        (VOC_FILES, {"drawn/a.jpg": 1}, "same name"),
        (VOC_FILES, {"backup/a.jpg": None}, "identical copy"),
        (VOC_FILES, {"histogram.png": 1}, "no label file or image list"),
        (COCO_FILES, {"misc/z.png": 1}, "no label file or image list"),
        (COCO_FILES, {"visualizations/a.png": 1}, "plot"),
        (YOLO_FILES, {"docs/z.png": 1}, "no label file or image list"),
        (YOLO_FILES, {"images/train/masks/z.png": 1}, "mask"),
        (
            YOLO_FILES,
            {
                "runs/obb/train/train_batch0.jpg": 1,
                "runs/obb/predict/labels/a.txt": "0 .1 .1 .2 .2 .9",
                "runs/obb/val/predictions.json": '[{"bbox": [1, 2, 3, 4]}]',
            },
            "training run",
        ),
    ],
)
def test_images_with_another_role_are_ignored(tmp_path, files, extra_files, expected_reason):
    dataset = load_files(tmp_path, files | extra_files)
    assert [(sample.name, len(sample.boxes)) for sample in dataset] == [("a", 1)]
    ignored_files = get_ignored_files(dataset)
    assert ignored_files.keys() == extra_files.keys()
    assert all(expected_reason in reason for reason in ignored_files.values())


@pytest.mark.parametrize(
    ("files", "unlabeled_file"),
    [
        (COCO_FILES, "images/b.png"),
        (COCO_FILES, "test/b.png"),
        (VOC_FILES, "more_scenes/b.png"),
        (VOC_FILES, "without_masks/b.png"),
        (YOLO_FILES, "unlabeled/b.png"),
        (YOLO_FILES, "other/train/b.png"),
    ],
)
def test_unlabeled_images_remain_samples(tmp_path, files, unlabeled_file):
    dataset = load_files(tmp_path, files | {unlabeled_file: 1})
    assert {sample.name: sample.boxes is None for sample in dataset} == {"a": False, "b": True}


def test_labeled_images_in_a_directory_with_an_auxiliary_name_are_samples(tmp_path):
    files = {"results/b.png": 1, "results/c.png": 2, "gt/b.txt": DOTA_LINE}
    assert [sample.name for sample in load_files(tmp_path, VOC_FILES | files)] == ["a", "b", "c"]


def test_image_list_holds_out_part_of_a_training_directory(tmp_path):
    files = {"Train/a.png": 1, "Train/b.png": 2, "ImageSets/val.txt": "b"}
    assert [sample.split for sample in load_files(tmp_path, files)] == ["train", "val"]


def test_label_directory_gives_the_split_of_its_images(tmp_path):
    (sample,) = load_files(tmp_path, {"images/a.png": None, "labels/test/a.txt": DOTA_LINE})
    assert sample.split == "test"


def test_different_labeled_images_with_one_name_are_rejected(tmp_path):
    files = {"x/a.png": 1, "x/a.txt": DOTA_LINE, "y/a.png": 2, "y/a.txt": DOTA_LINE}
    with pytest.raises(InputError, match=r"y/a\.png: has the same name as x/a\.png"):
        load_files(tmp_path, files)


def test_too_many_images_with_one_name_are_rejected(tmp_path):
    files = {f"{index}/a.png": "" for index in range(MAX_IMAGES_WITH_ONE_NAME + 1)}
    with pytest.raises(InputError, match="images have the same name 'a'"):
        load_files(tmp_path, files)

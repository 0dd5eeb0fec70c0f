"""The readers of all label formats, on one box."""

import contextlib
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.core.data.dataset_files import (
    BOX,
    DOTA_LINE,
    format_corners,
    format_element,
    format_voc,
    load_files,
    write_files,
)
from tests.support.factories import format_dota_line

SIZE = np.array([96, 80])
CORNERS = BOX.corners.ravel().tolist()
NORMALIZED_CORNERS = " ".join(f"{value:.6f}" for value in (BOX.corners / SIZE).ravel())
PERCENT = 100 * BOX.corners / SIZE


def build_coco(width=96, **annotation):
    image = {"id": 7, "file_name": "C:\\data\\a.png", "width": width, "height": 80}
    annotations = [{"image_id": 7, "category_id": 3} | annotation]
    categories = [{"id": 3, "name": "car"}]
    return json.dumps({"images": [image], "categories": categories, "annotations": annotations})


def build_label_studio(kind, copies=1, **value):
    region = {"type": kind, "value": value | {kind: ["car"]}}
    annotations = [{"result": [region]}] * copies + [{"was_cancelled": True}]
    return json.dumps(
        [{"data": {"image": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": annotations}]
    )


HORIZONTAL_BOX = format_element("bndbox", xmin=25, ymin=24, xmax=55, ymax=36)
CENTER_AND_SIZE = {"cx": 40, "cy": 30, "w": 30, "h": 12}
STUDIO_BOX = {"x": PERCENT[0, 0], "y": PERCENT[0, 1], "width": 31.25, "height": 15, "rotation": 25}
FIVE_POINT_POLYGON = (
    np.insert(BOX.corners, 1, BOX.corners[:2].mean(axis=0), axis=0).ravel().tolist()
)
NAMED_CORNERS = {
    f"{axis}_{corner}": value
    for corner, point in zip(
        ["left_top", "right_top", "right_bottom", "left_bottom"], BOX.corners, strict=True
    )
    for axis, value in zip("xy", point, strict=True)
}
POINT_TEXTS = [f"{x},{y}" for x, y in BOX.corners]
HRSC_OBJECT = {
    "mbox_cx": 40,
    "mbox_cy": 30,
    "mbox_w": 30,
    "mbox_h": 12,
    "mbox_ang": math.radians(25),
}
HRSC_CLASSES = format_element("HRSC_Class", Class_ID=100000007, Class_EngName="car")
CVAT_BOX = '<box label="car" xtl="25" ytl="24" xbr="55" ybr="36" rotation="25"/>'


def format_labelme(shape_type, points, **fields):
    shape = {"label": "car", "shape_type": shape_type, "points": points} | fields
    return json.dumps({"shapes": [shape], "imageWidth": 96, "imageHeight": 80})


def format_cvat(shape):
    image = f'<image name="x/a.png" width="96" height="80"><tag label="sea"/>{shape}</image>'
    return f"<annotations>{image}</annotations>"


def format_hrsc(**values):
    element = format_element("HRSC_Object", Class_ID=100000007, **HRSC_OBJECT | values)
    return format_element("HRSC_Image", Img_SizeWidth=96, Img_SizeHeight=80, HRSC_Objects=element)


LABEL_FILES = {
    "dota with image suffix": {"images/a.png.txt": DOTA_LINE},
    "darknet": {"images/a.txt": f"1 {NORMALIZED_CORNERS}", "_darknet.labels": "ship\ncar"},
    "darknet names": {"images/a.txt": f"0 {NORMALIZED_CORNERS}", "cfg/sar.names": "car\r\n"},
    "labelme": {"a.json": format_labelme("polygon", BOX.corners.tolist())},
    "x-anylabeling": {"a.json": format_labelme("rotation", BOX.corners.tolist(), direction=0.44)},
    "cvat box": {"annotations.xml": format_cvat(CVAT_BOX)},
    "cvat polygon": {
        "b.xml": format_cvat(f'<polygon label="car" points="{";".join(POINT_TEXTS)}"/>')
    },
    "hrsc": {"a.xml": format_hrsc(), "sysdata.xml": HRSC_CLASSES},
    "corners from 0": {"a.xml": format_voc(format_corners(BOX, "bndbox", first_number=0))},
    "corners in object": {"a.xml": format_voc(format_corners(BOX, "o")[3:-4])},
    "named corners": {"a.xml": format_voc(format_element("robndbox", **NAMED_CORNERS))},
    "points": {
        "a.xml": format_voc(
            f"<segm>{''.join(f'<point>{text}</point>' for text in POINT_TEXTS)}</segm>"
        )
    },
    "xml namespace": {
        "a.xml": format_voc(format_corners(BOX)).replace("<annotation>", '<annotation xmlns="x">')
    },
    "dota": {"annfiles/a.txt": format_dota_line(BOX)},
    "yolo-obb": {
        "labels/a.txt": f"1 {NORMALIZED_CORNERS}",
        "data.yaml": "names: {0: ship, 1: car}",
    },
    "yolo classes": {
        "labels/a.txt": f"1 {NORMALIZED_CORNERS}\r\n",
        "classes.txt": "ship\r\ncar\r\n",
    },
    "coco corners": {"a.json": build_coco(segmentation=[CORNERS], bbox=[0, 0, 9, 9])},
    "coco polygon": {"a.json": build_coco(segmentation=[FIVE_POINT_POLYGON])},
    "coco cvat": {"a.json": build_coco(bbox=[25, 24, 30, 12], attributes={"rotation": 25})},
    "sived": {"a.xml": format_voc(format_element("rbndbox", **CENTER_AND_SIZE, angle=25))},
    "rolabelimg": {
        "a.xml": format_voc(format_element("robndbox", **CENTER_AND_SIZE, angle=math.radians(25)))
    },
    "voc cvat": {
        "a.xml": format_voc(HORIZONTAL_BOX + format_element("attribute", name="rotation", value=25))
    },
    "studio box": {"a.json": build_label_studio("rectanglelabels", **STUDIO_BOX)},
    "studio polygon": {"a.json": build_label_studio("polygonlabels", points=PERCENT.tolist())},
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_reader_returns_the_same_box_for_every_format(tmp_path, name):
    (sample,) = load_dataset(write_files(tmp_path, {"images/a.png": None} | LABEL_FILES[name]))
    assert [box.label for box in sample.boxes] == ["car"]
    assert compute_iou_matrix(sample.boxes, [BOX])[0, 0] > 0.995


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.xml": format_voc(format_element("robndbox", **CENTER_AND_SIZE, angle=25))},
            "object 1: .*holds radians",
        ),
        ({"a.xml": format_voc(HORIZONTAL_BOX + "<theta>0.4</theta>")}, "`theta` is '0.4'.* angle"),
        ({"a.xml": format_voc(HORIZONTAL_BOX.replace("x>", 'x angle="9">', 1))}, "`angle` is '9'"),
        ({"a.xml": format_voc(HORIZONTAL_BOX).replace("object", "target")}, "no <object>"),
        ({"a.xml": format_hrsc(mbox_ang=25)}, "object 1: .*holds radians"),
        ({"a.xml": format_cvat('<polyline label="car"/>')}, "shape 1: is a <polyline>"),
        ({"a.xml": "<annotations><track/></annotations>"}, "has video tracks"),
        ({"a.json": format_labelme("circle", [[1, 1], [9, 9]])}, "`shape_type` is 'circle'"),
        ({"a.json": format_labelme("rectangle", [[1, 1], [9, 9]], angle=9)}, "`angle` is 9"),
        ({"a.json": build_coco(bbox=[1, 1, 9, 9], angle=25)}, "`angle` is 25"),
        ({"a.json": build_coco(bbox=[1, 1, 9, 9], rotation=25)}, "`rotation` is 25"),
        ({"a.json": build_coco(segmentation=[[1, 1, 9, 1, 9, 5, 1, 5]], theta=0.4)}, "`theta`"),
        ({"a.txt": "0 .3 .4 .2 .1 .5 .9"}, "line 1: .*2 extra columns"),
        ({"a.txt": f"0 {NORMALIZED_CORNERS} .9 1"}, "line 1: .*2 extra columns"),
        ({"a.txt": "0 .3 .4 .2 .1 30"}, "line 1: a YOLO line"),
        ({"a.txt": "0 .3 .4 .2 .1", "data.yaml": "names: [a]\nkpt_shape: [2, 2]"}, "keypoint"),
        ({"a.txt": DOTA_LINE.replace("car", "car 0.91")}, "'0.91' looks like an extra column"),
        ({"a.txt": DOTA_LINE.replace("car", "car 30")}, "'30' looks like an extra column"),
        ({"a.txt": DOTA_LINE.encode("utf-16")}, "a.txt: is not UTF-8"),
        ({"a.xml": format_voc(HORIZONTAL_BOX, width=192)}, "is for a 192 x 80 image"),
        ({"a.json": build_coco(192, bbox=[1, 1, 9, 9])}, r"images\[0\]: is for a 192 x 80 image"),
        ({"a.json": build_coco(bbox=[25, 24, 30, 12, 0.4])}, r"annotations\[0\]: .*a fifth"),
        (
            {"a.json": build_coco(bbox=[1, 1, 9, 9], category_id=4)},
            "category_id is not in the file",
        ),
        (
            {"a.json": build_coco(bbox=[1, 1, 9, 9]), "b.json": build_coco(bbox=[2, 2, 9, 9])},
            "same image",
        ),
        ({"a.json": build_coco(bbox=[1, 1, 9, 9]).replace("car", " ")}, "class name '' is empty"),
        ({"a.json": build_coco()[:-9]}, "a.json: is not JSON"),
        (
            {"a.json": build_label_studio("rectanglelabels", 2, **STUDIO_BOX)},
            "task 1: has 2 annotations",
        ),
        ({"a.json": build_label_studio("ellipselabels")}, "use rectangles or polygons"),
    ],
)
def test_reader_rejects_ambiguous_labels(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_files(tmp_path, {"images/a.png": None} | files))


def test_yolo_reader_treats_a_missing_label_file_as_background(tmp_path):
    files = dict.fromkeys(["images/one/a.png", "images/one/b.png", "images/two/c.png"])
    files |= {"labels/one/a.txt": "0 .5 .5 .25 .1", "data.yaml": "train: images/one\n"}
    files["data.yaml"] += "test: ../images/two\nnames: [car]"
    a, b, c = load_dataset(write_files(tmp_path, files))
    assert (a.boxes, b.boxes, c.boxes) == ((Box(48, 40, 24, 8, 0, "car"),), (), None)
    assert (a.split, b.split, c.split) == ("train", "train", "test")


@settings(max_examples=300)
@given(st.sampled_from(list(LABEL_FILES.values())), st.data())
def test_reader_raises_only_input_error_on_corrupt_labels(files, data):
    name = data.draw(st.sampled_from(list(files)))
    offset = data.draw(st.integers(0, len(files[name])))
    patches = st.sampled_from(["nan", "1e999", "-", " ", "<", "\n", "[]", "null"]) | st.text(
        max_size=4
    )
    tail = files[name][offset + data.draw(st.integers(0, 6)) :]
    corrupt_files = (
        {"a.png": None} | files | {name: files[name][:offset] + data.draw(patches) + tail}
    )
    with tempfile.TemporaryDirectory() as root, contextlib.suppress(InputError):
        for box in load_dataset(write_files(Path(root), corrupt_files)).samples[0].boxes or ():
            assert np.isfinite(box.corners).all() and box.w * box.h > 0


def test_labelme_rectangle_accepts_corners_in_any_order(tmp_path):
    labels = format_labelme("rectangle", [[55, 24], [25, 36]], flags={"difficult": True})
    (sample,) = load_files(tmp_path, {"a.png": None, "a.json": labels})
    assert sample.boxes == (Box(40, 30, 30, 12, 0, "car", difficult=True),)


def test_cvat_reader_keeps_class_order_and_subsets(tmp_path):
    names = "".join(format_element("label", name=name) for name in ("ship", "car"))
    text = format_cvat(CVAT_BOX).replace(
        "<image",
        f'<meta><project><labels>{names}</labels></project></meta><image subset="Validation"',
    )
    dataset = load_files(tmp_path, {"a.png": None, "annotations.xml": text})
    assert (dataset.classes, dataset.samples[0].split) == (["ship", "car"], "val")


@pytest.mark.parametrize("encoding", ["GBK", "UTF-16", "UTF-8"])
def test_xml_reader_decodes_the_declared_encoding(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{format_voc(HORIZONTAL_BOX)}'
    files = {"a.png": None, "a.xml": text.replace("car", "船只").encode(encoding)}
    assert load_files(tmp_path, files).classes == ["船只"]


def test_xml_reader_rejects_an_external_entity(tmp_path):
    (tmp_path / "secret").write_text("ship")
    doctype = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
    files = {"a.png": None, "a.xml": doctype + format_voc(HORIZONTAL_BOX).replace("car", "a&e;")}
    with pytest.raises(InputError, match="declares XML entities"):
        load_files(tmp_path / "dataset", files)


def test_yolo_reader_accepts_a_triangle_among_polygons(tmp_path):
    text = "0 .1 .1 .5 .1 .3 .4\n0 .1 .5 .3 .4 .5 .5 .5 .7 .3 .8 .1 .7"
    (sample,) = load_files(tmp_path, {"a.png": None, "a.txt": text})
    assert len(sample.boxes) == 2

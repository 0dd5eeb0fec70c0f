"""Pascal VOC XML, and its extensions for rotated boxes and polygons."""

import math
import re
from collections.abc import Iterator

import numpy as np
from lxml import etree

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.formats.export_files import choose_image_suffix, write_images_and_sidecars
from sarsynth.core.data.formats.export_names import (
    CONTROL_CHARACTERS,
    assign_class_names,
    assign_file_stems,
)
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.labels import (
    BoxShape,
    ImageLabels,
    LabelFile,
    PolygonShape,
    Shape,
    check_no_rotation,
)
from sarsynth.core.data.formats.paths import infer_split
from sarsynth.core.data.formats.xml_parser import (
    Element,
    get_text,
    parse_number,
    read_flag,
    read_numbers,
    read_size,
)

_BOUND_TAGS = ("xmin", "ymin", "xmax", "ymax")
_CORNER_TAGS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_FORBIDDEN_IN_CLASS_NAME = re.compile(f"[{CONTROL_CHARACTERS}]+")
_NUMBERED_X_TAG = re.compile(r"x_?([0-9]+)")
_CORNER_NAME = "(?:left|right)_?(?:top|bottom)|(?:top|bottom)_?(?:left|right)|[lr][tb]|[tb][lr]"
_NAMED_X_TAG = re.compile(f"x_?(?:{_CORNER_NAME})|(?:{_CORNER_NAME})_?x")
_POINT_TAG = re.compile(r"(point|pt)[-_]?[0-9]*")
_MAX_ANGLE_RAD = math.tau + 1e-3


def is_voc_document(root: Element) -> bool:
    """Whether `root` is that of a Pascal VOC file."""
    return root.tag == "annotation"


def read_voc(file: str, root: Element) -> LabelFile:
    """Parse the labels of the image with the stem of `file`."""
    labels = ImageLabels(location=file, split=infer_split(file))
    with collect_errors(labels.errors, file):
        labels.size = read_size(root, "size/width", "size/height")
        objects = list(root.iter("object"))
        if not objects and next(root.iter("xmin", "x1", "cx", "point"), None) is not None:
            raise ValueError("has coordinates but no <object>; put each target in an <object>")
        for number, element in enumerate(objects, start=1):
            with collect_errors(labels.errors, f"{file}, object {number}"):
                if not read_flag(element, "deleted"):
                    labels.shapes.append(_parse_object(element, f"object {number}"))
    return LabelFile(file, "voc", [labels])


def _parse_object(element: Element, location: str) -> Shape:
    """Return the most precise shape of an object: corners, a rotated box, a polygon or bounds."""
    class_name = get_text(element, "name") or get_text(element, "possibleresult/name")
    if not class_name:
        raise ValueError("<name> is missing")
    difficult = read_flag(element, "difficult")
    # Corners are unambiguous, whereas SSDD's angle beside them has a convention of its own.
    containers = (*(child for child in element if child.tag != "segm"), element)
    coordinates = next(filter(None, map(_read_corners, containers)), None)
    rotated_box = next(element.iterchildren("robndbox", "rbndbox"), None)
    if coordinates is None and rotated_box is None:
        coordinates = next(filter(None, map(_read_points, element)), None)
    if coordinates is not None:
        return PolygonShape(
            coordinates=tuple(coordinates),
            class_name=class_name,
            location=location,
            difficult=difficult,
        )
    if rotated_box is None:
        bounds, angle_deg = _read_bounds(element)
        return BoxShape.from_bounds(
            bounds,
            angle_deg=angle_deg,
            class_name=class_name,
            location=location,
            difficult=difficult,
        )
    cx, cy, w, h, angle = read_numbers(rotated_box, "cx", "cy", "w", "h", "angle")
    if rotated_box.tag == "robndbox":  # roLabelImg's, in radians; SIVED's <rbndbox> is in degrees
        if abs(angle) > _MAX_ANGLE_RAD:
            raise ValueError(f"the angle is {angle:g}, but <robndbox> holds radians")
        angle = math.degrees(angle)
    return BoxShape(
        cx=cx,
        cy=cy,
        w=w,
        h=h,
        angle_deg=angle,
        class_name=class_name,
        location=location,
        difficult=difficult,
    )


def _read_corners(container: Element) -> list[float] | None:
    """Return the corners in numbered (`x0`, `x1`) or named (`x_left_top`) children, if any."""
    tags = [str(child.tag) for child in container]
    numbered_tags = {
        int(match[1]): tag for tag in tags if (match := _NUMBERED_X_TAG.fullmatch(tag))
    }
    if len(numbered_tags) > 2:
        numbers = range(min(min(numbered_tags), 1), max(numbered_tags) + 1)
        if len(numbers) != len(numbered_tags):
            raise ValueError(f"the corners of <{container.tag!s}> are not numbered consecutively")
        x_tags = [numbered_tags[number] for number in numbers]
    else:
        x_tags = sorted(filter(_NAMED_X_TAG.fullmatch, tags), key=_get_corner_index)
        if len(x_tags) <= 2:
            return None
    if len(x_tags) == 3 and container.tag != "polygon":
        raise ValueError(f"<{container.tag!s}> has 3 corners; expected 4")
    texts = {child.tag: child.text for child in container}
    coordinate_tags = (tag for x_tag in x_tags for tag in (x_tag, x_tag.replace("x", "y")))
    return [parse_number(texts.get(tag), f"<{tag}>") for tag in coordinate_tags]


def _get_corner_index(tag: str) -> int:
    """Return the clockwise index of a named corner, from 0 at the top left."""
    initials = re.sub("(l)eft|(r)ight|(t)op|(b)ottom", lambda match: match[0][0], tag)
    return ("lt", "rt", "br", "bl").index("".join(sorted(re.findall("[lrtb]", initials))))


def _read_points(container: Element) -> list[float]:
    """Return the polygon in children such as `<point>x,y</point>` or `<pt><x/><y/></pt>`."""
    coordinates = []
    for point in container:
        if not _POINT_TAG.fullmatch(str(point.tag)):
            continue
        if len(point):
            coordinates += read_numbers(point, "x", "y")
        else:
            x, _, y = (point.text or "").partition(",")
            coordinates += [parse_number(text, f"<{point.tag!s}>") for text in (x, y)]
    return coordinates


def _read_bounds(element: Element) -> tuple[list[float], float]:
    """Return xmin, ymin, xmax, ymax of an object's `<bndbox>`, and CVAT's rotation in degrees."""
    angle_deg = 0.0
    fields: list[tuple[str, object]] = []
    for descendant in element.iter():
        tag = str(descendant.tag)
        if tag in ("rotated_bndbox", "polygon"):
            raise ValueError(f"<{tag}> must hold the corners as <x1>, <y1>, <x2> and so on")
        if tag == "attribute" and get_text(descendant, "name") == "rotation":
            (angle_deg,) = read_numbers(descendant, "value")
        elif tag == "attribute":
            fields.append((get_text(descendant, "name"), get_text(descendant, "value")))
        else:
            text = " ".join("".join(descendant.itertext()).split()) if len(descendant) else None
            fields += [(tag, text or descendant.text), *descendant.items()]
    check_no_rotation(fields)
    has_corner_tags = element.find("bndbox/x1") is not None
    tags = _CORNER_TAGS[:4] if has_corner_tags else _BOUND_TAGS
    return read_numbers(element, *(f"bndbox/{tag}" for tag in tags)), angle_deg


def write_voc(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Yield the files of an export. A box has SSDD's `rotated_bndbox` and an enclosing `bndbox`."""
    class_names = assign_class_names(dataset, _FORBIDDEN_IN_CLASS_NAME)
    samples_by_file = {}
    for stem, sample in assign_file_stems(dataset):
        image_name = stem + choose_image_suffix(sample)
        samples_by_file[f"{sample.split_prefix}JPEGImages/{image_name}"] = sample
        if sample.boxes is not None:
            document = _build_document(sample, image_name, class_names)
            yield f"{sample.split_prefix}Annotations/{stem}.xml", document
    yield from write_images_and_sidecars(samples_by_file, dataset, class_names=class_names)


def _build_document(sample: Sample, image_name: str, class_names: dict[str, str]) -> bytes:
    root = etree.Element("annotation")
    etree.SubElement(root, "filename").text = image_name
    _append_element(root, "size", {"width": sample.width, "height": sample.height, "depth": 1})
    for box, outline in sample.annotations:
        values = {"name": class_names[box.label], "difficult": int(box.difficult)}
        element = _append_element(root, "object", values)
        minimum, maximum = np.min(outline, axis=0), np.max(outline, axis=0)
        bounds = [*map(math.floor, minimum), *map(math.ceil, maximum)]
        _append_element(element, "bndbox", dict(zip(_BOUND_TAGS, bounds, strict=True)))
        corners = dict(zip(_CORNER_TAGS, np.ravel(outline).tolist(), strict=True))
        _append_element(element, "rotated_bndbox", corners)
    etree.indent(root)
    return etree.tostring(root, encoding="utf-8", xml_declaration=True)


def _append_element(parent: Element, tag: str, child_values: dict[str, object]) -> Element:
    element = etree.SubElement(parent, tag)
    for child_tag, value in child_values.items():
        etree.SubElement(element, child_tag).text = str(value)
    return element

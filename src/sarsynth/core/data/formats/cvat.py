"""CVAT's own XML format, "CVAT for images 1.1": one file for all images."""

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.labels import (
    BoxShape,
    ImageLabels,
    LabelFile,
    PolygonShape,
    Shape,
    check_no_rotation,
    is_valid_class_name,
    normalize_class_name,
)
from sarsynth.core.data.formats.paths import get_stem, infer_split, parse_split_name
from sarsynth.core.data.formats.xml_parser import Element, get_text, parse_number

_BOUND_ATTRIBUTES = ("xtl", "ytl", "xbr", "ybr")


def is_cvat_document(root: Element) -> bool:
    """Whether `root` is that of a CVAT export."""
    return root.tag == "annotations" and next(root.iterchildren("image", "track"), None) is not None


def read_cvat(file: str, root: Element) -> LabelFile:
    """Parse the boxes and polygons of every image. A subset named like a split gives the split."""
    names = (
        normalize_class_name(get_text(label, "name"))
        for label in root.iterfind("meta//labels/label")
        if get_text(label, "type") != "tag"
    )
    class_table = ClassTable.from_names(dict.fromkeys(filter(is_valid_class_name, names)))
    label_file = LabelFile(file, "cvat", class_table=class_table)
    if root.find("track") is not None:
        label_file.errors.append((file, "has video tracks; export it as `CVAT for images`"))
    file_split = parse_split_name(get_stem(file)) or infer_split(file)
    for image in root.iterchildren("image"):
        image_location = f"image {image.get('name', '')!r}"
        labels = ImageLabels(
            reference=image.get("name", ""),
            location=f"{file}, {image_location}",
            split=parse_split_name(image.get("subset", "")) or file_split,
        )
        with collect_errors(labels.errors, labels.location):
            labels.size = (
                parse_number(image.get("width", "0"), "`width`"),
                parse_number(image.get("height", "0"), "`height`"),
            )
        shapes = (element for element in image if element.tag != "tag")
        for number, element in enumerate(shapes, start=1):
            location = f"{image_location}, shape {number}"
            with collect_errors(labels.errors, f"{file}, {location}"):
                labels.shapes.append(_parse_shape(element, location))
        label_file.images.append(labels)
    return label_file


def _parse_shape(element: Element, location: str) -> Shape:
    class_name = element.get("label", "")
    attributes = {
        child.get("name", ""): (child.text or "").strip()
        for child in element.iterchildren("attribute")
    }
    difficult = attributes.get("difficult", "").lower() in ("1", "true")
    if element.tag == "polygon":
        texts = element.get("points", "").replace(";", ",").split(",")
        return PolygonShape(
            coordinates=tuple(parse_number(text, "a value of `points`") for text in texts),
            class_name=class_name,
            location=location,
            difficult=difficult,
        )
    if element.tag != "box":
        raise ValueError(f"is a <{element.tag!s}>; use boxes or polygons")
    angle_deg = parse_number(element.get("rotation", "0"), "`rotation`")
    if not angle_deg:
        check_no_rotation([*element.items(), *attributes.items()])
    return BoxShape.from_bounds(
        [parse_number(element.get(name), f"`{name}`") for name in _BOUND_ATTRIBUTES],
        angle_deg=angle_deg,
        class_name=class_name,
        location=location,
        difficult=difficult,
    )

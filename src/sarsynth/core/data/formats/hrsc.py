"""HRSC2016's XML: one file for each image, with rotated boxes in radians."""

import math
import posixpath

from sarsynth.core.data.formats.inventory import FileInventory, collect_errors
from sarsynth.core.data.formats.labels import BoxShape, ImageLabels, LabelFile
from sarsynth.core.data.formats.paths import infer_split
from sarsynth.core.data.formats.xml_parser import (
    Element,
    get_text,
    parse_xml,
    read_flag,
    read_numbers,
    read_size,
)

_CLASS_FILE = "sysdata.xml"
_GENERIC_SHIP_ID = "100000001"  # the root of HRSC2016's class hierarchy
_MAX_ANGLE_RAD = math.tau + 1e-3


def read_class_names(inventory: FileInventory) -> dict[str, str]:
    """Return the English name of each class id that a `sysdata.xml` defines."""
    names = {_GENERIC_SHIP_ID: "ship"}
    for file in inventory.list_pending(".xml"):
        if posixpath.basename(file).lower() == _CLASS_FILE:
            inventory.mark_used(file)
            with collect_errors(inventory.errors, file):
                for element in parse_xml(inventory.root / file).iter("hrsc_class"):
                    if name := get_text(element, "class_engname"):
                        names[get_text(element, "class_id")] = name
    return names


def is_hrsc_document(root: Element) -> bool:
    """Whether `root` is that of an HRSC2016 label file."""
    return root.tag == "hrsc_image"


def read_hrsc(file: str, root: Element, class_names: dict[str, str]) -> LabelFile:
    """Parse the labels of the image with the stem of `file`. A class without a name has its id."""
    objects = list(root.iter("hrsc_object"))
    is_labeled = bool(objects) or get_text(root, "annotated") != "0"
    labels = ImageLabels(location=file, is_labeled=is_labeled, split=infer_split(file))
    with collect_errors(labels.errors, file):
        labels.size = read_size(root, "img_sizewidth", "img_sizeheight")
    for number, element in enumerate(objects, start=1):
        with collect_errors(labels.errors, f"{file}, object {number}"):
            labels.shapes.append(_parse_object(element, f"object {number}", class_names))
    return LabelFile(file, "hrsc", [labels])


def _parse_object(element: Element, location: str, class_names: dict[str, str]) -> BoxShape:
    tags = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
    cx, cy, w, h, angle_rad = read_numbers(element, *tags)
    if abs(angle_rad) > _MAX_ANGLE_RAD:
        raise ValueError(f"the angle is {angle_rad:g}, but <mbox_ang> holds radians")
    class_id = get_text(element, "class_id") or _GENERIC_SHIP_ID
    return BoxShape(
        cx=cx,
        cy=cy,
        w=w,
        h=h,
        angle_deg=math.degrees(angle_rad),
        class_name=class_names.get(class_id, class_id),
        location=location,
        difficult=read_flag(element, "difficult"),
    )

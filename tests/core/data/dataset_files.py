"""Helpers that write dataset directories for the importer's tests."""

import json

from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.import_options import ImportOptions
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.geometry.box import Box
from tests.support.factories import create_speckle_image, format_dota_line, write_image, write_text

BOX = Box(40, 30, 30, 12, 25, "car")
DOTA_LINE = format_dota_line(BOX)


def write_files(root, files):
    """Write `files`, a dict of relative path to text, under `root`. Return `root`.

    None is a 96 x 80 image, the same for every path. An integer is the seed of another one.
    """
    for name, text in files.items():
        if text is None or isinstance(text, int):
            write_image(root / name, create_speckle_image(seed=text or 0))
        elif isinstance(text, bytes):
            write_text(root / name, text.decode("latin-1"), "latin-1")
        else:
            write_text(root / name, text)
    return root


def export_dataset(dataset, label_format, root):
    """Write the export of `dataset` in `label_format` under `root`, and return `root`."""
    for name, content in WRITERS[label_format](dataset):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def load_files(root, files, **options):
    """Write `files` and import them with the `ImportOptions` fields in `options`."""
    return load_dataset(write_files(root, files), ImportOptions(**options))


def get_ignored_files(dataset):
    """Return the reason for each file that the import of `dataset` ignored."""
    return {file.path: file.reason for file in dataset.import_log.ignored_files}


def format_element(tag, **values):
    """Return the XML element `tag` with one child for each of `values`."""
    children = "".join(f"<{name}>{value}</{name}>" for name, value in values.items())
    return f"<{tag}>{children}</{tag}>"


def format_corners(box, tag="rotated_bndbox", first_number=1):
    """Return the XML element `tag` with the numbered corners of `box`."""
    names = [f"{axis}{first_number + index}" for index in range(4) for axis in "xy"]
    return format_element(tag, **dict(zip(names, box.corners.ravel().tolist(), strict=True)))


def format_voc(*shapes, width=96):
    """Return a VOC file with one object of the class `car` for each XML text in `shapes`."""
    objects = "".join(f"<object><name>car</name>{shape}</object>" for shape in shapes)
    return f"<annotation>{format_element('size', width=width, height=80)}{objects}</annotation>"


def format_coco(annotations_by_image):
    """Return a COCO file. Each image has a list of dicts with `bbox` or `segmentation`."""
    images = [{"id": index, "file_name": name} for index, name in enumerate(annotations_by_image)]
    annotations = [
        {"image_id": index, "category_id": 0} | annotation
        for index, image_annotations in enumerate(annotations_by_image.values())
        for annotation in image_annotations
    ]
    categories = [{"id": 0, "name": "car"}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})

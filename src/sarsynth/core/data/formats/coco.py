"""COCO JSON: polygons as in HRSID, horizontal boxes, and boxes with CVAT's rotation."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Sample, Split
from sarsynth.core.data.formats.export_files import choose_image_suffix, write_images_and_sidecars
from sarsynth.core.data.formats.export_names import assign_file_stems
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.labels import (
    BoxShape,
    Geometry,
    ImageLabels,
    LabelFile,
    PolygonShape,
    Shape,
    check_no_rotation,
    is_valid_class_name,
    normalize_class_name,
)
from sarsynth.core.data.formats.paths import get_stem, infer_split, parse_split_name


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Record):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Record):
    id: str
    name: str


class _Attributes(_Record):
    """CVAT's attributes of an annotation. `rotation` is in degrees, clockwise."""

    model_config = ConfigDict(extra="allow")

    rotation: float = 0
    difficult: bool = False


class _Annotation(_Record):
    model_config = ConfigDict(extra="allow")

    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: list[list[float]] | list[float] | dict[str, Any] | None = None
    attributes: _Attributes | None = None
    iscrowd: bool = False
    ignore: bool = False
    difficult: bool = False


class _Document(_Record):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[Any] | None = None  # COCO's own test files have none


_NO_ATTRIBUTES = _Attributes()


def is_coco_document(content: object) -> bool:
    """Whether `content`, a parsed JSON file, is in COCO's format."""
    return isinstance(content, dict) and isinstance(content.get("images"), list)


def read_coco(file: str, content: object) -> LabelFile:
    """Parse the labels of every image. The name of `file`, or its directory, gives their split.

    Raises:
        ValueError: `images` or `categories` is malformed, or has a duplicate id.
    """
    document = _Document.model_validate(content)
    class_names = _read_class_names(document.categories)
    split = parse_split_name(get_stem(file)) or infer_split(file)
    labels_by_id = {
        image.id: ImageLabels(
            reference=image.file_name,
            location=f"{file}, images[{index}]",
            is_labeled=document.annotations is not None,
            size=(image.width or 0, image.height or 0),
            split=split,
        )
        for index, image in enumerate(document.images)
    }
    if len(labels_by_id) < len(document.images):
        raise ValueError("two images have the same id; give each image its own")
    label_file = LabelFile(file, "coco", list(labels_by_id.values()))
    used_category_ids = set()
    for index, record in enumerate(document.annotations or ()):
        location = f"annotations[{index}]"
        with collect_errors(label_file.errors, f"{file}, {location}"):
            annotation = _Annotation.model_validate(record)
            if annotation.image_id not in labels_by_id or annotation.category_id not in class_names:
                raise ValueError("its image_id or its category_id is not in the file")
            labels = labels_by_id[annotation.image_id]
            used_category_ids.add(annotation.category_id)
            with collect_errors(labels.errors, f"{file}, {location}"):
                class_name = class_names[annotation.category_id]
                labels.shapes.append(_parse_annotation(annotation, class_name, location))
    label_file.class_table = _build_class_table(class_names, used_category_ids)
    return label_file


def _read_class_names(categories: list[_Category]) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        name = normalize_class_name(category.name)
        if names.setdefault(category.id, name) != name:
            raise ValueError(
                f"category id {category.id} is both {names[category.id]!r} and {name!r}; "
                "give each category its own id"
            )
    return names


def _build_class_table(names: dict[str, str], used_ids: set[str]) -> ClassTable:
    """Of several categories with one name, the first that an annotation uses gives the id."""
    names = {category_id: name for category_id, name in names.items() if is_valid_class_name(name)}
    coco_ids: dict[str, int] = {}
    for category_id in sorted(names, key=lambda category_id: category_id not in used_ids):
        if re.fullmatch("-?[0-9]{1,18}", category_id):
            coco_ids.setdefault(names[category_id], int(category_id))
    return ClassTable(tuple(dict.fromkeys(names.values())), coco_ids)


def _parse_annotation(annotation: _Annotation, class_name: str, location: str) -> Shape:
    attributes = annotation.attributes or _NO_ATTRIBUTES
    difficult = (
        annotation.iscrowd or annotation.ignore or annotation.difficult or attributes.difficult
    )
    coordinates: list[float] = []
    if isinstance(annotation.segmentation, list):  # a dict is an RLE mask, which has a `bbox` too
        for part in annotation.segmentation:
            coordinates += part if isinstance(part, list) else [part]
    shape: Shape
    if coordinates and not attributes.rotation:
        shape = PolygonShape(
            coordinates=tuple(coordinates),
            class_name=class_name,
            location=location,
            difficult=difficult,
        )
    elif annotation.bbox is not None and len(annotation.bbox) == 4:
        x, y, w, h = annotation.bbox
        shape = BoxShape(
            cx=x + w / 2,
            cy=y + h / 2,
            w=w,
            h=h,
            angle_deg=attributes.rotation,
            class_name=class_name,
            location=location,
            difficult=difficult,
        )
    else:
        raise ValueError(
            "needs a polygon in `segmentation`, or a `bbox` of four numbers; COCO does not define "
            "a fifth, such as an angle"
        )
    # An angle field is redundant if the polygon is rotated, or is horizontal and the angle agrees.
    if shape.geometry is Geometry.HORIZONTAL_BOX:
        fields = (annotation.model_extra or {}) | (attributes.model_extra or {})
        check_no_rotation(
            item for item in fields.items() if not coordinates or _is_oblique(item[1])
        )
    return shape


def _is_oblique(angle: object) -> bool:
    """Whether `angle` is anything but a multiple of a right angle, in degrees or in radians."""
    if isinstance(angle, list) and angle:
        angle = angle[-1] if len(angle) == 5 else 0
    if not isinstance(angle, int | float) or not abs(angle) < 1e6:
        return True
    return all(abs(math.remainder(angle, period)) > 0.02 for period in (90, math.pi / 2))


def write_coco(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Yield the files of an export. A box's corners are its polygon, and `bbox` encloses them."""
    samples_by_file = {
        f"{sample.split_prefix}images/{stem}{choose_image_suffix(sample)}": sample
        for stem, sample in assign_file_stems(dataset)
    }
    category_ids = dataset.get_complete_class_table().get_coco_ids()
    labeled_samples: dict[Split | None, dict[str, Sample]] = defaultdict(dict)
    for file, sample in samples_by_file.items():
        if sample.boxes is not None:
            labeled_samples[sample.split][file] = sample
    for split, samples in labeled_samples.items():
        content = json.dumps(_build_document(samples, category_ids))
        yield f"annotations/instances_{split or 'default'}.json", content.encode()
    yield from write_images_and_sidecars(samples_by_file, dataset)


def _build_document(samples: dict[str, Sample], category_ids: dict[str, int]) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, (file, sample) in enumerate(samples.items(), start=1):
        images.append(
            {"id": image_id, "file_name": file, "width": sample.width, "height": sample.height}
        )
        for index, (box, outline) in enumerate(sample.annotations):
            minimum, maximum = np.min(outline, axis=0), np.max(outline, axis=0)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[box.label],
                    "segmentation": [np.ravel(outline).tolist()],
                    "bbox": np.round([*minimum, *(maximum - minimum)], 4).tolist(),
                    "area": round(box.w * box.h, 2),
                    "iscrowd": 0,
                    "ignore": int(box.difficult),
                }
            )
            if sample.confidences:
                annotations[-1]["score"] = sample.confidences[index]
    categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}

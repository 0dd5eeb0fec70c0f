"""Label Studio's JSON export: one task for each image."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict

from sarsynth.core.data.dataset import Annotation
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.labels import (
    Geometry,
    ImageLabels,
    LabelFile,
    PolygonShape,
    Shape,
)
from sarsynth.core.data.formats.paths import get_suffix, infer_split
from sarsynth.core.data.images import IMAGE_SUFFIXES
from sarsynth.core.geometry.box import Box

# Label Studio prepends this to the name of an uploaded file.
UPLOAD_PREFIX = re.compile("(?<![^/])[0-9a-f]{8}-(?=[^/]*$)")
_NON_GEOMETRIC_TYPES = ("choices", "textarea", "rating", "number", "taxonomy", "relation", "labels")


class _Value(BaseModel):
    """Lengths are in percent of the image size, and `rotation` is in degrees."""

    model_config = ConfigDict(allow_inf_nan=False)

    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: float = 0
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []


class _Region(BaseModel):
    id: str | None = None
    type: str
    original_width: float | None = None
    original_height: float | None = None
    value: _Value = _Value()


class _Annotation(BaseModel):
    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


@dataclass(slots=True, kw_only=True)
class _RectangleShape(Shape):
    """A rectangle that is rotated about its first corner, not about its center."""

    value: _Value

    @property
    def geometry(self) -> Geometry:
        return Geometry.ROTATED_BOX if self.value.rotation else Geometry.HORIZONTAL_BOX

    def to_annotation(self, width: int, height: int) -> Annotation:
        x_scale, y_scale = width / 100, height / 100
        box = Box(
            cx=self.value.x * x_scale,
            cy=self.value.y * y_scale,
            w=self.value.width * x_scale,
            h=self.value.height * y_scale,
            angle_deg=self.value.rotation,
            label=self.class_name,
        )
        return Annotation.from_box(box.translate(*((box.w / 2, box.h / 2) @ box.axes).tolist()))


def is_label_studio_document(content: object) -> bool:
    """Whether `content`, a parsed JSON file, is a list of Label Studio tasks."""
    first_item = content[0] if isinstance(content, list) and content else None
    return isinstance(first_item, dict) and "data" in first_item


def read_label_studio(file: str, content: Any) -> LabelFile:
    """Parse every task. One without a submitted annotation lists its image as unlabeled."""
    label_file = LabelFile(file, "label-studio")
    for number, record in enumerate(content, start=1):
        location = f"task {number}"
        with collect_errors(label_file.errors, f"{file}, {location}"):
            task = _Task.model_validate(record)
            annotation = _select_annotation(task)
            labels = ImageLabels(
                reference=_get_image_reference(task),
                location=f"{file}, {location}",
                is_labeled=annotation is not None,
                split=infer_split(file),
            )
            if annotation is not None:
                _add_regions(labels, annotation.result, location)
            label_file.images.append(labels)
    return label_file


def _select_annotation(task: _Task) -> _Annotation | None:
    submitted = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    candidates = [annotation for annotation in submitted if annotation.ground_truth] or submitted
    if len(candidates) > 1:
        raise ValueError(f"has {len(candidates)} annotations; mark one as ground truth")
    return candidates[0] if candidates else None


def _get_image_reference(task: _Task) -> str:
    for value in task.data.values():
        # Local storage has the path in the query parameter `d`.
        path = unquote(str(value).split("?d=")[-1].split("?")[0]).replace("\\", "/")
        if get_suffix(path) in IMAGE_SUFFIXES:
            return path
    raise ValueError("`data` names no PNG, JPEG, BMP or TIFF image")


def _add_regions(labels: ImageLabels, regions: list[_Region], location: str) -> None:
    # A <Labels> control stores the class in a second region with the same id.
    names_by_id = {region.id: region.value.labels for region in regions if region.type == "labels"}
    for region in regions:
        if region.type in _NON_GEOMETRIC_TYPES:
            continue
        if not region.type.startswith(("rectangle", "polygon")):
            raise ValueError(f"a region is of the type {region.type}; use rectangles or polygons")
        if region.original_width and region.original_height:
            labels.size = (region.original_width, region.original_height)
        value = region.value
        names = value.rectanglelabels or value.polygonlabels or names_by_id.get(region.id, [])
        if len(names) != 1:
            raise ValueError(f"a region has {len(names)} labels; give it one")
        shape: Shape = _RectangleShape(value=value, class_name=names[0], location=location)
        if region.type.startswith("polygon"):
            shape = PolygonShape(
                coordinates=tuple(percent / 100 for point in value.points for percent in point),
                is_normalized=True,
                class_name=names[0],
                location=location,
            )
        labels.shapes.append(shape)

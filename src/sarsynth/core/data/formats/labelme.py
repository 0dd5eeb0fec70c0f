"""LabelMe and X-AnyLabeling JSON: one file for each image."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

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

# The points of these types are the corners after rotation, so their `direction` is redundant.
_POLYGON_TYPES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral", "rectangle")


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None  # LabelMe wrote only polygons before it had this field
    difficult: bool | None = None
    flags: dict[str, Any] | None = None


class _Document(BaseModel):
    shapes: list[Any]
    width: float | None = Field(None, alias="imageWidth")
    height: float | None = Field(None, alias="imageHeight")


def is_labelme_document(content: object) -> bool:
    """Whether `content`, a parsed JSON file, is in LabelMe's format."""
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def read_labelme(file: str, content: object) -> LabelFile:
    """Parse the labels of the image with the stem of `file`."""
    document = _Document.model_validate(content)
    size = (document.width or 0, document.height or 0)
    labels = ImageLabels(location=file, size=size, split=infer_split(file))
    for index, record in enumerate(document.shapes):
        location = f"shapes[{index}]"
        with collect_errors(labels.errors, f"{file}, {location}"):
            labels.shapes.append(_parse_shape(_Shape.model_validate(record), location))
    return LabelFile(file, "labelme", [labels])


def _parse_shape(shape: _Shape, location: str) -> Shape:
    difficult = bool(shape.difficult or (shape.flags or {}).get("difficult"))
    if shape.shape_type == "rectangle" and len(shape.points) == 2:
        check_no_rotation((shape.model_extra or {}).items())
        (x0, y0), (x1, y1) = shape.points  # in the order of the mouse drag
        bounds = (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
        return BoxShape.from_bounds(
            bounds, class_name=shape.label, location=location, difficult=difficult
        )
    if (shape.shape_type or "polygon") not in _POLYGON_TYPES:
        raise ValueError(f"`shape_type` is {shape.shape_type!r}; use rectangles or polygons")
    return PolygonShape(
        coordinates=tuple(value for point in shape.points for value in point),
        class_name=shape.label,
        location=location,
        difficult=difficult,
    )

"""The lines of YOLO label files: horizontal boxes, rotated boxes (OBB) and polygons."""

from contextlib import suppress

from sarsynth.core.data.formats.labels import BoxShape, PolygonShape, Shape
from sarsynth.core.data.formats.yolo_config import YoloClasses

_SYNTAX = (
    "a YOLO line is `class cx cy w h` or `class x1 y1 x2 y2 x3 y3 x4 y4`, in fractions of the "
    "image size"
)
# A line with fewer values may be a box and two extra columns, such as an angle and a confidence.
MIN_UNAMBIGUOUS_POLYGON_VALUES = 12
_PARALLELOGRAM_TOLERANCE = 0.01  # in fractions of the image size


def is_yolo_line(fields: list[str]) -> bool:
    """Whether the four fields after the class are fractions of the image size."""
    return len(fields) >= 5 and _are_normalized(fields[1:5])


def parse_yolo_line(
    fields: list[str], location: str, classes: YoloClasses, has_polygons: bool
) -> Shape:
    """Parse the whitespace-separated `fields` of a line.

    Args:
        has_polygons: The directory has segmentation labels, so 3 or 5 points are a polygon too.

    Raises:
        ValueError: The line is malformed, has extra columns, or has an undeclared class id.
    """
    value_count = len(fields) - 1
    if not is_yolo_line(fields) or value_count % 2 or not _are_normalized(fields[5:]):
        raise ValueError(f"{_SYNTAX}, with no angle or confidence; got {' '.join(fields)!r:.90}")
    values = tuple(map(float, fields[1:]))
    if not has_polygons and (value_count == 6 or (value_count == 10 and _has_extra_point(values))):
        raise ValueError(
            f"has {value_count} values after the class, which looks like a box and 2 extra "
            f"columns; {_SYNTAX}, so remove them"
        )
    class_name = classes.get_name(_parse_class_id(fields[0]))
    if value_count > 4:
        return PolygonShape(
            coordinates=values, is_normalized=True, class_name=class_name, location=location
        )
    cx, cy, w, h = values
    return BoxShape(
        cx=cx, cy=cy, w=w, h=h, is_normalized=True, class_name=class_name, location=location
    )


def _are_normalized(fields: list[str]) -> bool:
    """A corner may lie outside the image."""
    with suppress(ValueError):
        return all(-1 < float(field) < 2 for field in fields)
    return False


def _has_extra_point(values: tuple[float, ...]) -> bool:
    """Whether the first 4 of 5 points are a box, and the last does not just close the ring."""
    # Normalization turns a rectangle into a parallelogram, whose diagonals bisect each other.
    x1, y1, x2, y2, x3, y3, x4, y4 = values[:8]
    is_box = max(abs(x1 + x3 - x2 - x4), abs(y1 + y3 - y2 - y4)) < _PARALLELOGRAM_TOLERANCE
    return is_box and values[8:] != values[:2]


def _parse_class_id(field: str) -> int:
    with suppress(ValueError):
        if (number := float(field)).is_integer() and number >= 0:
            return int(number)
    raise ValueError(f"the class is {field!r}, not an integer id; {_SYNTAX}")

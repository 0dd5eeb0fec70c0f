"""Labels as their files state them, before they are matched to images.

A reader needs no image to produce these types, so that the labels can determine which images belong
to the dataset. `Shape.to_annotation` converts to pixels once the image size is known.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from unicodedata import normalize

import numpy as np

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Annotation, Split
from sarsynth.core.data.formats.inventory import ErrorList
from sarsynth.core.data.import_options import InputFormat
from sarsynth.core.geometry.box import Box

_CLASS_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]+")
_ROTATION_FIELD = re.compile(
    r"angle|theta|rotat|orient|direction|(?<![a-z])(ang|rot|deg|yaw|obb|ro?b?box)(?![a-z])"
)
_NO_ROTATION_VALUE = re.compile(r"[-+]?[0.]*|none|false|unspecified", re.IGNORECASE)
_SENSOR_ANGLE_FIELD = re.compile("incid|depress|look|graz|elev|rectangle|triangle")


def normalize_class_name(name: str) -> str:
    """Return `name` in Unicode NFC, without surrounding whitespace."""
    return normalize("NFC", name).strip()


def is_valid_class_name(name: str) -> bool:
    """Return whether `name` is non-empty and free of control characters."""
    return _CLASS_NAME.fullmatch(name) is not None


def check_no_rotation(fields: Iterable[tuple[str, object]]) -> None:
    """Raise ValueError if one of a horizontal box's unread `fields` (name, value) rotates it.

    The unit, the sign and the pivot of such a field are unknown, and ignoring it gives a wrong box.
    """
    for name, value in fields:
        key = name.lower()
        is_rotation = _ROTATION_FIELD.search(key) and not _SENSOR_ANGLE_FIELD.search(key)
        if is_rotation and value and not _NO_ROTATION_VALUE.fullmatch(str(value).strip()):
            raise ValueError(
                f"`{name}` is {value!r:.40}, but this format defines no such angle field, so "
                "its unit and direction are unknown; give the box as four corners"
            )


class Geometry(IntEnum):
    """The kind of a shape. A lower value determines a rotated box more precisely."""

    ROTATED_BOX = 0
    POLYGON = 1
    HORIZONTAL_BOX = 2


@dataclass(slots=True, kw_only=True)
class Shape(ABC):
    """One labeled object. `location` identifies it within its file, as in `line 3`."""

    class_name: str
    location: str = field(compare=False)
    difficult: bool = False

    @property
    @abstractmethod
    def geometry(self) -> Geometry:
        """The kind of this shape."""

    @abstractmethod
    def to_annotation(self, width: int, height: int) -> Annotation:
        """Convert to pixels of a `width` x `height` image. Raises ValueError if degenerate."""


@dataclass(slots=True, kw_only=True)
class PolygonShape(Shape):
    """`coordinates` are x1, y1, x2, ... in pixels, or in fractions of the image size."""

    coordinates: tuple[float, ...]
    is_normalized: bool = False

    @property
    def geometry(self) -> Geometry:
        points = set(zip(self.coordinates[::2], self.coordinates[1::2], strict=False))
        if len(points) > 4:
            return Geometry.POLYGON
        is_horizontal = len({x for x, _ in points}) <= 2 and len({y for _, y in points}) <= 2
        return Geometry.HORIZONTAL_BOX if is_horizontal else Geometry.ROTATED_BOX

    def to_annotation(self, width: int, height: int) -> Annotation:
        coordinates = self.coordinates
        if self.is_normalized:
            points = np.reshape(coordinates, (-1, 2)) * (width, height)
            coordinates = points.round(2).ravel().tolist()
        return Annotation.from_coordinates(coordinates, self.class_name, self.difficult)


@dataclass(slots=True, kw_only=True)
class BoxShape(Shape):
    """The fields of a `Box`, in pixels or in fractions of the image size."""

    cx: float
    cy: float
    w: float
    h: float
    angle_deg: float = 0.0
    is_normalized: bool = False

    @classmethod
    def from_bounds(
        cls,
        bounds: Iterable[float],
        *,
        class_name: str,
        location: str,
        difficult: bool = False,
        angle_deg: float = 0.0,
    ) -> BoxShape:
        """Build the box xmin, ymin, xmax, ymax, rotated by `angle_deg` about its center."""
        xmin, ymin, xmax, ymax = bounds
        return cls(
            cx=(xmin + xmax) / 2,
            cy=(ymin + ymax) / 2,
            w=xmax - xmin,
            h=ymax - ymin,
            angle_deg=angle_deg,
            class_name=class_name,
            location=location,
            difficult=difficult,
        )

    @property
    def geometry(self) -> Geometry:
        return Geometry.ROTATED_BOX if self.angle_deg else Geometry.HORIZONTAL_BOX

    def to_annotation(self, width: int, height: int) -> Annotation:
        x_scale, y_scale = (width, height) if self.is_normalized else (1, 1)
        box = Box(
            cx=self.cx * x_scale,
            cy=self.cy * y_scale,
            w=self.w * x_scale,
            h=self.h * y_scale,
            angle_deg=self.angle_deg,
            label=self.class_name,
            difficult=self.difficult,
        )
        return Annotation.from_box(box)


@dataclass(slots=True, kw_only=True)
class ImageLabels:
    """What a label file states about one image.

    Attributes:
        reference: The image's path or name in a file that lists images. None in a file for a
            single image, which belongs to the image with the same stem.
        location: The file, and the entry in it.
        is_labeled: False if the file only lists the image. Otherwise no shapes means no targets.
        size: The (width, height) in pixels that the labels were drawn at; 0 where not stated.
        errors: The shapes that could not be parsed.
    """

    reference: str | None = None
    location: str
    shapes: list[Shape] = field(default_factory=list)
    is_labeled: bool = True
    size: tuple[float, float] = (0, 0)
    split: Split | None = None
    errors: ErrorList = field(default_factory=list)


@dataclass(slots=True, eq=False)
class LabelFile:
    """A parsed label file. `errors` are those that belong to no single image."""

    file: str
    format: InputFormat
    images: list[ImageLabels] = field(default_factory=list)
    class_table: ClassTable | None = None
    errors: ErrorList = field(default_factory=list)

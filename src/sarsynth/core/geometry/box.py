"""The rotated box type that every layer uses."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

# Corners of the unit square around the origin, clockwise on screen from the top left.
_UNIT_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
# Largest distance between a rectangle and its corners after they are rounded to whole pixels.
_MAX_ROUNDING_ERROR_PIXELS = 1.5
_MAX_COORDINATE_PIXELS = 1e9
_MIN_SIDE_PIXELS = 1e-3


@dataclass(frozen=True, slots=True)
class Box:
    """A labeled, rotated rectangle.

    Coordinates are in pixels. The origin is the top-left corner of the image, so the center of
    the first pixel is (0.5, 0.5), and y points down.

    Attributes:
        cx, cy: The center.
        w, h: The side lengths. Either can be the longer one.
        angle_deg: The rotation of the `w` side from the x axis, clockwise on screen.
        label: The class name.
        difficult: Whether training and evaluation treat the box as an ignore region.

    Raises:
        ValueError: A value is not finite, or a side is not positive.
    """

    cx: float
    cy: float
    w: float
    h: float
    angle_deg: float = 0.0
    label: str = "target"
    difficult: bool = False

    def __post_init__(self) -> None:
        values = (self.cx, self.cy, self.w, self.h, self.angle_deg)
        if not all(map(math.isfinite, values)):
            raise ValueError(f"cx, cy, w, h and angle_deg must be finite numbers, got {values}")
        if self.w <= 0 or self.h <= 0:
            raise ValueError(
                f"the box has no area: w and h must be positive, got w={self.w:g}, h={self.h:g}"
            )

    @classmethod
    def from_corners(
        cls, corners: ArrayLike, label: str = "target", difficult: bool = False
    ) -> Box:
        """Create a box from four corners, of shape `(4, 2)` or `(8,)`.

        Corners that trace a rectangle, up to rounding, give the least-squares rectangle. Any other
        quadrilateral gives its minimum-area bounding rectangle.

        Raises:
            ValueError: A coordinate is not finite, or the corners are collinear.
        """
        points = np.asarray(corners, dtype=np.float64).reshape(4, 2)
        bounding_box = cls.from_points(points, label, difficult)  # also validates the points
        center = points.mean(axis=0)
        fit = _fit_rectangle(points - center)
        if fit is None:
            return bounding_box
        w, h, angle_deg = fit
        return cls(float(center[0]), float(center[1]), w, h, angle_deg, label, difficult)

    @classmethod
    def from_points(cls, outline: ArrayLike, label: str = "target", difficult: bool = False) -> Box:
        """Create the minimum-area bounding rectangle of `outline`, of shape `(point_count, 2)`.

        Raises:
            ValueError: A coordinate is not finite, or the points are collinear.
        """
        points = np.asarray(outline, dtype=np.float64)
        if not (np.abs(points) < _MAX_COORDINATE_PIXELS).all():
            raise ValueError(
                f"coordinates must be finite numbers below {_MAX_COORDINATE_PIXELS:g} in "
                f"magnitude, got {np.abs(points).max():g}"
            )
        # OpenCV works in float32, so the points are centered first to keep their precision.
        mean = points.mean(axis=0)
        offset, (w, h), angle_deg = cv2.minAreaRect((points - mean).astype(np.float32))
        if min(w, h) < _MIN_SIDE_PIXELS:
            raise ValueError("the box has no area: its corners lie on one line")
        cx, cy = (mean + offset).tolist()
        return cls(cx, cy, w, h, angle_deg, label, difficult)

    @property
    def axes(self) -> NDArray[np.float64]:
        """The unit vectors along `w` and along `h`, as the rows of a `(2, 2)` array."""
        return _compute_axes(math.radians(self.angle_deg))

    @property
    def heading_rad(self) -> float:
        """The direction of the longer side in radians, clockwise from the x axis."""
        return math.radians(self.angle_deg + (90 if self.h > self.w else 0))

    @property
    def corners(self) -> NDArray[np.float64]:
        """The (x, y) corners, shape `(4, 2)`, clockwise on screen. The first edge is a `w` side."""
        return (_UNIT_CORNERS * (self.w, self.h)) @ self.axes + (self.cx, self.cy)

    def to_long_edge(self) -> Box:
        """Return the same rectangle with `w >= h`."""
        if self.w >= self.h:
            return self
        return replace(self, w=self.h, h=self.w, angle_deg=self.angle_deg + 90)

    def translate(self, dx: float, dy: float) -> Box:
        """Return the box moved by (`dx`, `dy`) pixels."""
        return replace(self, cx=self.cx + dx, cy=self.cy + dy)

    def mirror(self, width: float) -> Box:
        """Return the box after a horizontal flip of an image that is `width` pixels wide."""
        return self.transform(np.array([[-1.0, 0, width], [0, 1, 0]]))

    def transform(self, matrix: NDArray[np.float64]) -> Box:
        """Return the box after the similarity transform `matrix`, of shape `(2, 3)`.

        The transform may rotate, reflect, scale uniformly and translate, but not shear.
        """
        (a, b, tx), (c, d, ty) = matrix.tolist()
        angle_rad = math.radians(self.angle_deg)
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        scale_factor = math.hypot(a, c)
        return Box(
            cx=a * self.cx + b * self.cy + tx,
            cy=c * self.cx + d * self.cy + ty,
            w=self.w * scale_factor,
            h=self.h * scale_factor,
            angle_deg=math.degrees(math.atan2(c * cos + d * sin, a * cos + b * sin)),
            label=self.label,
            difficult=self.difficult,
        )

    def is_centered_in(self, width: float, height: float) -> bool:
        """Return whether the center is strictly inside an image of `width` x `height` pixels."""
        return 0 < self.cx < width and 0 < self.cy < height

    def intersects_image(self, width: float, height: float) -> bool:
        """Return whether any part of the box is inside an image of `width` x `height` pixels."""
        # Separating axis test, on the two axes of the image and then the two of the box.
        angle_rad = math.radians(self.angle_deg)
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        dx, dy = self.cx - width / 2, self.cy - height / 2
        return (
            2 * abs(dx) < width + self.w * abs(cos) + self.h * abs(sin)
            and 2 * abs(dy) < height + self.w * abs(sin) + self.h * abs(cos)
            and 2 * abs(dx * cos + dy * sin) < self.w + width * abs(cos) + height * abs(sin)
            and 2 * abs(dy * cos - dx * sin) < self.h + width * abs(sin) + height * abs(cos)
        )


def _compute_axes(angle_rad: float) -> NDArray[np.float64]:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, sin], [-sin, cos]])


def _fit_rectangle(centered_corners: NDArray[np.float64]) -> tuple[float, float, float] | None:
    """Return the least-squares `(w, h, angle_deg)`, or None if the corners trace no rectangle."""
    w_edge, h_edge = _UNIT_CORNERS.T @ centered_corners  # each the mean of two opposite edges
    winding = 1 if w_edge[0] * h_edge[1] > w_edge[1] * h_edge[0] else -1
    # Squaring a complex number doubles its angle. The edges are 90 degrees apart, so w^2 and -h^2
    # both point at twice the box's angle, each weighted by its squared length.
    double_angle = complex(*w_edge) ** 2 - complex(*h_edge) ** 2
    angle_rad = math.atan2(double_angle.imag, double_angle.real) / 2
    if _compute_axes(angle_rad)[0] @ w_edge < 0:
        angle_rad -= math.copysign(math.pi, angle_rad)
    axes = _compute_axes(angle_rad)
    w = float(axes[0] @ w_edge)
    h = float(axes[1] @ h_edge) * winding
    max_residual = np.abs((_UNIT_CORNERS * (w, h * winding)) @ axes - centered_corners).max()
    if max_residual > min(_MAX_ROUNDING_ERROR_PIXELS, min(w, h) / 4):
        return None
    return w, h, math.degrees(angle_rad)

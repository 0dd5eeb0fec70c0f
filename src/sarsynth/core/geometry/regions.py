"""Point-in-polygon tests for box centers."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from sarsynth.core.geometry.box import Box


def is_centered_in_regions(boxes: Sequence[Box], outlines: Sequence[object]) -> NDArray[np.bool_]:
    """Return whether each box's center is in at least one polygon, shape `(len(boxes),)`.

    Each of `outlines` is an array-like of (x, y) vertices. A center on an edge is inside.
    """
    is_inside = np.zeros(len(boxes), np.bool_)
    if not outlines:
        return is_inside
    x, y = np.reshape([(box.cx, box.cy) for box in boxes], (-1, 2)).T
    for outline in outlines:
        is_inside |= shapely.intersects_xy(shapely.Polygon(np.asarray(outline)), x, y)
    return is_inside

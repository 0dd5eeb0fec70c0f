"""Contact sheets: a grid of slices with their boxes drawn."""

import colorsys
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.images import GrayImage
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask

BgrImage = NDArray[np.uint8]  # shape (height, width, 3), in OpenCV's channel order
BgrColor = tuple[int, int, int]

_MAX_CELL_SIDE_PIXELS = 512
_GAP_PIXELS = 4
_CAPTION_HEIGHT_PIXELS = 22
_MARKER_RADIUS_PIXELS = 32
_SUBPIXEL_BITS = 4  # fractional bits of the coordinates that OpenCV draws with
_DISPLAY_GAMMA = 0.7  # SAR amplitude is mostly dark, so the sheet brightens it
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LABEL_FONT_SCALE = 0.4
_LABEL_HEIGHT_PIXELS = 13
_MAX_LABEL_LENGTH = 24  # characters
_MAX_LABELS_PER_CLASS = 3  # in one cell; more would hide the image
_LABEL_TEXT_BGR = (0, 0, 0)
_FIRST_CLASS_HUE = 1 / 3  # green
_CLASS_SATURATION = 0.65
_MARKER_BGR = (60, 60, 255)
_CAPTION_BGR = (255, 255, 255)
_CAPTION_BACKGROUND_BGR = (60, 60, 60)


class ContactSheetCell(NamedTuple):
    """One slice on a contact sheet.

    Attributes:
        pixels: The image.
        boxes: The boxes to draw, in the coordinates of `pixels`.
        caption: One line of text above the image. Empty for none.
        marker_position: The (x, y) of a point to circle, in the coordinates of `pixels`.
    """

    pixels: GrayImage
    boxes: Sequence[Box]
    caption: str = ""
    marker_position: tuple[float, float] | None = None


def render_contact_sheet(cells: Iterable[ContactSheetCell], columns: int = 0) -> BgrImage:
    """Draw at least one cell in a grid, row by row. Cells are reduced to at most 512 pixels.

    `columns` is the number of cells in a row; 0 makes the grid about square. Each class has
    its own color, and up to three of its boxes in each cell show its name.
    """
    # Only the reduced cells are kept, because `cells` can yield large scenes one at a time.
    thumbnails = [_reduce_cell(cell) for cell in cells]
    colors = _assign_class_colors({box.label for cell in thumbnails for box in cell.boxes})
    images = [_render_cell(cell, colors) for cell in thumbnails]
    column_count = columns or math.ceil(math.sqrt(len(images)))
    row_count = math.ceil(len(images) / column_count)
    row_height = max(image.shape[0] for image in images) + _GAP_PIXELS
    column_width = max(image.shape[1] for image in images) + _GAP_PIXELS
    shape = (row_count * row_height - _GAP_PIXELS, column_count * column_width - _GAP_PIXELS, 3)
    sheet = np.full(shape, 255, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        top, left = row * row_height, column * column_width
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet


def resize_to_fit(pixels: GrayImage, longest_side: int) -> GrayImage:
    """Reduce an image so that no side exceeds `longest_side` pixels. It is never enlarged."""
    scale_factor = min(longest_side / max(pixels.shape), 1)
    size = [max(round(side * scale_factor), 1) for side in pixels.shape[::-1]]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def _reduce_cell(cell: ContactSheetCell) -> ContactSheetCell:
    pixels = resize_to_fit(cell.pixels, _MAX_CELL_SIDE_PIXELS)
    scale_factor = max(pixels.shape) / max(cell.pixels.shape)
    boxes = [box.transform(np.eye(2, 3) * scale_factor) for box in cell.boxes]
    marker_position = cell.marker_position
    if marker_position is not None:
        marker_position = (marker_position[0] * scale_factor, marker_position[1] * scale_factor)
    return ContactSheetCell(pixels, boxes, cell.caption, marker_position)


def _assign_class_colors(class_names: set[str]) -> dict[str, BgrColor]:
    """Space the classes evenly around the hue circle, in alphabetical order."""
    colors = {}
    for index, name in enumerate(sorted(class_names)):
        hue = (_FIRST_CLASS_HUE + index / len(class_names)) % 1
        red, green, blue = colorsys.hsv_to_rgb(hue, _CLASS_SATURATION, 255)
        colors[name] = (round(blue), round(green), round(red))
    return colors


def _render_cell(cell: ContactSheetCell, colors: Mapping[str, BgrColor]) -> BgrImage:
    brightened = np.rint(255 * (cell.pixels / 255) ** _DISPLAY_GAMMA).astype(np.uint8)
    image = np.asarray(cv2.cvtColor(brightened, cv2.COLOR_GRAY2BGR), np.uint8)
    for box in cell.boxes:
        # OpenCV's origin is the center of the first pixel, half a pixel from that of `Box`.
        outline = np.rint((box.corners - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(
            image, [outline], True, colors[box.label], lineType=cv2.LINE_AA, shift=_SUBPIXEL_BITS
        )
    _draw_class_labels(image, cell.boxes, colors)
    if cell.marker_position is not None:
        center = [round(coordinate) for coordinate in cell.marker_position]
        cv2.circle(image, center, _MARKER_RADIUS_PIXELS, _MARKER_BGR, 2, cv2.LINE_AA)
    if not cell.caption:
        return image
    header = np.full((_CAPTION_HEIGHT_PIXELS, image.shape[1], 3), _CAPTION_BACKGROUND_BGR, np.uint8)
    cv2.putText(header, cell.caption, (4, 16), _FONT, 0.5, _CAPTION_BGR)
    return np.vstack([header, image])


def _draw_class_labels(
    image: BgrImage, boxes: Sequence[Box], colors: Mapping[str, BgrColor]
) -> None:
    """Draw class names above or below their boxes, where they cover no target or other name."""
    height, width = image.shape[:2]
    visible_boxes = [box for box in boxes if box.intersects_image(width, height)]
    is_occupied = render_box_mask(visible_boxes, width, height) > 0.5
    label_counts: Counter[str] = Counter()
    for box in visible_boxes:
        if label_counts[box.label] == _MAX_LABELS_PER_CLASS:
            continue
        text = box.label[:_MAX_LABEL_LENGTH]
        label_width = cv2.getTextSize(text, _FONT, _LABEL_FONT_SCALE, 1)[0][0] + 2
        left = max(min(round(box.cx - label_width / 2), width - label_width), 0)
        columns = slice(left, left + label_width)
        corner_rows = box.corners[:, 1]
        above = math.floor(corner_rows.min()) - _LABEL_HEIGHT_PIXELS
        tops = [
            max(min(top, height - _LABEL_HEIGHT_PIXELS), 0)
            for top in (above, math.ceil(corner_rows.max()))
        ]
        free_tops = [
            t for t in tops if not is_occupied[t : t + _LABEL_HEIGHT_PIXELS, columns].any()
        ]
        # The first box of a class is labeled even if no position is free.
        if not free_tops and label_counts[box.label]:
            continue
        top = (free_tops or tops)[0]
        rows = slice(top, top + _LABEL_HEIGHT_PIXELS)
        image[rows, columns] = colors[box.label]
        origin = (left + 1, rows.stop - 3)
        cv2.putText(image, text, origin, _FONT, _LABEL_FONT_SCALE, _LABEL_TEXT_BGR, 1, cv2.LINE_AA)
        is_occupied[rows, columns] = True
        label_counts[box.label] += 1

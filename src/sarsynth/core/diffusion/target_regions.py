"""Finds the parts of a batch that are near boxes, from its conditioning channels."""

from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional

from sarsynth.core.diffusion.conditioning import Channel, Conditioning

_WEIGHT_MARGIN_CELLS = 1
_WINDOW_MARGIN_CELLS = 2


class TargetWindow(NamedTuple):
    """A rectangle of one row of a batch. It indexes a batch x channel x height x width tensor."""

    batch_rows: slice
    channels: slice
    rows: slice
    columns: slice


def compute_target_weights(conditioning: Conditioning, cell_size: int) -> Tensor:
    """Return batch x 1 x height x width weights: 1 in boxes, and 0 from 3 cells outside them."""
    cells = _find_target_cells(conditioning, cell_size, _WEIGHT_MARGIN_CELLS)
    return functional.interpolate(cells, scale_factor=cell_size, mode="bilinear")


def find_target_windows(conditioning: Conditioning, cell_size: int) -> list[TargetWindow]:
    """Return disjoint windows of whole cells that cover every nonzero target weight."""
    batch_cells = _find_target_cells(conditioning, cell_size, _WINDOW_MARGIN_CELLS)
    windows = []
    for index, cells in enumerate(batch_cells[:, 0].cpu().numpy().astype(np.uint8)):
        # Bounding rectangles may overlap, so they are filled until each is its own component.
        while True:
            components = cv2.connectedComponentsWithStats(cells)[2][1:].tolist()
            if all(area == width * height for _, _, width, height, area in components):
                break
            for x, y, width, height, _ in components:
                cells[y : y + height, x : x + width] = 1
        windows += [
            TargetWindow(
                slice(index, index + 1),
                slice(None),
                slice(y * cell_size, (y + height) * cell_size),
                slice(x * cell_size, (x + width) * cell_size),
            )
            for x, y, width, height, _ in components
        ]
    return windows


def _find_target_cells(conditioning: Conditioning, cell_size: int, margin_cells: int) -> Tensor:
    """Return 1 at the cells within `margin_cells` of a box, batch x 1 x rows x columns."""
    coverage = conditioning.channels[:, Channel.MASKS :].sum(dim=1, keepdim=True)
    has_box = (functional.max_pool2d(coverage, cell_size) > 0).float()
    return functional.max_pool2d(has_box, 2 * margin_cells + 1, stride=1, padding=margin_cells)

"""Contact sheets."""

import numpy as np

from sarsynth.core.data.contact_sheet import ContactSheetCell, render_contact_sheet
from sarsynth.core.geometry.box import Box

BLACK = np.zeros((100, 200), np.uint8)


def create_box(cx, label):
    return Box(cx + 0.5, 50.5, w=40, h=20, label=label)


def test_each_class_has_one_color_across_cells():
    cells = [
        ContactSheetCell(BLACK, [create_box(50, "ship"), create_box(150, "buoy")]),
        ContactSheetCell(BLACK, [create_box(50, "ship")]),
    ]
    bottom_edges = render_contact_sheet(cells)[60].astype(int)
    ship, buoy, second_ship = bottom_edges[50], bottom_edges[150], bottom_edges[204 + 50]
    assert (ship == second_ship).all()
    assert np.abs(ship - buoy).max() > 100


def test_class_name_is_drawn_outside_the_box():
    ship, buoy = (
        render_contact_sheet([ContactSheetCell(BLACK, [create_box(50, label)])])
        for label in ("ship", "buoy")
    )
    assert (ship[:40] != buoy[:40]).any()
    assert (ship[40:] == buoy[40:]).all() and not ship[43:58, 33:68].any()


def test_tiny_image_with_long_class_name_is_rendered():
    boxes = [Box(4, 4, 6, 6, label="x" * 500), Box(900, 900, 6, 6)]
    assert render_contact_sheet([ContactSheetCell(BLACK[:8, :8], boxes)]).shape == (8, 8, 3)

"""Hypothesis strategies for the geometry tests."""

from hypothesis import strategies as st

from sarsynth.core.geometry.box import Box

# Boxes inside, across the edge of, and outside an image of 100 x 60 pixels.
BOXES = st.builds(
    Box,
    cx=st.floats(-40, 140),
    cy=st.floats(-40, 140),
    w=st.floats(1, 90),
    h=st.floats(1, 90),
    angle_deg=st.floats(-400, 400),
)

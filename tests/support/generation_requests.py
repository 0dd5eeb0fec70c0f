"""A small generation request for the `toy` model of the `service` fixture."""

from tests.support.factories import decode_png

SHIP_BOX = {"cx": 40, "cy": 44, "w": 30, "h": 12, "angle_deg": 60, "label": "ship"}
SMALL_REQUEST = {"model": "toy", "width": 90, "height": 70, "boxes": [SHIP_BOX]}


def fetch_pixels(service, sample):
    """Download the image of a sample, or of an entry in a generation result's `slices`."""
    return decode_png(service.get(sample["image_url"]).content)

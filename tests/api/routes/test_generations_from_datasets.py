"""Generations that use a scene or the layouts of a stored dataset."""

import numpy as np
import pytest

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from tests.support.factories import (
    create_speckle_image,
    decode_png,
    format_dota_line,
    measure_contrast,
    write_image,
    write_text,
    zip_directory,
)

REAL_BOX = Box(40, 45, 30, 12, 20, "ship")
INSERTED_BOX = Box(140, 90, 40, 14, 100, "ship")
INSERTED_BOX_SPEC = {"cx": 140, "cy": 90, "w": 40, "h": 14, "angle_deg": 100}
SCENE_PIXELS = create_speckle_image([REAL_BOX], 192, 160)
LABELED_INDEX = 0
SKETCH_INDEX = 1
TEST_SPLIT_INDEX = 2


@pytest.fixture(scope="module")
def scenes_id(service, tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    sketch = np.full((256, 256), 12, np.uint8)
    sketch[:, 128:] = 110
    for name, pixels in (("a", SCENE_PIXELS), ("b", sketch), ("test/c", SCENE_PIXELS)):
        write_image(root / f"{name}.png", pixels)
    write_text(root / "a.txt", format_dota_line(REAL_BOX))
    return service.upload(zip_directory(root))


@pytest.fixture
def generate(service, scenes_id):
    def generate_slice(sample=None, use=None, **options):
        if use:
            options["scene"] = {"dataset_id": scenes_id, "sample": sample, "use": use}
        request = {"model": "ships", "boxes": [], "seed": 0, "steps": 6} | options
        (entry,) = service.run_job("/v1/generations", **request)["slices"]
        return decode_png(service.get(entry["image_url"]).content), [
            Box(**b) for b in entry["boxes"]
        ]

    return generate_slice


def test_insert_adds_target_and_preserves_other_pixels(generate):
    pixels, boxes = generate(LABELED_INDEX, "insert", boxes=[INSERTED_BOX_SPEC])
    outside = render_box_mask([INSERTED_BOX], 192, 160, margin=22) == 0
    assert (pixels == SCENE_PIXELS)[outside].all() and measure_contrast(pixels, INSERTED_BOX) > 1.5
    assert [round(box.cx) for box in boxes] == [40, 140]


def test_repaint_preserves_targets_and_their_boxes(generate):
    pixels, (box,) = generate(LABELED_INDEX, "repaint", prompt="sea")
    inside = render_box_mask([REAL_BOX], 192, 160) > 0
    assert (pixels == SCENE_PIXELS)[inside].all() and (pixels == SCENE_PIXELS)[~inside].mean() < 0.2
    assert box.corners == pytest.approx(REAL_BOX.corners, abs=0.01)


def test_guide_follows_bright_region_of_sketch(generate):
    pixels, boxes = generate(SKETCH_INDEX, "guide", prompt="harbor")
    assert pixels[:, 144:].mean() > 3 * pixels[:, :112].mean() and boxes == []


def test_clutter_adds_bright_pixels_without_boxes(generate):
    size = {"width": 192, "height": 192, "prompt": "sea"}
    (uncluttered, _), (cluttered, boxes) = generate(**size), generate(**size, clutter=6)
    assert 200 < (cluttered > uncluttered + 40.0).sum() < 4000 and boxes == []


def test_layouts_from_samples_distinct_layouts(service, scenes_id):
    source = {"dataset_id": scenes_id, "kind": "fresh"}
    job_url = service.submit_job(
        "/v1/generations", model="ships", layouts_from=source, count=3, steps=2
    )
    job = service.wait_for_job(job_url)
    assert job["spec"]["layouts_from"] == source and not job["spec"].get("layouts")
    result = job["result"]
    assert len({round(entry["boxes"][0]["cx"], 1) for entry in result["slices"]}) == 3


@pytest.mark.parametrize(
    ("scene", "expected_text"),
    [
        ({"sample": SKETCH_INDEX, "use": "insert"}, "is unlabelled"),
        ({"sample": TEST_SPLIT_INDEX, "use": "guide"}, "test split"),
        ({"sample": LABELED_INDEX, "use": "insert"}, "a copy of the scene"),
        ({"sample": 9, "use": "guide"}, "no sample 9"),
        ({"sample": LABELED_INDEX, "use": "guide", "x": 150}, "gives a 42 x 160 slice"),
    ],
)
def test_invalid_scene_is_rejected(service, scenes_id, scene, expected_text):
    request = {"model": "ships", "boxes": [], "scene": {"dataset_id": scenes_id} | scene}
    assert expected_text in service.post("/v1/generations", json=request).json()["detail"]

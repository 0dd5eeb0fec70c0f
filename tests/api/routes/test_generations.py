"""POST /v1/generations, against a service with workers."""

import json
import math
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from sarsynth.core.geometry.box import Box
from sarsynth.core.model_card import WEIGHTS_FILE
from tests.support.factories import decode_png, measure_contrast, read_zip, zip_directory
from tests.support.generation_requests import SHIP_BOX, SMALL_REQUEST, fetch_pixels


def test_generation_returns_labeled_slices_for_boxes(service):
    job = service.wait_for_job(
        service.submit_job("/v1/generations", **SMALL_REQUEST, prompt="Calm", count=2, seed=7)
    )
    assert (job["kind"], job["status"], job["progress"]["done"]) == ("generation", "succeeded", 1)
    first, second = job["result"]["slices"]
    assert first["boxes"] == [SHIP_BOX | {"difficult": False}]
    assert (first["seed"], second["seed"], first["tags"]) == (7, 8, ["calm"])
    assert fetch_pixels(service, first).shape == (70, 90)
    assert measure_contrast(fetch_pixels(service, first), Box(**SHIP_BOX)) > 1.8
    files = read_zip(service.get(f"/v1/datasets/{job['result']['dataset_id']}/export").content)
    np.testing.assert_array_equal(
        decode_png(files["images/synthetic_000007.png"]), fetch_pixels(service, first)
    )
    *corners, label, difficult = files["labelTxt/synthetic_000007.txt"].split()
    np.testing.assert_allclose(np.float64(corners), Box(**SHIP_BOX).corners.ravel(), atol=0.01)
    assert (label, difficult) == (b"ship", b"0")


def test_generation_from_sample_origin_reproduces_its_pixels(service):
    dataset_id = service.run_job("/v1/generations", **SMALL_REQUEST, count=3)["dataset_id"]
    sample = service.get(f"/v1/datasets/{dataset_id}/samples/2").json()
    origin = sample["origin"]
    request = {key: sample[key] for key in ("width", "height", "boxes")}
    request |= {"prompt": ", ".join(origin.pop("tags")), **origin}
    (reproduced,) = service.run_job("/v1/generations", **request)["slices"]
    np.testing.assert_array_equal(fetch_pixels(service, reproduced), fetch_pixels(service, sample))


def test_layouts_accept_corners_and_override_size_and_prompt(service):
    corners = {"corners": Box(**SHIP_BOX).corners[::-1].tolist(), "label": "Buoy"}
    layouts = [{"boxes": [corners], "width": 65}, {"boxes": [], "prompt": "rough"}]
    request = {"model": "toy", "width": 80, "height": 64, "prompt": "calm", "layouts": layouts}
    first, second = service.run_job("/v1/generations", **request)["slices"]
    assert [fetch_pixels(service, s).shape for s in (first, second)] == [(64, 65), (64, 80)]
    assert (first["tags"], second["tags"], second["boxes"]) == (["calm"], ["rough"], [])
    assert (first["boxes"][0]["cx"], first["boxes"][0]["label"]) == (pytest.approx(40), "Buoy")


@pytest.mark.parametrize(
    ("overrides", "field", "expected_text"),
    [
        ({"boxes": [SHIP_BOX | {"cx": math.nan}]}, "boxes[0].cx", "finite"),
        ({"boxes": [SHIP_BOX, SHIP_BOX | {"h": 0}]}, "boxes[1].h", "greater than"),
        ({"boxes": [SHIP_BOX | {"cx": 400}]}, "boxes[0]", "wholly outside the 90 x 70"),
        ({"boxes": [SHIP_BOX | {"angle": 3}]}, "boxes[0].angle", "not a known field"),
        ({"boxes": [SHIP_BOX | {"label": "car"}]}, "boxes[0].label", "buoy, ship"),
        ({"boxes": [SHIP_BOX | {"label": None}]}, "boxes[0].label", "buoy, ship"),
        ({"boxes": [{"cx": 1, "cy": 1, "w": 3}]}, "boxes[0]", "lacks h"),
        ({"boxes": [{"corners": [[i, i] for i in range(4)]}]}, "boxes[0]", "no area"),
        ({"boxes": [SHIP_BOX] * 1001}, "boxes", "1000"),
        ({"boxes": None}, "body", "one of `boxes`, `layouts`"),
        ({"boxes": None, "layouts": [{"boxes": [], "prompt": "x"}]}, "layouts[0].prompt", "'x'"),
        ({"prompt": "calm, river"}, "prompt", "not trained on 'river'; its tags are calm, rough"),
        ({"model": "nope"}, "model", "no model 'nope'"),
        ({"width": 2049}, "width", "2048"),
        ({"colour": 1}, "colour", "not a known field"),
    ],
)
def test_invalid_generation_names_field_and_queues_no_job(service, overrides, field, expected_text):
    before = service.get("/v1/jobs?limit=1").json()["next_cursor"]
    headers = {"Content-Type": "application/json"}
    response = service.post(
        "/v1/generations", content=json.dumps(SMALL_REQUEST | overrides), headers=headers
    )
    assert (response.status_code, response.headers["Content-Type"]) == (
        422,
        "application/problem+json",
    )
    (error,) = response.json()["errors"]
    assert error["field"] == field and expected_text in error["message"]
    assert service.get("/v1/jobs?limit=1").json()["next_cursor"] == before


def test_generation_with_nan_output_fails_and_stores_no_dataset(service, toy_model, tmp_path):
    model_directory = shutil.copytree(toy_model, tmp_path / "model")
    weights = load_file(toy_model / WEIGHTS_FILE)
    save_file(
        {name: tensor * math.nan for name, tensor in weights.items()},
        model_directory / WEIGHTS_FILE,
    )
    service.upload(zip_directory(model_directory), "/v1/models", name="broken")
    before = sorted((service.home / "datasets").iterdir())
    job = service.wait_for_job(
        service.submit_job("/v1/generations", **SMALL_REQUEST | {"model": "broken"})
    )
    assert (job["status"], job["result"]) == ("failed", None) and "NaN" in job["error"]
    assert sorted((service.home / "datasets").iterdir()) == before

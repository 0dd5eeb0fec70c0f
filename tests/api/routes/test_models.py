"""Training, importing, exporting and deleting models."""

import shutil

import numpy as np
import pytest

from tests.support.factories import decode_png, zip_directory
from tests.support.generation_requests import SMALL_REQUEST, fetch_pixels


def test_model_upload_rejects_pickled_weights(service, toy_model, tmp_path):
    model_directory = shutil.copytree(toy_model, tmp_path / "model")
    (model_directory / "weights.bin").write_bytes(b"x")
    response = service.post(
        "/v1/models", files={"file": zip_directory(model_directory)}, data={"name": "p"}
    )
    assert response.status_code == 422 and "weights.bin" in response.json()["detail"]


def test_trained_generator_can_be_exported_imported_and_deleted(service, toy_id):
    request = {
        "dataset_id": toy_id,
        "name": "mine",
        "scene_steps": 2,
        "box_steps": 2,
        "minutes": 0.1,
    }
    job = service.wait_for_job(service.submit_job("/v1/trainings", **request, batch_size=2))
    assert job["result"]["steps"] <= 4
    assert decode_png(service.get(job["preview_urls"][-1]).content).ndim == 3
    assert service.post("/v1/trainings", json=request).status_code == 409
    service.upload(service.get("/v1/models/mine/export").content, "/v1/models", name="copy")
    generated = [
        service.run_job("/v1/generations", **SMALL_REQUEST | {"model": model, "seed": 1})["slices"][
            0
        ]
        for model in (job["result"]["model_id"], "copy")
    ]
    np.testing.assert_array_equal(*(fetch_pixels(service, entry) for entry in generated))
    assert service.delete("/v1/models/mine").status_code == 204
    assert "mine" not in [model["name"] for model in service.get("/v1/models").json()["items"]]


@pytest.mark.parametrize("checkpoint", ["/etc", "../x", "a/b/c", "missing"])
def test_training_rejects_server_path_as_checkpoint(service, toy_id, checkpoint):
    request = {"dataset_id": toy_id, "name": "n", "checkpoint": checkpoint}
    assert service.post("/v1/trainings", json=request).json()["errors"][0]["field"] == "checkpoint"

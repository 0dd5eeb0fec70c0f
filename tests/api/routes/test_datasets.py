"""Uploading, filtering, slicing, editing, listing and deleting datasets and their samples."""

import numpy as np
import pytest
import tifffile

from tests.support.factories import (
    create_speckle_image,
    decode_png,
    read_zip,
    write_text,
    zip_directory,
)
from tests.support.generation_requests import SMALL_REQUEST, fetch_pixels


@pytest.mark.parametrize("content", [b"not a zip", b"PK\x05\x06" + bytes(18)])
def test_dataset_upload_rejects_invalid_or_empty_zip(service, content):
    assert (
        service.post("/v1/datasets", files={"file": content}).json()["errors"][0]["field"] == "file"
    )


def test_sample_pages_list_each_sample_once(service, toy_id):
    first = service.get(f"/v1/datasets/{toy_id}/samples?limit=4").json()
    remaining = service.get(f"/v1/datasets/{toy_id}/samples?cursor={first['next_cursor']}").json()
    assert [sample["name"] for sample in first["items"] + remaining["items"]] == list("012345")
    assert remaining["next_cursor"] is None


def test_filtering_defaults_to_reference_statistics_of_generator(service, toy_id):
    generated_id = service.run_job("/v1/generations", **SMALL_REQUEST, count=10, steps=4)[
        "dataset_id"
    ]
    exports = []
    for reference in ({}, {"reference_dataset_id": toy_id}):
        result = service.run_job(
            "/v1/filterings", dataset_id=generated_id, preset="svddd", **reference
        )
        assert (result["kept"], result["dropped"]) == (7, {"clarity": 3})
        exports.append(read_zip(service.get(f"/v1/datasets/{result['dataset_id']}/export").content))
    assert exports[0] == exports[1]
    dropped = service.get(f"/v1/datasets/{result['dataset_id']}/samples?dropped=true").json()
    assert [sample["dropped"] for sample in dropped["items"]] == ["clarity"] * 3
    response = service.post("/v1/filterings", json={"dataset_id": toy_id})
    assert response.json()["errors"][0]["field"] == "reference_dataset_id"


def test_filtered_samples_can_be_sorted_viewed_unmatched_and_overridden(service):
    generated = service.run_job("/v1/generations", **SMALL_REQUEST, count=7, steps=3)
    filtered = service.run_job("/v1/filterings", dataset_id=generated["dataset_id"])
    path = f"/v1/datasets/{filtered['dataset_id']}"
    first = service.get(f"{path}/samples?sort=-clarity&limit=3&generated=true").json()
    remaining = service.get(f"{path}/samples?sort=-clarity&cursor={first['next_cursor']}").json()
    clarities = [sample["scores"]["clarity"] for sample in first["items"] + remaining["items"]]
    assert clarities == sorted(set(clarities), reverse=True) and len(clarities) == 5
    assert service.get(f"{path}/samples?generated=false").json()["items"] == []

    best = first["items"][0]
    before = decode_png(service.get(best["unmatched_url"]).content)
    np.testing.assert_array_equal(before, fetch_pixels(service, generated["slices"][best["id"]]))
    assert decode_png(service.get(best["image_url"], params={"size": 45}).content).shape == (35, 45)

    dropped = service.get(f"{path}/samples?dropped=true").json()["items"]
    decisions = [{"sample": s["id"], "keep": s is not best} for s in (best, *dropped)]
    edited = service.post(f"{path}/edits", json={"decisions": decisions}).headers["Location"]
    (rejected,) = service.get(f"{edited}/samples?dropped=true").json()["items"]
    assert (rejected["id"], rejected["dropped"]) == (best["id"], "user")
    assert service.get(path).json()["samples"] == 5


def test_dataset_delete_removes_directory_and_preserves_shared_files(service, toy_data):
    source = service.upload(zip_directory(toy_data))
    derived = service.run_job("/v1/filterings", dataset_id=source, steps=["clarity"])["dataset_id"]
    assert service.delete(f"/v1/datasets/{source}").status_code == 204
    assert not (service.home / "datasets" / source).exists()
    files = read_zip(service.get(f"/v1/datasets/{derived}/export").content)
    original = decode_png((toy_data / "images/5.png").read_bytes())
    np.testing.assert_array_equal(decode_png(files["images/5.png"]), original)


def test_float_scene_can_be_reported_sliced_edited_and_tagged(service, tmp_path):
    tifffile.imwrite(
        tmp_path / "s.tif", create_speckle_image(width=300, height=100).astype(np.float32) / 99
    )
    write_text(tmp_path / "s.txt", "20 20 60 20 60 21 20 21 car 0")
    scene_path = f"/v1/datasets/{service.upload(zip_directory(tmp_path))}"
    assert (
        service.get(f"{scene_path}/samples/0/original").content == (tmp_path / "s.tif").read_bytes()
    )
    assert service.get(f"{scene_path}/report").json()["warnings"] == ["boxes that look wrong: 1"]

    slicing_result = service.run_job(
        "/v1/slicings", dataset_id=scene_path.rpartition("/")[2], size=100, step=100
    )
    slices_path = f"/v1/datasets/{slicing_result['dataset_id']}"
    scene_pixels, slice_pixels = (
        decode_png(service.get(f"{d}/samples/0/image").content) for d in (scene_path, slices_path)
    )
    assert slicing_result["slices"] == 3 and (slice_pixels == scene_pixels[:, :100]).all()
    assert service.get(f"{slices_path}/report").json()["splits"]["train"]["empty"] == 2

    response = service.post("/v1/taggings", json={"dataset_id": slicing_result["dataset_id"]})
    assert response.status_code == 422 and "two different sets of tags" in response.text
    edits = [{"sample": 0, "tags": ["Road"]}, {"sample": 1, "tags": ["sea"]}]
    edited = service.post(f"{slices_path}/edits", json={"tags": edits}).json()
    assert edited["tags"] == ["road", "sea"] and service.get(slices_path).json()["tags"] == []
    tagged = service.run_job("/v1/taggings", dataset_id=edited["id"])
    export = service.get(f"/v1/datasets/{tagged['dataset_id']}/export?format=yolo-obb")
    assert tagged["suggested"] == 1 and "data.yaml" in read_zip(export.content)
    assert (
        service.post(f"{slices_path}/edits", json={"tags": [{"sample": 3, "tags": []}]}).status_code
        == 422
    )

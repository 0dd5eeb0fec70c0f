"""Augmentations, scorings and detector trainings, against a service with workers."""

import json

import pytest

from sarsynth.core.data.loader import load_dataset
from tests.support.factories import decode_png, read_zip, write_split_dataset, zip_directory
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    return write_split_dataset(tmp_path_factory.mktemp("few"), train=8, val=2, test=2, seed=900)


@pytest.fixture(scope="module")
def ships_id(service, small_dataset, ship_detector):
    service.upload(zip_directory(ship_detector), "/v1/models", name="finder")
    return service.upload(zip_directory(small_dataset))


def get_stage(service, job):
    return service.get(job).json()["progress"]["stage"] or ""


def test_augmentation_resumes_after_cancel_and_worker_crash(service, ships_id, small_dataset):
    request = {"dataset_id": ships_id, "count": 6, "clarity_drop": 0.3}
    request |= {"from_model": "ships", "generator_steps": 12, "detector_steps": 10}
    job = service.submit_job("/v1/augmentations", **request)
    wait_until(lambda: get_stage(service, job).startswith("generator: boxes"))
    assert service.get(job).json()["progress"]["done"] > 0
    job_directory = service.home / "jobs" / job.rpartition("/")[2]

    def list_weight_inodes():
        return {file.stat().st_ino for file in job_directory.glob("stage-*/weights.safetensors")}

    (detector_inode,) = list_weight_inodes()
    assert service.post(f"{job}/cancel").json()["status"] == "canceled"
    assert service.submit_job("/v1/augmentations", **request) == job
    wait_until(lambda: get_stage(service, job).startswith("round"))
    (generator_inode,) = list_weight_inodes() - {detector_inode}
    service.find_worker("long").kill()

    final_job = service.wait_for_job(job)
    assert final_job["status"] == "succeeded", final_job["error"]
    result = final_job["result"]
    for field, inode in (("detector_id", detector_inode), ("generator_id", generator_inode)):
        stored = service.home / "models" / result[field] / "weights.safetensors"
        assert stored.stat().st_ino == inode
    # The worker deletes the stages after it has stored the job's status.
    wait_until(lambda: not list(job_directory.glob("stage-*")))
    assert result["kept"] + sum(result["dropped"].values()) == result["generated"]
    assert result["kept"] == 6 or result["shortfall"]
    assert decode_png(service.get(result["sheet_urls"]["dropped"]).content).ndim == 3

    files = read_zip(service.get(f"/v1/datasets/{result['dataset_id']}/export").content)
    synthetic_names = [name for name in files if "synthetic_" in name and name.endswith(".png")]
    assert len(synthetic_names) == result["kept"] and all(
        name.startswith("train/") for name in synthetic_names
    )
    for sample in load_dataset(small_dataset):
        assert (
            decode_png(files[f"{sample.split}/images/{sample.name}.png"]) == sample.read_pixels()
        ).all()
        label = f"{sample.split}/labelTxt/{sample.name}.txt"
        written, expected = files[label].split(), (small_dataset / label).read_bytes().split()
        assert list(map(float, written[:8])) == list(map(float, expected[:8]))
    origin = json.loads(files["manifest.json"])["samples"][-1]["origin"]
    assert service.get(f"/v1/models/{origin['model']}").json()["id"] == result["generator_id"]


@pytest.mark.parametrize(
    ("path", "body", "field", "expected_text"),
    [
        ("augmentations", {"model": "finder"}, "model", "is a detector"),
        ("augmentations", {"detector": "toy"}, "detector", "is a generator"),
        ("augmentations", {"detector": "yolo"}, "detector", "one of compact, fcos"),
        ("augmentations", {"detector": "../x.py"}, "detector", "pattern"),
        ("augmentations", {"ratio": 1, "count": 5}, "", "not both"),
        ("scorings", {"influence_score": "self", "influence_solver": "lissa"}, "", "ekfac"),
        ("trainings", {"name": "d", "kind": "detector", "base": "sd"}, "", "is for a generator"),
        ("trainings", {"name": "d", "kind": "detector", "steps": 0}, "steps", "no checkpoint"),
        ("trainings", {"name": "r3det", "kind": "detector"}, "name", "architecture"),
    ],
)
def test_invalid_request_is_rejected_before_queuing(
    service, ships_id, path, body, field, expected_text
):
    response = service.post(f"/v1/{path}", json={"dataset_id": ships_id, **body})
    assert response.status_code == 422 and expected_text in response.json()["detail"]
    assert not field or response.json()["errors"][0]["field"] == field


def test_scoring_names_classes_unknown_to_detector(service, ships_id, toy_id):
    body = {"dataset_id": toy_id, "reference_dataset_id": ships_id, "detector": "finder"}
    assert "has boxes of 'buoy'" in service.post("/v1/scorings", json=body).json()["detail"]


def test_trained_detector_is_listed_and_scores_samples(service, ships_id):
    detector_result = service.run_job(
        "/v1/trainings", dataset_id=ships_id, name="d", kind="detector", steps=5
    )
    card = service.get("/v1/models/d").json()["card"]
    assert (card["kind"], card["architecture"]) == ("detector", "compact")
    assert card["quality"] == detector_result["quality"] and card["quality"]["val_images"] == 2
    scored = service.run_job("/v1/scorings", dataset_id=ships_id, detector="d", steps=["influence"])
    samples = service.get(f"/v1/datasets/{scored['dataset_id']}/samples").json()["items"]
    assert [list(sample["scores"]) for sample in samples] == [["influence"]] * 12
    assert len(read_zip(service.get("/v1/models/d/export").content)) == 3
    assert "r3det" in [item["name"] for item in service.get("/v1/detectors").json()["items"]]

"""A home directory that commit 115648f wrote opens whole, and its unfinished jobs finish.

home_115648f.zip is never regenerated: it stands for what users have on disk. It was made by
submitting jobs to that commit's API on SQLite, with 12 synthetic 64 x 64 images, and running them
with that commit's worker, with reduced training and calibration lengths. One or two jobs of every
kind succeeded and one was canceled. The others were left in these states:

| name in `unfinished_jobs` | state |
|---|---|
| generator_training | worker shut down; checkpoint at step 2 of 4 |
| detector_training | worker crashed and its lease expired; checkpoint at step 2 of 4 |
| augmentation | detectors, pseudo-labels, generator and round 1 (10 candidates, 3 kept) done |
| generation | shard 1 of 2 done (256 of 258 slices) |
| sharded_evaluation | 3 of 4 runs done |
| scoring, filtering, evaluation | queued; the first two have a cache in the detector's `.kept` |

`expected.json` in the archive has that commit's JSON response for each path, the SHA-256 of each
image's pixels, the ids of the unfinished jobs, and a request that had an `Idempotency-Key`. It
omits the `status` of detector_training, which the sweeper changes as soon as the service starts.

The stored values were then overwritten, so that they compress and so that a job that restarts
cannot reproduce them. Weights and optimizer states are 0, and the tensors in `.kept` are constant.
Slice i of the finished shard has the uniform grey level i, and the images of round 1 have 4 grey
levels. The idempotency key's expiry was moved to the far future, and the lease's to the past.
"""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.core.storage.test_stored_formats import is_superset
from tests.support.factories import decode_png, read_zip
from tests.support.servers import start_service

ARCHIVE = Path(__file__).with_name("home_115648f.zip")
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_bytes())
JOB_IDS = EXPECTED["unfinished_jobs"]


def extract_home(directory):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(scope="module")
def api_without_workers(tmp_path_factory):
    with start_service(extract_home(tmp_path_factory.mktemp("home")), "--no-worker") as api:
        yield api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with start_service(extract_home(tmp_path_factory.mktemp("home"))) as api:
        yield api


def get_json(api, path, **query):
    return api.get(path, params=query or None).raise_for_status().json()


def get_pixels(api, path):
    return decode_png(api.get(path).raise_for_status().content)


def list_samples(api, dataset_id):
    """Kept and dropped samples, in the order of their ids."""
    path = f"/v1/datasets/{dataset_id}/samples"
    pages = [get_json(api, path, dropped=dropped, limit=1000) for dropped in (False, True)]
    return sorted((s for page in pages for s in page["items"]), key=lambda sample: sample["id"])


def wait_for_result(api, job_name):
    job = api.wait_for_job(f"/v1/jobs/{JOB_IDS[job_name]}")
    assert job["status"] == "succeeded", job
    return job["result"]


def get_zero_weight_fraction(api, model_id):
    """Near 1 for a network that continues from zeros, where only output biases get a gradient."""
    export = read_zip(api.get(f"/v1/models/{model_id}/export").raise_for_status().content)
    tensors = safetensors.numpy.load(export["weights.safetensors"]).values()
    return np.mean(np.concatenate([tensor.ravel() for tensor in tensors]) == 0)


def test_jobs_datasets_samples_and_models_keep_their_fields_and_values(api_without_workers):
    for path, expected in EXPECTED["responses"].items():
        actual = get_json(api_without_workers, path)
        assert is_superset(actual, expected), f"GET {path}: expected {expected}, got {actual}"


def test_images_and_previews_keep_their_pixels(api_without_workers):
    for path, expected in EXPECTED["image_sha256"].items():
        pixels = get_pixels(api_without_workers, path)
        assert hashlib.sha256(pixels.tobytes()).hexdigest() == expected, path


def test_finished_evaluation_renders_its_report(api_without_workers):
    jobs = get_json(api_without_workers, "/v1/jobs", status="succeeded")["items"]
    [result] = [job["result"] for job in jobs if job["kind"] == "evaluation"]
    assert "synthetic" in api_without_workers.get(result["report_url"]).raise_for_status().text


def test_idempotency_key_returns_the_original_job(api_without_workers):
    request = EXPECTED["idempotent_request"]
    headers = {"Idempotency-Key": request["key"]}
    response = api_without_workers.post("/v1/generations", json=request["body"], headers=headers)
    assert response.raise_for_status().json()["id"] == request["job_id"]


@pytest.mark.parametrize("job_name", ["generator_training", "detector_training"])
def test_training_resumes_from_its_checkpoint(api, job_name):
    result = wait_for_result(api, job_name)
    assert result["steps"] == 4
    assert get_zero_weight_fraction(api, result["model_id"]) > 0.99


def test_augmentation_reuses_its_finished_stages(api):
    result = wait_for_result(api, "augmentation")
    assert (result["kept"], result["guessed"]) == (4, 2)
    assert get_zero_weight_fraction(api, result["generator_id"]) > 0.99
    assert get_zero_weight_fraction(api, result["detector_id"]) > 0.99

    candidates = [s for s in list_samples(api, result["dataset_id"]) if s["origin"]]
    assert len(candidates) > 10
    [round_file] = zipfile.Path(ARCHIVE).glob("jobs/*/*/round.json")
    stored_samples = json.loads(round_file.read_bytes())["samples"]
    for stored, candidate in zip(stored_samples, candidates[:10], strict=True):
        assert candidate["boxes"] == stored["boxes"]
        assert candidate["scores"] == stored["scores"]
        expected = decode_png((round_file.parent / stored["image"]).read_bytes())
        np.testing.assert_array_equal(get_pixels(api, candidate["image_url"]), expected)


def test_generation_reuses_its_finished_shard(api):
    samples = list_samples(api, wait_for_result(api, "generation")["dataset_id"])
    assert [sample["origin"]["seed"] for sample in samples] == list(range(100, 358))
    for index in (0, 17, 255):
        assert np.all(get_pixels(api, samples[index]["image_url"]) == index)
    assert get_pixels(api, samples[257]["image_url"]).shape == (64, 64)


@pytest.mark.parametrize("job_name", ["sharded_evaluation", "evaluation"])
def test_evaluation_finishes(api, job_name):
    result = wait_for_result(api, job_name)
    assert [arm["name"] for arm in result["arms"]] == ["real", "synthetic"]
    assert api.get(result["report_url"]).is_success


@pytest.mark.parametrize("job_name", ["scoring", "filtering"])
def test_curation_reuses_the_detector_cache(api, job_name):
    samples = list_samples(api, wait_for_result(api, job_name)["dataset_id"])
    kept_samples = [sample for sample in samples if sample["dropped"] is None]
    assert (len(samples), len(kept_samples)) == (4, {"scoring": 4, "filtering": 3}[job_name])
    assert all({"clarity", "audit", "influence"} <= s["scores"].keys() for s in kept_samples)

    # A cache miss would add or overwrite a file.
    directory = f"models/{get_json(api, '/v1/models/detector')['id']}/.kept/"
    actual, expected = (
        {file.name: hashlib.sha256(file.read_bytes()).digest() for file in root.iterdir()}
        for root in (api.home / directory, zipfile.Path(ARCHIVE, directory))
    )
    assert actual == expected

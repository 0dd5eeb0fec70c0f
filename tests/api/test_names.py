"""Dataset names: derivation, renaming, lookup, and their appearance in jobs and model cards."""

import shutil

import pytest
from fastapi.testclient import TestClient

from sarsynth.api.app import create_app
from sarsynth.core.model_card import ModelCard
from sarsynth.core.settings import Settings
from sarsynth.core.storage.models import list_starters
from sarsynth.workers.model_cards import record_training_dataset
from tests.support.attempts import begin_attempt
from tests.support.factories import zip_directory


@pytest.fixture
def client(request, backend, tmp_path):
    """An API without workers, on each database."""
    url = request.getfixturevalue("new_postgres_database")() if backend == "postgres" else None
    app = create_app(Settings(home=tmp_path / "home", database_url=url))
    yield TestClient(app, base_url="http://127.0.0.1")
    app.state.store.database.engine.dispose()


@pytest.fixture
def upload(client, toy_data):
    def upload_as(name):
        files = {"file": (f"{name}.zip", zip_directory(toy_data))}
        return client.post("/v1/datasets", files=files).json()["id"]

    return upload_as


def finish_filtering(client, store, dataset, kept_count):
    """Submit a filtering, publish its input as its output, and return the job."""
    job = client.post("/v1/filterings", json={"dataset_id": dataset, "steps": ["clarity"]}).json()
    summary = {"candidates": 6, "kept": kept_count, "dropped": {"clarity": 6 - kept_count}}
    begin_attempt(store, job["id"]).succeed(summary, store.datasets.load(job["dataset"]["id"]), {})
    return client.get(f"/v1/jobs/{job['id']}").json()


def test_renamed_dataset_is_found_by_its_new_name_only(client, upload):
    dataset_id = upload("toy")
    assert client.patch("/v1/datasets/toy", json={"name": "港 100%"}).json()["name"] == "港 100%"
    assert client.get("/v1/datasets/toy").status_code == 404
    sample = client.get("/v1/datasets/港 100%25/samples/0").json()
    assert sample["image_url"] == f"/v1/datasets/{dataset_id}/samples/0/image"
    assert client.get("/v1/datasets/a%00").status_code == 404


def test_rename_rejects_unusable_and_duplicate_names(client, upload):
    dataset_id = upload("toy")
    upload("other")
    for name in ("", " a", "a/b", "..", "a\x00", "a" * 201, dataset_id):
        response = client.patch("/v1/datasets/toy", json={"name": name})
        assert response.json()["errors"][0]["field"] == "name"
    assert client.patch("/v1/datasets/toy", json={"name": "other"}).status_code == 409
    assert client.patch("/v1/datasets/toy", json={"name": "toy"}).status_code == 200


def test_upload_takes_a_name_and_rejects_unknown_fields(client, toy_data):
    files = {"file": ("toy.zip", zip_directory(toy_data))}
    assert client.post("/v1/datasets", files=files, data={"name": "own"}).json()["name"] == "own"
    for field, value in (("name", "a/b"), ("band", "0"), ("radiometery", "db")):
        response = client.post("/v1/datasets", files=files, data={field: value})
        assert response.json()["errors"][0]["field"] == field


def test_job_accepts_a_dataset_name_with_spaces(client, upload):
    dataset_id = upload("my ships")
    job = client.post("/v1/slicings", json={"dataset_id": "my ships"}).json()
    assert job["dataset"] == {"id": dataset_id, "name": "my ships"}


def test_ambiguous_name_is_refused_with_the_candidates(client, upload):
    dataset_ids = [upload("toy"), upload("toy")]
    response = client.delete("/v1/datasets/toy")
    assert response.status_code == 409 and all(key in response.text for key in dataset_ids)
    layout = {"boxes": [], "scene": {"dataset_id": "toy", "use": "guide"}}
    (error,) = client.post("/v1/generations", json={"layouts": [layout]}).json()["errors"]
    assert error["field"] == "layouts[0].scene.dataset_id" and dataset_ids[0] in error["message"]


def test_job_stores_ids_and_shows_current_names(client, upload):
    dataset_id = upload("toy")
    training = client.post("/v1/trainings", json={"dataset_id": "toy", "name": "new"}).json()
    assert training["spec"]["dataset_id"] == dataset_id
    request = {"model": "ships", "boxes": [], "scene": {"dataset_id": "toy", "use": "guide"}}
    spec = client.post("/v1/generations", json=request).json()["spec"]
    assert (spec["scene"]["dataset_id"], spec["width"]) == (dataset_id, 96)
    client.patch("/v1/datasets/toy", json={"name": "renamed"})
    jobs = client.get("/v1/jobs").json()["items"]
    assert [job["dataset"] for job in jobs] == [{"id": dataset_id, "name": "renamed"}] * 2
    assert [job["model"] for job in jobs] == [
        {"id": "ships", "name": "ships"},
        {"id": None, "name": "new"},
    ]


def test_outputs_and_edits_are_numbered_after_their_source(client, store, upload):
    upload("toy")
    jobs = [finish_filtering(client, store, name, 6) for name in ("toy", "toy", "toy-filtered-2")]
    names = [job["output_dataset"]["name"] for job in jobs]
    assert names == ["toy-filtered", "toy-filtered-2", "toy-filtered-3"]
    edits = {"tags": [{"sample": 0, "tags": ["sea"]}]}
    assert client.post("/v1/datasets/toy/edits", json=edits).json()["name"] == "toy-edited"
    client.delete("/v1/datasets/toy-filtered")
    output = client.get(f"/v1/jobs/{jobs[0]['id']}").json()["output_dataset"]
    assert output == {"id": jobs[0]["result"]["dataset_id"], "name": None}


def test_job_that_kept_nothing_has_a_shortfall(client, store, upload):
    upload("toy")
    assert finish_filtering(client, store, "toy", 1)["shortfall"] is None
    finish_filtering(client, store, "toy", 0)
    listed_job = client.get("/v1/jobs").json()["items"][0]
    assert listed_job["shortfall"] == "kept 0 of 6 slices: dropped 6 at clarity"


def test_sample_search_matches_literal_text(client, upload):
    upload("toy")
    for text, expected_names in (("3", ["3"]), ("%", []), ("_", []), ("", list("012345"))):
        items = client.get("/v1/datasets/toy/samples", params={"name": text}).json()["items"]
        assert [sample["name"] for sample in items] == expected_names
    assert client.get("/v1/datasets/toy/samples?name=%00").status_code == 422


def test_model_card_names_the_dataset_and_its_box_sizes(client, store, upload, tmp_path):
    dataset_id = upload("toy")
    job_id = client.post("/v1/trainings", json={"dataset_id": "toy", "name": "new"}).json()["id"]
    shutil.copy(list_starters()["ships"].directory / "card.json", tmp_path)
    record_training_dataset(store, store.jobs.get(job_id), tmp_path)
    data = ModelCard.read(tmp_path).data
    assert (data["dataset_id"], data["dataset_name"]) == (dataset_id, "toy")
    boxes = [box for sample in store.datasets.load(dataset_id) for box in sample.boxes]
    lengths = [max(box.w, box.h) for box in boxes if box.label == "ship"]
    assert list(data["box_sizes"]) == ["ship"]
    assert data["box_sizes"]["ship"]["length"]["most"] == pytest.approx(max(lengths), abs=0.05)

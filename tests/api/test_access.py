"""API keys, isolation between owners, and per-owner quotas."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.factories import zip_directory
from tests.support.servers import SARSYNTH, Service, build_environment, start_service

EMPTY_REQUEST = {"boxes": [], "seed": 1}


def run_command(home, *arguments, **settings):
    env = build_environment(home, **settings)
    return subprocess.run([*SARSYNTH, *arguments], env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def api(tmp_path_factory, toy_data):
    quotas = {"max_active_jobs": 3, "max_storage_gb": 0.012}
    with start_service(tmp_path_factory.mktemp("keyed"), "--no-worker", **quotas) as api:
        api.keyless_dataset_id = api.upload(zip_directory(toy_data))
        yield api


@pytest.fixture
def create_client(api):
    clients = []

    def create_keyed_client(owner):
        clients.append(Service(api.base_url.port, api.create_key(owner)))
        return clients[-1]

    yield create_keyed_client
    for client in clients:
        client.close()


def test_api_key_is_required_once_created_and_rejected_once_revoked(api):
    key = run_command(api.home, "keys", "create", "local").stdout.strip()
    response = api.get("/v1/datasets")
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert api.get("/metrics").status_code == 401 and api.get("/readyz").status_code == 200
    assert api.get("/", headers={"Host": "lab.example"}).is_success
    url = str(api.base_url)
    assert api.keyless_dataset_id in run_command(api.home, "datasets", url=url, api_key=key).stdout
    with closing(sqlite3.connect(api.home / "sarsynth.db")) as database:
        assert key[4:] not in "".join(database.iterdump())
    key_id = run_command(api.home, "keys", "list").stdout.splitlines()[-1].split()[0]
    assert run_command(api.home, "keys", "revoke", key_id).returncode == 0
    assert "revoked" in run_command(api.home, "datasets", url=url, api_key=key).stderr
    assert api.get("/v1/datasets").status_code == 401


def test_owner_cannot_access_resources_of_another_owner(create_client, toy_data, toy_model):
    first, second = create_client("first"), create_client("second")
    dataset = first.upload(zip_directory(toy_data))
    model = first.upload(zip_directory(toy_model), "/v1/models", name="mine")
    job = first.submit_job("/v1/generations", **EMPTY_REQUEST).rpartition("/")[2]
    ids = {"dataset_id": dataset, "model_id": model, "job_id": job, "sample_id": 0, "number": 0}
    edit = {"decisions": [{"sample": 0, "keep": False}]}
    for path, methods in first.get("/openapi.json").json()["paths"].items():
        for method in methods if "{" in path else ():
            body = {"name": "renamed"} if method == "patch" else edit
            response = second.request(method, path.format(**ids), json=body)
            assert response.status_code == 404, (method, path)
    for collection in ("jobs", "datasets", "models"):
        assert all(item.get("starter") for item in second.get(f"/v1/{collection}").json()["items"])
    for path, body in [
        ("generations", EMPTY_REQUEST | {"model": model}),
        ("generations", EMPTY_REQUEST | {"scene": {"dataset_id": dataset, "use": "guide"}}),
        ("generations", {"layouts_from": {"dataset_id": dataset}}),
        ("trainings", {"dataset_id": dataset, "name": "n"}),
        *((p, {"dataset_id": dataset}) for p in ("augmentations", "evaluations", "slicings")),
    ]:
        assert "there is no" in second.post(f"/v1/{path}", json=body).json()["detail"]
    assert second.upload(zip_directory(toy_model), "/v1/models", name="mine") != model
    assert first.get(f"/v1/jobs/{job}").json()["status"] == "queued"


def test_job_quota_applies_per_owner(create_client):
    busy_client = create_client("busy")
    jobs = [busy_client.submit_job("/v1/generations", **EMPTY_REQUEST) for _ in range(3)]
    response = busy_client.post("/v1/generations", json=EMPTY_REQUEST)
    assert response.status_code == 429 and "Retry-After" in response.headers
    create_client("idle").submit_job("/v1/generations", **EMPTY_REQUEST)
    busy_client.post(f"{jobs[0]}/cancel")
    busy_client.submit_job("/v1/generations", **EMPTY_REQUEST)
    assert busy_client.post(f"{jobs[0]}/retry").status_code == 429


def test_storage_quota_rejects_uploads_until_a_delete(create_client, toy_model):
    client, model = create_client("hoarder"), zip_directory(toy_model)
    client.upload(model, "/v1/models", name="one")
    response = client.post("/v1/models", files={"file": model}, data={"name": "two"})
    assert response.status_code == 413 and "0.012 GB" in response.json()["detail"]
    client.delete("/v1/models/one")
    client.upload(model, "/v1/models", name="two")


def test_metrics_count_jobs_and_requests(create_client):
    client = create_client("watcher")
    client.submit_job("/v1/generations", **EMPTY_REQUEST)
    lines = dict(line.rsplit(" ", 1) for line in client.get("/metrics").text.splitlines())
    assert float(lines['sarsynth_jobs{queue="interactive",status="queued"}']) >= 1
    assert float(lines['sarsynth_request_seconds_count{route="generate",status="202"}']) >= 1

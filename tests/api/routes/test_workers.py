"""`GET /v1/workers`, and the device of a job."""

from sqlalchemy import update

from sarsynth.core.storage.attempts import Attempt
from sarsynth.core.storage.tables import WorkerRow
from tests.support.attempts import create_job
from tests.support.workers import GPU, register_worker


def test_list_workers_returns_only_live_workers(client):
    store = client.app.state.store
    register_worker(store, "dead")
    with store.database.write() as session:
        session.execute(update(WorkerRow).values(expires_at=1))
    register_worker(store, "live", devices=[GPU])
    (worker,) = client.get("/v1/workers").json()["items"]
    assert (worker["id"], worker["queue"], worker["devices"]) == ("live", "long", [GPU])


def test_job_has_the_device_of_its_claim(client):
    store = client.app.state.store
    job_id = create_job(store)
    assert client.get(f"/v1/jobs/{job_id}").json()["device"] is None
    Attempt.claim(store, job_id, "cuda:0 (Tesla T4)")
    assert client.get(f"/v1/jobs/{job_id}").json()["device"] == "cuda:0 (Tesla T4)"

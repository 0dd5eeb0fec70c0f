"""A full disk is reported as such, and the user can free space. The disk is a small tmpfs."""

import errno
import os
import shutil
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import text, update
from sqlalchemy.exc import OperationalError

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import is_disk_full
from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from sarsynth.core.storage.attempts import Attempt, LeaseLostError
from sarsynth.core.storage.database import is_transient_error
from sarsynth.core.storage.tables import JobRow
from sarsynth.workers.broker import Broker
from sarsynth.workers.readiness import find_unavailable_dependency
from tests.support.attempts import create_job
from tests.support.factories import zip_directory
from tests.support.servers import mount_tmpfs, start_service, wait_until


@pytest.fixture
def disk(tmp_path):
    with mount_tmpfs(tmp_path / "disk", size_mib=96) as directory:
        yield directory


@pytest.fixture
def store(disk):
    store = Store(Settings(home=disk / "home"))
    yield store
    store.database.engine.dispose()


def fill_disk(disk):
    with (disk / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**20))


def fill_disk_after_wal_checkpoint(disk, store):
    """Truncate SQLite's write-ahead log first, since a transaction could reuse its pages."""
    connection = store.database.engine.raw_connection()
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    connection.close()
    fill_disk(disk)


def test_sqlite_disk_full_error_is_not_transient(disk, store):
    fill_disk_after_wal_checkpoint(disk, store)
    with pytest.raises(OperationalError) as raised:
        store.api_keys.create("owner")
    assert is_disk_full(raised.value) and not is_transient_error(raised.value)


@pytest.mark.parametrize(("condition", "is_full"), [("disk_full", True), ("io_error", False)])
def test_postgres_disk_full_error_is_not_transient(
    tmp_path, new_postgres_database, condition, is_full
):
    store = Store(Settings(home=tmp_path, database_url=new_postgres_database()))
    with pytest.raises(OperationalError) as raised, store.database.write() as session:
        session.execute(text(f"DO $$ BEGIN RAISE {condition}; END $$"))
    store.database.engine.dispose()
    assert (is_disk_full(raised.value), is_transient_error(raised.value)) == (is_full, not is_full)


def test_readiness_and_submission_fail_until_space_is_freed(disk, store):
    broker = Broker(store.settings)
    fill_disk(disk)
    assert "is full" in find_unavailable_dependency(store, broker)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        create_job(store)
    (disk / "filler").unlink()
    assert find_unavailable_dependency(store, broker) is None
    assert store.jobs.get(create_job(store)).status == "queued"


def test_jobs_end_and_keys_are_revoked_on_a_full_disk(disk, store):
    job_ids = [create_job(store) for _ in range(4)]
    failing, renewing, canceled, expired = (Attempt.claim(store, job_id) for job_id in job_ids)
    with store.database.write() as session:
        session.execute(update(JobRow).filter_by(id=expired.job.id).values(lease_expires_at=1))
    key, secret = store.api_keys.create("owner")
    for recover in (
        lambda: failing.fail("reason"),
        lambda: store.jobs.cancel(canceled.job.id),
        store.maintenance.requeue_expired_leases,
        lambda: store.api_keys.revoke(key.id),
    ):
        fill_disk_after_wal_checkpoint(disk, store)
        recover()
    fill_disk_after_wal_checkpoint(disk, store)
    with pytest.raises(LeaseLostError):
        renewing.renew()
    statuses = [store.jobs.get(job_id).status for job_id in job_ids]
    assert statuses == ["failed", "failed", "canceled", "queued"]
    assert "disk is full" in store.jobs.get(renewing.job.id).error
    assert store.api_keys.find_owner(secret) is None


def test_large_dataset_is_deleted_on_a_full_disk(disk, store, toy_data):
    sample = load_dataset(toy_data).all_samples[0]
    # About 12 MB of rows, which is more than the reserve of an empty database.
    samples = (replace(sample, name=f"{index}", tags=("x" * 3000,)) for index in range(3000))
    dataset_id = store.datasets.add(Dataset(samples), "large").id
    store.maintenance.collect_garbage()
    fill_disk_after_wal_checkpoint(disk, store)
    store.datasets.delete(dataset_id)
    assert not store.datasets.list_page(None, 1, None)
    assert not list(store.files.get_path("datasets").iterdir())


def test_service_fails_its_job_restarts_and_deletes_on_a_full_disk(disk, toy_data):
    with start_service(disk / "home", lease_seconds=8, checkpoint_seconds=0.5) as api:
        dataset_ids = [api.upload(zip_directory(toy_data)) for _ in range(2)]
        training = {"kind": "detector", "name": "detector", "steps": 10**6}
        job = api.submit_job("/v1/trainings", dataset_id=dataset_ids[0], **training)
        wait_until(lambda: api.get(job).json()["status"] == "running")
        wait_until(
            lambda: fill_disk(disk) or api.get(job).json()["status"] == "failed", timeout_seconds=60
        )
        assert "disk is full" in api.get(job).json()["error"]
        fill_disk(disk)
        assert api.get("/readyz").status_code == 503
        assert api.post(f"{job}/retry").status_code == 507
        assert api.delete(f"/v1/datasets/{dataset_ids[1]}").status_code == 204
    fill_disk(disk)
    assert shutil.disk_usage(disk).free == 0
    with start_service(disk / "home") as api:
        assert api.delete(job).status_code == 204
        (disk / "filler").unlink()
        assert api.get("/readyz").status_code == 200
        assert api.run_job("/v1/filterings", dataset_id=dataset_ids[0], steps=["clarity"])["kept"]

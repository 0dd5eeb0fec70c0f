"""Lease expiry and garbage collection, on each database."""

import os
import time

from sqlalchemy import update

from sarsynth.core.storage.tables import OrphanedFileRow
from tests.support.attempts import begin_attempt, create_job, expire_leases


def test_unexpired_lease_is_not_requeued(store):
    job_id = create_job(store)
    begin_attempt(store, job_id)
    store.maintenance.requeue_expired_leases()
    assert store.jobs.get(job_id).status == "running"


def test_job_fails_after_three_expired_leases_and_releases_do_not_count(store):
    job_id = create_job(store)
    for _ in range(3):
        begin_attempt(store, job_id).release()
        begin_attempt(store, job_id)
        expire_leases(store)
    job = store.jobs.get(job_id)
    assert (job.status, job.attempt) == ("failed", 6)
    assert "its worker died 3 times" in job.error
    assert "stalled" in job.error


def test_checkpoint_resets_the_crash_count(store):
    job_id = create_job(store)
    for _ in range(5):
        begin_attempt(store, job_id).save_checkpoint(lambda directory: (directory / "step").touch())
        expire_leases(store)
    assert store.jobs.get(job_id).status == "queued"
    assert len(list(store.files.get_path(f"jobs/{job_id}").glob("checkpoint-*"))) == 1


def test_collect_garbage_deletes_uncommitted_files_once_they_expire(store, dataset):
    datasets_directory = store.files.get_path("datasets")
    committed = store.datasets.add(dataset, "committed")
    store.datasets.stage_files(store.scope.begin_transaction(), dataset, "uncommitted")
    store.maintenance.collect_garbage()
    assert len(list(datasets_directory.iterdir())) == 2
    with store.database.write() as session:
        session.execute(update(OrphanedFileRow).values(expires_at=1))
    store.maintenance.collect_garbage()
    assert [directory.name for directory in datasets_directory.iterdir()] == [committed.id]


def test_collect_garbage_deletes_scorer_cache_files_older_than_seven_days(store):
    cache_directory = store.settings.home / "scorer-cache"
    store.maintenance.collect_garbage()
    assert not cache_directory.exists()
    (cache_directory / "nested").mkdir(parents=True)
    ages_in_days = {"old": 7.1, "recent": 6.9, "nested/old": 30, "nested/recent": 0, "nested": 30}
    for name, age_in_days in ages_in_days.items():
        (cache_directory / name).touch()
        modified_at = time.time() - age_in_days * 24 * 3600
        os.utime(cache_directory / name, (modified_at, modified_at))
    store.maintenance.collect_garbage()
    remaining_names = {
        str(path.relative_to(cache_directory)) for path in cache_directory.rglob("*")
    }
    assert remaining_names == {"recent", "nested", "nested/recent"}

"""Claims, fencing and shards, on each database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sarsynth.core.storage.attempts import Attempt, LeaseLostError
from tests.support.attempts import KIND_AND_SPEC, begin_attempt, create_job, expire_leases


def test_claim_succeeds_for_one_of_many_concurrent_workers(store):
    job_id = create_job(store)
    with ThreadPoolExecutor(8) as pool:
        attempts = list(pool.map(lambda _: Attempt.claim(store, job_id), range(8)))
    assert sum(attempt is not None for attempt in attempts) == 1


def test_attempt_that_lost_its_lease_changes_nothing(store, dataset):
    job_id = create_job(store)
    stale = begin_attempt(store, job_id)
    stale.save_checkpoint(lambda directory: (directory / "step").write_text("1"))
    expire_leases(store)
    current = Attempt.claim(store, job_id)
    for write in (
        stale.renew,
        lambda: stale.save_checkpoint(lambda directory: (directory / "step").write_text("2")),
        lambda: stale.save_preview(b""),
        lambda: stale.run_cached_stage("late", lambda directory: (directory / "file").touch()),
        lambda: stale.succeed({}, dataset, {}),
        lambda: stale.fail("late"),
        stale.release,
    ):
        with pytest.raises(LeaseLostError):
            write()
    assert (current.fetch_checkpoint() / "step").read_text() == "1"
    assert store.jobs.get(job_id).status == "running"
    assert not store.datasets.list_page(None, 9, None)
    assert not list(store.files.get_path("datasets").iterdir())


def test_only_the_last_shard_requeues_its_parent(store, dataset):
    job_id = create_job(store)
    shard_ids = begin_attempt(store, job_id).wait_for_shards([KIND_AND_SPEC] * 6, "generating")
    expire_leases(store)
    assert store.jobs.get(job_id).status == "running"

    def run_shard(shard_id):
        return begin_attempt(store, shard_id).succeed({}, dataset, {})

    with ThreadPoolExecutor(6) as pool:
        assert list(filter(None, pool.map(run_shard, shard_ids))) == [job_id]
    parent = begin_attempt(store, job_id)
    assert len(parent.get_shard_results()) == 6
    parent.succeed({}, dataset, {})
    assert len(list(store.files.get_path("datasets").iterdir())) == 1


def test_failed_shard_fails_its_parent_and_a_retry_keeps_finished_shards(store, dataset):
    job_id = create_job(store)
    shards = [KIND_AND_SPEC] * 3
    finished_id, failed_id, queued_id = begin_attempt(store, job_id).wait_for_shards(shards, "run")
    begin_attempt(store, finished_id).succeed({}, dataset, {})
    begin_attempt(store, failed_id).fail("disk full")
    job = store.jobs.get(job_id)
    assert (job.status, job.error) == ("failed", "disk full")
    assert Attempt.claim(store, queued_id) is None
    store.jobs.retry(job_id)
    assert begin_attempt(store, job_id).wait_for_shards(shards, "run") == [failed_id, queued_id]

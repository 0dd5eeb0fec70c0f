"""A worker's job context, on each database."""

import threading

import pytest

from sarsynth.workers.context import WorkerJobContext
from tests.support.attempts import begin_attempt, create_job, expire_leases
from tests.support.servers import wait_until


def test_seconds_left_ignores_the_progress_that_a_resumed_job_skips(store, monkeypatch):
    job_id = create_job(store)
    begin_attempt(store, job_id).renew(progress={"done": 0.4})
    expire_leases(store)
    context = WorkerJobContext(begin_attempt(store, job_id), threading.Event())
    with monkeypatch.context() as patch:
        for seconds, progress in ((0, 0.1), (1, 0.5), (11, 0.6)):
            patch.setattr("time.monotonic", lambda seconds=seconds: seconds)
            context.report_progress(progress, "training")
    with context.keep_lease():
        seconds_left = wait_until(lambda: store.jobs.get(job_id).progress.get("seconds_left"))
    assert seconds_left == pytest.approx(40)

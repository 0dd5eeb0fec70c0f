"""The remaining time of an augmentation, with and without a time budget."""

import threading

import pytest

from sarsynth.workers.context import WorkerJobContext
from tests.support.attempts import begin_attempt
from tests.support.servers import wait_until


def test_seconds_left_is_the_rest_of_the_budget_and_never_rises(store):
    job_id = store.jobs.create("augmentation", {"minutes": 10}, "long", []).id
    context = WorkerJobContext(begin_attempt(store, job_id), threading.Event())
    for done in (0.01, 0.25, 0.2):
        context.report_progress(done, "training")
    with context.keep_lease():
        progress = wait_until(lambda: store.jobs.get(job_id).progress)
    assert progress["is_time_limited"] and progress["seconds_left"] == pytest.approx(450)


def test_augmentation_without_a_budget_has_no_estimate(store):
    job_id = store.jobs.create("augmentation", {"minutes": None}, "long", []).id
    context = WorkerJobContext(begin_attempt(store, job_id), threading.Event())
    for done in (0.01, 0.03):
        context.report_progress(done, "pseudo-labelling")
    with context.keep_lease():
        progress = wait_until(lambda: store.jobs.get(job_id).progress)
    assert progress["done"] == 0.03 and progress["seconds_left"] is None

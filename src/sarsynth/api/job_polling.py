"""Polls a job's row, for `Prefer: wait` and for server-sent events."""

import asyncio
import math
import time
from collections.abc import AsyncIterable
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool

from sarsynth.api.job_views import Job, JobSummary, build_job_summaries, load_job
from sarsynth.core.storage import Store
from sarsynth.core.storage.database import TRANSIENT_ERRORS
from sarsynth.core.storage.tables import ACTIVE_STATUSES, JobRow

_MIN_POLL_INTERVAL_SECONDS = 0.025
_MAX_POLL_INTERVAL_SECONDS = 0.5
_POLL_BACKOFF_FRACTION = 0.01  # of the elapsed time, added to the interval


async def iter_job_updates(store: Store, job_id: str) -> AsyncIterable[JobSummary]:
    """Yield the job's current state and each change, until it ends.

    Polling continues through a database outage. Raises NotFoundError if the job does not exist.
    """
    previous = None
    async for row in _poll_job(store, job_id, math.inf):
        with suppress(*TRANSIENT_ERRORS):
            state = (row.status, row.progress, row.previews)
            if state != previous:
                (job,) = await run_in_threadpool(build_job_summaries, store, [row])
                previous = state
                yield job
                if job.status not in ACTIVE_STATUSES:
                    return


async def wait_for_job(store: Store, job_id: str, timeout_seconds: float) -> Job:
    """Return the job once it has ended, or in its current state when the timeout expires."""
    if timeout_seconds:
        async for row in _poll_job(store, job_id, timeout_seconds):
            if row.status not in ACTIVE_STATUSES:
                break
    return await run_in_threadpool(load_job, store, job_id)


async def _poll_job(store: Store, job_id: str, timeout_seconds: float) -> AsyncIterable[JobRow]:
    """Yield the job's row at increasing intervals, until the timeout expires."""
    start_time = time.monotonic()
    while True:
        with suppress(*TRANSIENT_ERRORS):
            yield await run_in_threadpool(store.jobs.get, job_id, include_details=False)
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds >= timeout_seconds:
            return
        interval_seconds = _MIN_POLL_INTERVAL_SECONDS + elapsed_seconds * _POLL_BACKOFF_FRACTION
        await asyncio.sleep(min(interval_seconds, _MAX_POLL_INTERVAL_SECONDS))

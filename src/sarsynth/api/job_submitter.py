"""The behavior that all routes that queue a job share."""

import logging
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from sarsynth.api.deletion import retry_on_missing_file
from sarsynth.api.dependencies import BrokerDep, StoreDep, WaitSeconds
from sarsynth.api.idempotency import IdempotencyDep
from sarsynth.api.job_polling import wait_for_job
from sarsynth.api.job_views import Job
from sarsynth.core.jobs.spec import JobSpec
from sarsynth.core.jobs.submission import retry_job, submit_job
from sarsynth.core.storage import Store
from sarsynth.core.storage.tables import ACTIVE_STATUSES, JobRow

logger = logging.getLogger(__name__)

JOB_ROUTE_OPTIONS: dict[str, Any] = {
    "status_code": 202,
    "response_model": Job,
    "responses": {200: {"model": Job, "description": "The job ended within `Prefer: wait`"}},
}


class _JobResponse(Response):
    """Waits for a job, then sends it: with 200 if it ended within the wait, otherwise with 202.

    The wait starts after the route handler has returned, so a large request has released its
    parsed body and its slot of `large_request_semaphore`.
    """

    def __init__(self, store: Store, job_id: str, wait_seconds: float) -> None:
        super().__init__()
        self._store = store
        self._job_id = job_id
        self._wait_seconds = wait_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        job = await wait_for_job(self._store, self._job_id, self._wait_seconds)
        response = Response(
            await run_in_threadpool(job.model_dump_json),
            status_code=200 if self._wait_seconds and job.status not in ACTIVE_STATUSES else 202,
            headers={"Location": f"/v1/jobs/{job.id}"},
            media_type="application/json",
        )
        await response(scope, receive, send)


class JobSubmitter:
    """A dependency that queues a job, honoring `Idempotency-Key` and `Prefer: wait`."""

    def __init__(
        self,
        store: StoreDep,
        idempotency: IdempotencyDep,
        broker: BrokerDep,
        wait_seconds: WaitSeconds,
    ) -> None:
        self._store = store
        self._idempotency = idempotency
        self._broker = broker
        self._wait_seconds = wait_seconds

    async def submit(self, spec: JobSpec) -> Response:
        """Validate `spec` and queue its job. Raises the errors of `submit_job`."""
        return await self._enqueue_job(submit_job, spec)

    async def retry(self, job_id: str) -> Response:
        """Queue a failed or canceled job again. Raises the errors of `retry_job`."""
        return await self._enqueue_job(retry_job, job_id)

    async def _enqueue_job[Payload: BaseModel | str](
        self, create_row: Callable[[Store, Payload], JobRow], payload: Payload
    ) -> Response:
        def create_and_publish(store: Store) -> str:
            row = retry_on_missing_file(lambda: create_row(store, payload))
            self._broker.send(row.id, row.queue)
            logger.info("job %s: queued for %s", row.id, row.owner)
            return row.id

        job_id = await run_in_threadpool(self._idempotency.execute, payload, create_and_publish)
        return _JobResponse(self._store, job_id, self._wait_seconds)


JobSubmitterDep = Annotated[JobSubmitter, Depends()]

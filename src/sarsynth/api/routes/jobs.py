"""Endpoints that list, follow, cancel, retry and delete jobs."""

from collections.abc import AsyncIterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.sse import EventSourceResponse

from sarsynth.api.deletion import detect_deletion
from sarsynth.api.dependencies import PageCursor, PageLimit, StoreDep, WaitSeconds
from sarsynth.api.downloads import PNG_ROUTE_OPTIONS, StoredFileResponse
from sarsynth.api.job_polling import iter_job_updates, wait_for_job
from sarsynth.api.job_submitter import JOB_ROUTE_OPTIONS, JobSubmitterDep
from sarsynth.api.job_views import Job, JobSummary, build_job_summaries, load_job
from sarsynth.api.schemas import JobStatus, Page, build_page
from sarsynth.core.errors import NotFoundError

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get("", response_model=Page[JobSummary])
def list_jobs(
    store: StoreDep,
    cursor: PageCursor = None,
    limit: PageLimit = 100,
    status: JobStatus | None = None,
) -> Any:
    """List jobs, newest first."""
    rows = store.jobs.list_page(cursor, limit, status)
    return build_page(build_job_summaries(store, rows), limit)


@router.get("/{job_id}")
async def get_job(job_id: str, store: StoreDep, wait_seconds: WaitSeconds) -> Job:
    """Return a job. With `Prefer: wait=N`, first wait up to N seconds for it to end."""
    return await wait_for_job(store, job_id, wait_seconds)


def _get_existing_job_id(job_id: str, store: StoreDep) -> str:
    """As a dependency, this raises the 404 before the event stream has sent its status line."""
    return store.jobs.get(job_id, include_details=False).id


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def follow_job(
    existing_job_id: Annotated[str, Depends(_get_existing_job_id)], store: StoreDep
) -> AsyncIterable[JobSummary]:
    """Stream server-sent events: the current state, then each change until the job ends."""
    with suppress(NotFoundError):  # The job can be deleted during the stream.
        async for job in iter_job_updates(store, existing_job_id):
            yield job


@router.get("/{job_id}/previews/{number}", **PNG_ROUTE_OPTIONS)
def get_preview(job_id: str, number: Annotated[int, Path(ge=0)], store: StoreDep) -> FileResponse:
    """Return a training preview. `number` is an index into the job's `preview_urls`."""
    check_exists = partial(store.jobs.get, job_id, include_details=False)
    with detect_deletion(check_exists):
        path = store.jobs.fetch_preview(job_id, number)
    return StoredFileResponse(path, check_exists, "image/png")


@router.get("/{job_id}/report", response_class=HTMLResponse)
def get_report(job_id: str, store: StoreDep) -> HTMLResponse:
    """Return the report of a succeeded evaluation as a self-contained HTML page."""
    # Importing matplotlib takes about a second, which would delay every start of the API.
    from sarsynth.core.evaluation.report import render_report
    from sarsynth.core.evaluation.results import EvaluationSummary

    row = store.jobs.get(job_id, include_details=False)
    if row.kind != "evaluation" or row.result is None:
        raise NotFoundError(
            f"job {job_id} has kind {row.kind} and status {row.status}; "
            "only an evaluation that has succeeded has a report"
        )
    return HTMLResponse(render_report(EvaluationSummary.model_validate(row.result)))


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, store: StoreDep) -> Job:
    """Stop a queued or running job. Its last checkpoint is kept for a retry."""
    store.jobs.cancel(job_id)
    return load_job(store, job_id)


@router.post("/{job_id}/retry", **JOB_ROUTE_OPTIONS)
async def retry_job(job_id: str, submitter: JobSubmitterDep) -> Response:
    """Queue a failed or canceled job again. It resumes from its last checkpoint."""
    return await submitter.retry(job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, store: StoreDep) -> None:
    """Delete a job and its files. The datasets and models that it created are kept."""
    store.jobs.delete(job_id)

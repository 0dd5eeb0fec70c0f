"""The response bodies of jobs, with their typed results, and their conversion from rows."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic import Field

from sarsynth.api.schemas import JobState, build_image_url
from sarsynth.core.jobs.registry import JobResult, parse_result
from sarsynth.core.storage import Store
from sarsynth.core.storage.names import JobResources
from sarsynth.core.storage.tables import JobRow, Json


class JobSummary(JobState):
    """A job without its spec and its loss history."""

    result: JobResult | None = Field(
        description="The result type of the job's `kind`. Null until the job has succeeded."
    )


class Job(JobSummary):
    """A job, with its spec and its loss history."""

    spec: dict[str, Any] = Field(description="The request, with defaults and ids resolved.")
    losses: list[tuple[float, float]] | None = Field(
        description="Pairs of `progress.done` and the training loss."
    )


def load_job(store: Store, job_id: str) -> Job:
    """Return the job with its details. Raises NotFoundError for an unknown `job_id`."""
    row = store.jobs.get(job_id)
    (resources,) = store.names.find_job_resources([row])
    details = {"spec": row.spec, "losses": row.losses}
    return Job.model_validate(_get_summary_fields(row, resources) | details)


def build_job_summaries(store: Store, rows: Sequence[JobRow]) -> list[JobSummary]:
    """Convert rows, which may have been loaded without their details."""
    return [
        JobSummary.model_validate(_get_summary_fields(row, resources))
        for row, resources in zip(rows, store.names.find_job_resources(rows), strict=True)
    ]


def _get_summary_fields(row: JobRow, resources: JobResources) -> dict[str, Any]:
    preview_count = len(row.previews)
    result = None
    if row.result is not None:
        result = parse_result(row.kind, _add_result_urls(row, row.result))
    return asdict(resources) | {
        "id": row.id,
        "kind": row.kind,
        "status": row.status,
        "queue": row.queue,
        "device": row.device,
        "progress": row.progress,
        "preview_urls": [f"/v1/jobs/{row.id}/previews/{index}" for index in range(preview_count)],
        "result": result,
        "shortfall": _describe_shortfall(row.kind, row.result) if row.result else None,
        "error": row.error,
        "created_at": row.created_at,
        "started_at": row.started_at,
        "ended_at": row.ended_at,
    }


def _describe_shortfall(kind: str, result: Json) -> str | None:
    if kind == "augmentation" and result["shortfall"]:
        return "kept {kept} of {wanted} requested slices: {shortfall}".format_map(result)
    if kind == "filtering" and not result["kept"]:
        counts = ", ".join(f"{count} at {step}" for step, count in result["dropped"].items())
        return f"kept 0 of {result['candidates']} slices: dropped {counts}"
    return None


def _add_result_urls(row: JobRow, result: Json) -> Json:
    """Return a copy of the stored `result` with the URLs of its images, sheets or report."""
    if row.kind == "generation":
        slices = [
            entry | {"image_url": build_image_url(result["dataset_id"], entry["id"])}
            for entry in result["slices"]
        ]
        return result | {"slices": slices}
    if row.kind in ("filtering", "augmentation"):
        sheet_url = f"/v1/datasets/{result['dataset_id']}/sheet"
        sheet_urls = {"kept": sheet_url} if result["kept"] else {}
        if any(count for step, count in result["dropped"].items() if step != "surplus"):
            sheet_urls["dropped"] = f"{sheet_url}?dropped=true"
        return result | {"sheet_urls": sheet_urls}
    if row.kind == "evaluation":
        return result | {"report_url": f"/v1/jobs/{row.id}/report"}
    return result

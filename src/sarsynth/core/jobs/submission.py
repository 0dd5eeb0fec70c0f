"""Validates requests and queues their jobs."""

from functools import cache

from pydantic import ValidationError

from sarsynth.core.errors import ConflictError, InputError
from sarsynth.core.jobs.dataset_references import resolve_dataset_references
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.registry import JOB_KINDS
from sarsynth.core.jobs.spec import JobSpec, serialize_spec
from sarsynth.core.storage import Store
from sarsynth.core.storage.jobs import check_retryable
from sarsynth.core.storage.tables import JobRow


def submit_job(store: Store, spec: JobSpec) -> JobRow:
    """Validate `spec` and queue its job, or resume an unfinished job with the same spec.

    Raises `InputError` for an invalid field, `ConflictError` if the model name is in use or an
    input was deleted during the request, and `TooLargeError` or `QueueFullError` at a quota.
    """
    spec = resolve_dataset_references(spec, cache(store.names.resolve_dataset_id))
    job, input_ids = _validate_spec(store, spec)
    return store.jobs.create(
        spec.job_kind, serialize_spec(job.spec), job.queue, input_ids, job.output_key, job.exclusive
    )


def retry_job(store: Store, job_id: str) -> JobRow:
    """Queue a failed or canceled job again, after repeating the checks of its submission.

    The job keeps its spec, its checkpoint, and its finished stages and shards. Raises
    `NotFoundError` for an unknown `job_id`, `ConflictError` if the job has another status or no
    longer passes a check, and `TooLargeError` or `QueueFullError` at a quota.
    """
    row = store.jobs.get(job_id)
    # A concurrent duplicate of this request may have queued the job.
    store.scope.check_idempotency_key()
    check_retryable(row)
    try:
        spec = JOB_KINDS[row.kind].spec_type.model_validate(row.spec)
        job, input_ids = _validate_spec(store, spec)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"])) or "spec"
        raise ConflictError(f"cannot retry job {job_id}: {field}: {first_error['msg']}") from None
    except InputError as error:
        field = error.field or "spec"
        raise ConflictError(f"cannot retry job {job_id}: {field}: {error}") from None
    # `from_model` is the only reference that a stored spec holds by name, and names are reusable.
    if (parent_name := row.spec.get("from_model")) and set(input_ids) != set(row.input_ids):
        raise ConflictError(
            f"cannot retry job {job_id}: from_model: {parent_name!r} now names another model "
            "than the one that the job started from; submit a new job"
        )
    return store.jobs.retry(job_id, input_ids, job.exclusive)


def _validate_spec(store: Store, spec: JobSpec) -> tuple[ValidatedJob, list[str]]:
    validate = JOB_KINDS[spec.job_kind].validate
    assert validate is not None, "a shard cannot be submitted"
    inputs = InputResolver(store)
    return validate(spec, inputs), sorted(inputs.input_ids)

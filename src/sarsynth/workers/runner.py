"""Runs one attempt of one job: claims it, calls its runner, and records how it ended."""

import logging
import os
import threading

from sarsynth.core.errors import (
    ConflictError,
    InputError,
    ModelError,
    NotFoundError,
    is_disk_full,
)
from sarsynth.core.jobs.registry import run_job
from sarsynth.core.jobs.spec import serialize_spec
from sarsynth.core.storage import Store
from sarsynth.core.storage.attempts import DISK_FULL_MESSAGE, Attempt, LeaseLostError
from sarsynth.core.storage.database import is_transient_error
from sarsynth.core.training.device import is_out_of_memory
from sarsynth.workers.broker import Broker
from sarsynth.workers.context import NeedsShardsError, ShuttingDownError, WorkerJobContext
from sarsynth.workers.logging_config import tag_logs_with_job
from sarsynth.workers.model_cards import record_training_dataset

logger = logging.getLogger(__name__)


def process_job(
    store: Store, broker: Broker, job_id: str, shutting_down: threading.Event, device: str
) -> None:
    """Run job `job_id` if it is queued, then send the jobs that it queued to the broker.

    The job records `device`. Raises nothing: a job's error is stored in its row, and any other
    error is logged. Exits the process after an out-of-memory error.
    """
    with tag_logs_with_job(job_id):
        try:
            if attempt := Attempt.claim(store, job_id, device):
                for queued_id in _run_attempt(attempt, WorkerJobContext(attempt, shutting_down)):
                    broker.send(queued_id, attempt.job.queue)
        except LeaseLostError:
            logger.info("canceled, or taken over by another worker")
        except Exception as error:
            logger.warning(
                "interrupted; the sweeper requeues it when its lease expires: %s",
                error,
                exc_info=not is_transient_error(error),
            )


def _run_attempt(attempt: Attempt, context: WorkerJobContext) -> list[str]:
    """Return the ids of the jobs that the attempt queued: its shards, its parent or itself."""
    job = attempt.job
    parent_suffix = f" of job {job.parent_id}" if job.parent_id else ""
    logger.info("%s%s, attempt %d", job.kind, parent_suffix, job.attempt)
    try:
        with context.keep_lease():
            attempt.begin()
            output = run_job(job.kind, job.spec, context)
            context.record_losses()
            for _, model_directory in output.models.values():
                record_training_dataset(attempt.store, job, model_directory)
            parent_id = attempt.succeed(output.serialize_summary(), output.dataset, output.models)
        logger.info("succeeded")
        return [parent_id] if parent_id else []
    except NeedsShardsError as request:
        shards = [(spec.job_kind, serialize_spec(spec)) for spec in request.specs]
        return attempt.wait_for_shards(shards, request.stage)
    except ShuttingDownError:
        attempt.release()
        return [job.id]
    except Exception as error:
        if isinstance(error, LeaseLostError) or is_transient_error(error):
            raise
        _fail_attempt(attempt, error)
        return []
    finally:
        attempt.clean_up()


def _fail_attempt(attempt: Attempt, error: Exception) -> None:
    message = _describe_expected_error(error)
    logger.warning("failed: %s", message or error, exc_info=message is None)
    attempt.clean_up()  # On a full disk, this frees space for the database.
    try:
        attempt.fail(message or f"{type(error).__name__}: {error}")
    finally:
        if is_out_of_memory(error):
            # Once oneDNN has failed to compile a kernel, it compiles no other in this process.
            os._exit(0)


def _describe_expected_error(error: Exception) -> str | None:
    """Return the message for the user, or None if `error` indicates a bug."""
    if isinstance(error, InputError) and error.field:
        return f"{error.field}: {error}"
    if isinstance(error, InputError | ModelError | NotFoundError | ConflictError):
        return str(error)
    if is_out_of_memory(error):
        return "the worker ran out of memory; use smaller slices, or retry on a larger machine"
    if is_disk_full(error):
        return DISK_FULL_MESSAGE
    return None

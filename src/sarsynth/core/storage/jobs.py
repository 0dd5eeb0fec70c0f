"""Creating, reading, canceling, retrying and deleting jobs. A worker's writes are in `attempts`.

To avoid deadlocks, every transaction takes its locks in this order: owner, parent job, shard.
"""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.orm import Session, undefer

from sarsynth.core.errors import ConflictError, NotFoundError
from sarsynth.core.storage.database import Database
from sarsynth.core.storage.datasets import DatasetRepository
from sarsynth.core.storage.models import ModelRepository, list_starters
from sarsynth.core.storage.owner_scope import OwnerScope
from sarsynth.core.storage.tables import (
    ACTIVE_STATUSES,
    DatasetRow,
    JobRow,
    Json,
    ModelRow,
    generate_id,
    get_utc_now,
)


class JobRepository:
    """One owner's jobs.

    A method that takes `job_id` raises `NotFoundError` if the owner has no such job. One that
    changes the job raises `ConflictError` if it is a shard.
    """

    def __init__(
        self, scope: OwnerScope, datasets: DatasetRepository, models: ModelRepository
    ) -> None:
        self._scope = scope
        self._database = scope.database
        self._datasets = datasets
        self._models = models

    def create(
        self,
        kind: str,
        spec: Json,
        queue: str,
        input_ids: Sequence[str],
        output_key: str | None = None,
        exclusive: bool = False,
    ) -> JobRow:
        """Queue a job that reads the datasets and models in `input_ids`.

        If `spec["resume"]` is true, an unfinished job with the same `output_key`, `spec` and
        `input_ids` is resumed instead. With `exclusive`, `output_key` is a model name that the
        job reserves. The caller sends the job's id to the broker.

        Raises `ConflictError` if that name is in use or an input no longer exists,
        `TooLargeError` or `QueueFullError` at a quota, `DuplicateRequestError` for a repeated
        idempotency key, and `OSError` on a full disk.
        """
        self._scope.check_storage_quota(1)
        with self._database.write() as session:
            self._scope.lock_and_check_idempotency(session)
            job = self._find_resumable_job(session, spec, input_ids, output_key)
            if job is None:
                job = JobRow(
                    id=generate_id(),
                    owner=self._scope.owner,
                    kind=kind,
                    queue=queue,
                    spec=spec,
                    output_key=output_key,
                )
                self._enqueue_job(session, job, input_ids, exclusive)
            elif job.status not in ACTIVE_STATUSES:
                self._enqueue_job(session, job, input_ids, exclusive)
            self._scope.record_idempotency_key(session, job.id)
        return job

    def get(self, job_id: str, include_details: bool = True) -> JobRow:
        """Return the job. Its `spec` and `losses` are loaded only with `include_details`."""
        options = [undefer(JobRow.spec), undefer(JobRow.losses)] if include_details else []
        with self._database.read() as session:
            return self._scope.get_row(session, JobRow, "job", job_id, options=options)

    def list_page(self, cursor: str | None, limit: int, status: str | None) -> Sequence[JobRow]:
        """Return up to `limit` jobs older than the id `cursor`, newest first, without shards."""
        query = self._scope.select_newest_first(JobRow, cursor, limit).filter_by(shard_index=None)
        if status:
            query = query.filter_by(status=status)
        with self._database.read() as session:
            return session.scalars(query).all()

    def fetch_preview(self, job_id: str, index: int) -> Path:
        """Return the local path of preview `index`. Raises `NotFoundError` if out of range."""
        previews = self.get(job_id, include_details=False).previews
        if index >= len(previews):
            raise NotFoundError(f"the job has no preview {index}")
        return self._scope.files.fetch_all(f"jobs/{job_id}/{previews[index]}")

    def cancel(self, job_id: str) -> None:
        """Cancel the job and its shards; idempotent. Later writes of their workers are refused.

        Raises `ConflictError` if the job has succeeded or failed.
        """
        with self._database.write_with_reserve() as session:
            job = self._lock_job(session, job_id)
            if job.status not in (*ACTIVE_STATUSES, "canceled"):
                raise ConflictError(f"the job has already {job.status}")
            finish_job_and_shards(session, job.id, "canceled")

    def retry(
        self, job_id: str, input_ids: Sequence[str] | None = None, exclusive: bool = False
    ) -> JobRow:
        """Requeue a failed or canceled job, with its checkpoint and finished stages and shards.

        The arguments and errors are those of `create`; by default the job keeps its inputs. The
        caller validates the spec again.
        """
        self._scope.check_storage_quota(1)
        with self._database.write() as session:
            self._scope.lock_and_check_idempotency(session)
            job = self._lock_job(session, job_id)
            check_retryable(job)
            if input_ids is None:
                input_ids = job.input_ids
            self._enqueue_job(session, job, input_ids, exclusive)
            self._scope.record_idempotency_key(session, job.id)
        return job

    def delete(self, job_id: str) -> None:
        """Delete the job with its files and shards, but not its output dataset or models.

        Raises `ConflictError` if the job is queued or running.
        """
        with self._scope.begin_transaction() as transaction, transaction.commit() as session:
            self._scope.lock(session)
            job = self._lock_job(session, job_id)
            if job.status in ACTIVE_STATUSES:
                raise ConflictError(f"the job is {job.status}; cancel it first")
            for deleted_id in session.scalars(select(JobRow.id).where(_is_job_or_shard(job_id))):
                transaction.delete_files(f"jobs/{deleted_id}")
            self._datasets.drop_shard_datasets(job_id, session, transaction)
            session.delete(job)

    def _enqueue_job(
        self, session: Session, job: JobRow, input_ids: Sequence[str], exclusive: bool
    ) -> None:
        """The caller holds the owner's lock, which excludes deletions and new models."""
        self._database.check_free_space()
        self._check_inputs_exist(session, input_ids)
        if exclusive and job.output_key:
            self._models.check_name_available(session, job.output_key)
        self._scope.check_job_quota(session)
        job.status = "queued"
        job.error = None
        job.ended_at = None
        job.crash_count = 0
        job.input_ids = list(input_ids)
        session.add(job)

    def _check_inputs_exist(self, session: Session, input_ids: Sequence[str]) -> None:
        missing_ids = set(input_ids) - list_starters().keys()
        for table in (DatasetRow, ModelRow):
            missing_ids -= set(session.scalars(select(table.id).where(table.id.in_(missing_ids))))
        if missing_ids:
            raise ConflictError(
                f"the job reads the dataset or model {min(missing_ids)!r}, which was deleted "
                "during this request; upload it again, and submit the job with the new id"
            )

    def _find_resumable_job(
        self, session: Session, spec: Json, input_ids: Sequence[str], output_key: str | None
    ) -> JobRow | None:
        """Return the newest matching active job, or else the newest failed or canceled one."""
        if not output_key:
            return None
        query = (
            select(JobRow)
            .filter_by(owner=self._scope.owner, output_key=output_key)
            .where(JobRow.status != "succeeded")
            .order_by(JobRow.status.in_(ACTIVE_STATUSES).desc(), JobRow.id.desc())
            .options(undefer(JobRow.spec))
        )
        for job in session.scalars(query).all():
            # Only the new spec's `resume` flag matters.
            if job.spec | {"resume": True} == spec and set(job.input_ids) == set(input_ids):
                return job
        return None

    def _lock_job(self, session: Session, job_id: str) -> JobRow:
        job = self._scope.get_row(session, JobRow, "job", job_id, with_for_update=True)
        _check_not_shard(job)
        return job


def check_retryable(job: JobRow) -> None:
    """Raise `ConflictError` if `job` is a shard, or is neither failed nor canceled."""
    _check_not_shard(job)
    if job.status not in ("failed", "canceled"):
        raise ConflictError(f"only a failed or canceled job can be retried: {job.status}")


def find_queued_job(database: Database, root_id: str) -> str | None:
    """Return the id of the oldest queued job among job `root_id` and its shards, if any."""
    query = select(JobRow.id).where(_is_job_or_shard(root_id), JobRow.status == "queued")
    with database.read() as session:
        return session.scalar(query.order_by(JobRow.id).limit(1))


def is_job_active(database: Database, job_id: str) -> bool:
    """Return whether the job exists, and is queued or running. It may have any owner."""
    with database.read() as session:
        return session.scalar(select(JobRow.status).filter_by(id=job_id)) in ACTIVE_STATUSES


def lock_parent_job(session: Session, root_id: str) -> None:
    """Lock job `root_id`. Call it before changing both that job and any of its shards."""
    session.execute(select(JobRow.id).filter_by(id=root_id).with_for_update())


def finish_job_and_shards(
    session: Session, root_id: str, status: str, error: str | None = None
) -> None:
    """Set `status` and `error` on job `root_id` and its shards, where they are still active."""
    session.execute(
        update(JobRow)
        .where(_is_job_or_shard(root_id), JobRow.status.in_(ACTIVE_STATUSES))
        .values(status=status, error=error, ended_at=get_utc_now(), lease_expires_at=None)
    )


def _is_job_or_shard(root_id: str) -> ColumnElement[bool]:
    return or_(JobRow.id == root_id, JobRow.parent_id == root_id)


def _check_not_shard(job: JobRow) -> None:
    if job.parent_id is not None:
        raise ConflictError(f"job {job.id} is a shard of job {job.parent_id}; use that job's id")

"""A worker's writes to the job that it runs.

Claiming a job increments its `attempt` column, which serves as a fencing token: every later write
is conditional on that number and on the status `running`. So a worker whose job was canceled, or
whose lease expired, changes nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any

from sqlalchemy import delete, func, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session, undefer

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.errors import is_disk_full
from sarsynth.core.storage import Store
from sarsynth.core.storage.file_storage import FileEntries, list_file_entries, remove_path
from sarsynth.core.storage.jobs import finish_job_and_shards, lock_parent_job
from sarsynth.core.storage.tables import JobRow, Json, generate_id, get_utc_now
from sarsynth.core.storage.transaction import StorageTransaction

DISK_FULL_MESSAGE = "the disk is full; delete datasets, models or jobs to free space, then retry"


class LeaseLostError(Exception):
    """The job was canceled, or requeued for another worker."""


class Attempt:
    """One worker's run of one job. Create it with `claim`.

    Every method that writes to the database raises `LeaseLostError` if the attempt is no longer
    the job's current one.
    """

    def __init__(self, store: Store, job: JobRow) -> None:
        self.store = store.for_owner(job.owner)
        self.job = job
        self.succeeded = False
        self._database = store.database
        self._storage_key = f"jobs/{job.id}"
        self._job_directory = store.files.get_path(self._storage_key)
        self.work_directory = self._job_directory / f"attempt-{job.attempt}"

    @classmethod
    def claim(cls, store: Store, job_id: str, device: str | None = None) -> Attempt | None:
        """Take the job's lease and record `device`. Return None if the job is not queued."""
        statement = (
            update(JobRow)
            .where(JobRow.id == job_id, JobRow.status == "queued")
            .values(
                status="running",
                attempt=JobRow.attempt + 1,
                device=device,
                lease_expires_at=store.database.now + store.settings.lease_seconds,
                started_at=func.coalesce(JobRow.started_at, get_utc_now()),
            )
            .returning(JobRow)
            .options(undefer("*"))
        )
        with store.database.write() as session:
            job = session.scalar(statement)
        return cls(store, job) if job else None

    def begin(self) -> None:
        """Create `work_directory`, and delete those of earlier attempts."""
        for attempt_number in range(self.job.attempt):
            remove_path(self._job_directory / f"attempt-{attempt_number}")
        self.work_directory.mkdir(parents=True)

    def clean_up(self) -> None:
        """Delete `work_directory`, and the job's directory if that leaves it empty."""
        remove_path(self.work_directory)
        with suppress(OSError):
            self._job_directory.rmdir()

    def renew(self, **values: Any) -> None:
        """Extend the lease and set the `JobRow` attributes in `values`.

        On a full disk, fails the job and raises `LeaseLostError`.
        """
        expires_at = self._database.now + self.store.settings.lease_seconds
        try:
            with self._database.write() as session:
                self._update_job(session, lease_expires_at=expires_at, **values)
        except OperationalError as error:
            if not is_disk_full(error):
                raise
            # Otherwise the lease would expire, and the sweeper would count a crash.
            self.fail(DISK_FULL_MESSAGE)
            raise LeaseLostError from error

    def fetch_checkpoint(self) -> Path | None:
        """Return the local directory of the job's latest checkpoint, if it has one."""
        return self._fetch_artifact(self.job.checkpoint) if self.job.checkpoint else None

    def save_checkpoint(self, write: Callable[[Path], None]) -> None:
        """Call `write` on an empty directory, which atomically replaces the latest checkpoint."""
        name = f"checkpoint-{generate_id()}"
        files = self._write_artifact(name, write)
        # Crashes with stored progress between them are not consecutive, so the count restarts.
        values = {"checkpoint": name, "crash_count": 0}
        self._commit_artifact(name, files, values, replaced_name=self.job.checkpoint)

    def run_cached_stage(self, stage: str, write: Callable[[Path], object]) -> Path:
        """Return the local directory of `stage`, which is stored until the job succeeds.

        Calls `write` on an empty directory first, unless an attempt has completed the stage.
        """
        stages = self.job.stages or {}
        if stage not in stages:
            name = f"stage-{generate_id()}"
            files = self._write_artifact(name, write)
            # Read again, because `write` may have completed nested stages.
            stages = (self.job.stages or {}) | {stage: name}
            self._commit_artifact(name, files, {"stages": stages, "crash_count": 0})
        return self._fetch_artifact(stages[stage])

    def fetch_parent_stage(self, stage: str) -> Path:
        """Return the local directory of a completed stage of this shard's parent job."""
        with self._database.read() as session:
            stages = session.scalar(select(JobRow.stages).filter_by(id=self.job.parent_id)) or {}
        return self.store.files.fetch_all(f"jobs/{self.job.parent_id}/{stages[stage]}")

    def save_preview(self, png: bytes) -> None:
        """Append an image to the job's previews."""
        name = f"preview-{generate_id()}.png"
        path = self.work_directory / name
        path.write_bytes(png)
        self._commit_artifact(name, [("", path)], {"previews": [*self.job.previews, name]})

    def get_shard_results(self) -> list[Json] | None:
        """Return the shards' results in order, or None unless there are shards and all have one."""
        query = select(JobRow.result).filter_by(parent_id=self.job.id).order_by(JobRow.shard_index)
        with self._database.read() as session:
            rows = session.scalars(query).all()
        results = [result for result in rows if result]
        return results if rows and len(results) == len(rows) else None

    def wait_for_shards(self, shards: Sequence[tuple[str, Json]], stage: str) -> list[str]:
        """Queue `shards`, given as (kind, spec) pairs, and return the ids to send to the broker.

        The job stays `running` in `stage`, without a lease, until its last shard requeues it. If
        an earlier attempt has created the shards, only those that have not succeeded are queued.
        """
        is_own_shard = JobRow.parent_id == self.job.id
        with self._database.write() as session:
            self._update_job(session, lease_expires_at=None, progress={"stage": stage})
            if session.scalar(select(func.count()).where(is_own_shard)) == 0:
                session.add_all(
                    JobRow(
                        id=generate_id(),
                        owner=self.job.owner,
                        kind=kind,
                        queue=self.job.queue,
                        spec=spec,
                        parent_id=self.job.id,
                        shard_index=shard_index,
                    )
                    for shard_index, (kind, spec) in enumerate(shards)
                )
            queue_unfinished = (
                update(JobRow)
                .where(is_own_shard, JobRow.status != "succeeded")
                .values(status="queued", error=None, ended_at=None, crash_count=0)
                .returning(JobRow.id)
            )
            return sorted(session.scalars(queue_unfinished))

    def release(self) -> None:
        """Requeue the job without counting a crash, for a worker that is shutting down."""
        with self._database.write() as session:
            self._update_job(session, status="queued", lease_expires_at=None)

    def fail(self, error: str) -> None:
        """Fail the job with the message `error`. A shard also fails its parent and siblings."""
        root_id = self.job.parent_id or self.job.id
        with self._database.write_with_reserve() as session:
            lock_parent_job(session, root_id)
            self._update_job(session, lease_expires_at=None)
            finish_job_and_shards(session, root_id, "failed", error)

    def succeed(
        self, summary: Json, dataset: Dataset | None, models: dict[str, tuple[str, Path]]
    ) -> str | None:
        """Atomically publish the job's outputs, and delete its checkpoint, stages and shards.

        The result is `summary` plus the outputs' ids. `models` maps a field of the result to a
        model's name and directory. Returns the parent's id if this shard was its last one. Raises
        `ConflictError` if a model name is in use.
        """
        store = self.store
        job = self.job
        result = dict(summary)
        with store.scope.begin_transaction() as transaction:
            staged_dataset = None
            if dataset is not None:
                staged_dataset = store.datasets.stage_files(
                    transaction, dataset, f"{job.kind} {job.id}", shard_of=job.parent_id
                )
            model_rows = {
                field: store.models.stage_files(transaction, directory, name)
                for field, (name, directory) in models.items()
            }
            with transaction.commit() as session:
                store.scope.lock(session)
                lock_parent_job(session, job.parent_id or job.id)
                self._update_job(session, lease_expires_at=None)
                if staged_dataset is not None:
                    if job.parent_id is None:
                        staged_dataset.row.name = store.names.derive_output_name(session, job)
                    result["dataset_id"] = store.datasets.publish(session, staged_dataset)
                for field, model_row in model_rows.items():
                    result[field] = store.models.publish(session, model_row)
                self._update_job(
                    session,
                    status="succeeded",
                    result=result,
                    progress={"done": 1.0},
                    ended_at=get_utc_now(),
                    checkpoint=None,
                    stages=None,
                )
                self._delete_intermediate_data(session, transaction)
                is_parent_queued = job.parent_id and _record_finished_shard(session, job.parent_id)
            self.succeeded = True
        return job.parent_id if is_parent_queued else None

    def _delete_intermediate_data(self, session: Session, transaction: StorageTransaction) -> None:
        for name in (self.job.checkpoint, *(self.job.stages or {}).values()):
            if name:
                transaction.delete_files(f"{self._storage_key}/{name}")
        delete_shards = delete(JobRow).filter_by(parent_id=self.job.id).returning(JobRow.id)
        if session.scalars(delete_shards).all():
            self.store.datasets.drop_shard_datasets(self.job.id, session, transaction)

    def _write_artifact(self, name: str, write: Callable[[Path], object]) -> FileEntries:
        directory = self.work_directory / name
        directory.mkdir()
        write(directory)
        return list_file_entries(directory)

    def _commit_artifact(
        self,
        name: str,
        files: FileEntries,
        values: dict[str, Any],
        replaced_name: str | None = None,
    ) -> None:
        """Store a checkpoint, stage or preview, and set the `JobRow` attributes in `values`."""
        with self.store.scope.begin_transaction() as transaction:
            transaction.add_files(f"{self._storage_key}/{name}", files)
            if replaced_name:
                transaction.delete_files(f"{self._storage_key}/{replaced_name}")
            with transaction.commit() as session:
                self._update_job(session, **values)
        remove_path(self.work_directory / name)
        # `self.job` is detached from any session, so the UPDATE did not refresh it.
        for attribute, value in values.items():
            setattr(self.job, attribute, value)

    def _fetch_artifact(self, name: str) -> Path:
        return self.store.files.fetch_all(f"{self._storage_key}/{name}")

    def _update_job(self, session: Session, **values: Any) -> None:
        """The fenced write: raises `LeaseLostError` unless this attempt is current and running."""
        statement = (
            update(JobRow)
            .filter_by(id=self.job.id, attempt=self.job.attempt, status="running")
            .values(**values)
            .returning(JobRow.id)
        )
        if session.scalar(statement) is None:
            raise LeaseLostError


def _record_finished_shard(session: Session, parent_id: str) -> bool:
    """Update the parent's progress. If all its shards have finished, queue it and return True."""
    query = select(func.count(), func.count(JobRow.result)).where(JobRow.parent_id == parent_id)
    shard_count, finished_count = session.execute(query).one()
    parent = session.get_one(JobRow, parent_id)
    assert parent.started_at is not None
    # SQLite returns naive datetimes.
    started_at = parent.started_at.replace(tzinfo=parent.started_at.tzinfo or UTC)
    elapsed_seconds = (get_utc_now() - started_at).total_seconds()
    parent.progress = {
        "done": finished_count / shard_count,
        "stage": parent.progress["stage"],
        "seconds_left": elapsed_seconds * (shard_count - finished_count) / finished_count,
    }
    if finished_count < shard_count:
        return False
    parent.status = "queued"
    return True

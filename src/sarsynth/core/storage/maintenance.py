"""Operations across all owners, for the sweeper and the metrics endpoint."""

from itertools import batched
from pathlib import Path

from sqlalchemy import and_, delete, func, select, update

from sarsynth.core.storage.database import Database
from sarsynth.core.storage.file_storage import FileStorage, delete_stale_paths, remove_path
from sarsynth.core.storage.jobs import finish_job_and_shards, lock_parent_job
from sarsynth.core.storage.tables import (
    DatasetRow,
    IdempotencyKeyRow,
    JobRow,
    ModelRow,
    OrphanedFileRow,
    OwnedRow,
    OwnerRow,
    WorkerRow,
)
from sarsynth.core.storage.transaction import delete_expired_files

_MAX_CONSECUTIVE_CRASHES = 3
_ROW_BATCH_SIZE = 1000
_MAX_SCORER_CACHE_AGE_SECONDS = 7 * 24 * 3600


class Maintenance:
    """Crash recovery, garbage collection and statistics. Concurrent processes may call them."""

    def __init__(
        self, database: Database, files: FileStorage, scorer_cache_directory: Path
    ) -> None:
        self._database = database
        self._files = files
        self._scorer_cache_directory = scorer_cache_directory

    def requeue_expired_leases(self) -> None:
        """Requeue each running job whose lease has expired, or fail it at its third crash."""
        is_expired = and_(JobRow.status == "running", JobRow.lease_expires_at < self._database.now)
        with self._database.read() as session:
            rows = session.execute(select(JobRow.id, JobRow.parent_id).where(is_expired)).all()
        for job_id, parent_id in rows:
            root_id = parent_id or job_id
            with self._database.write_with_reserve() as session:
                lock_parent_job(session, root_id)
                crash_count = session.scalar(
                    update(JobRow)
                    .where(JobRow.id == job_id, is_expired)
                    .values(
                        status="queued", lease_expires_at=None, crash_count=JobRow.crash_count + 1
                    )
                    .returning(JobRow.crash_count)
                )
                if crash_count is not None and crash_count >= _MAX_CONSECUTIVE_CRASHES:
                    finish_job_and_shards(
                        session, root_id, "failed", _describe_crashes(crash_count)
                    )

    def list_queued_jobs(self, queue: str) -> dict[str, str]:
        """Return the kinds, by id, of the oldest 1,000 queued jobs of `queue`, including shards."""
        query = select(JobRow.id, JobRow.kind).filter_by(status="queued", queue=queue)
        with self._database.read() as session:
            rows = session.execute(query.order_by(JobRow.id).limit(_ROW_BATCH_SIZE))
            return {row.id: row.kind for row in rows}

    def get_queued_job(self, job_id: str) -> JobRow | None:
        """Return the job, without its deferred columns, or None if it is not queued."""
        with self._database.read() as session:
            return session.scalar(select(JobRow).filter_by(id=job_id, status="queued"))

    def collect_garbage(self) -> None:
        """Delete stale and orphaned files, expired idempotency keys and dead workers' rows.

        A file in the scorer cache is stale 7 days after its last modification.
        """
        # The steps that free space come first, because the last one fails on a full disk.
        self._files.delete_stale_scratch_directories()
        scorer_files = (path for path in self._scorer_cache_directory.rglob("*") if path.is_file())
        delete_stale_paths(scorer_files, _MAX_SCORER_CACHE_AGE_SECONDS)
        delete_expired_files(self._database, self._files)
        for table in (DatasetRow, ModelRow, JobRow):
            self._evict_deleted_resources(table)
        self._database.refill_reserve()
        with self._database.write() as session:
            now = self._database.now
            session.execute(delete(IdempotencyKeyRow).where(IdempotencyKeyRow.expires_at < now))
            session.execute(delete(WorkerRow).where(WorkerRow.expires_at < now))

    def count_jobs(self) -> dict[tuple[str, str], int]:
        """Return the number of jobs, including shards, for each (status, queue)."""
        query = select(JobRow.status, JobRow.queue, func.count()).group_by("status", "queue")
        with self._database.read() as session:
            return {(status, queue): count for status, queue, count in session.execute(query)}

    def get_stored_bytes(self) -> int:
        """Return the total size of all owners' datasets and models."""
        with self._database.read() as session:
            return int(session.scalar(select(func.sum(OwnerRow.stored_bytes))) or 0)

    def _evict_deleted_resources(self, table: type[OwnedRow]) -> None:
        """Delete this machine's cached copies of the resources that have no row in `table`."""
        cached_paths = self._files.list_cached(table.__tablename__)
        for batch in batched(cached_paths, _ROW_BATCH_SIZE, strict=False):
            paths_by_id = {path.name: path for path in batch}
            with self._database.read() as session:
                # Publishing moves a resource from the first query's result to the second's, so in
                # this order one that is published meanwhile is in at least one of them.
                pending_keys = session.scalars(select(OrphanedFileRow.storage_key)).all()
                live_ids = set(session.scalars(select(table.id).where(table.id.in_(paths_by_id))))
            live_ids.update(storage_key.split("/")[1] for storage_key in pending_keys)
            for deleted_id in paths_by_id.keys() - live_ids:
                remove_path(paths_by_id[deleted_id])


def _describe_crashes(crash_count: int) -> str:
    return (
        f"its worker died {crash_count} times in a row: it crashed, stalled, or lost its "
        "connection to the database or the storage; check the worker's log, memory and disk space, "
        "and for a stall SARSYNTH_IDLE_TIMEOUT_SECONDS and SARSYNTH_PROGRESS_TIMEOUT_SECONDS"
    )

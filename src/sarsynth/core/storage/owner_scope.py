"""Access control, quotas and idempotency keys for one owner, shared by the repositories."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select, update
from sqlalchemy.orm import Session

from sarsynth.core.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    QueueFullError,
    TooLargeError,
)
from sarsynth.core.fields import NAME_PATTERN
from sarsynth.core.settings import Settings
from sarsynth.core.storage.database import Database
from sarsynth.core.storage.file_storage import FileStorage
from sarsynth.core.storage.tables import (
    ACTIVE_STATUSES,
    IdempotencyKeyRow,
    JobRow,
    OwnedRow,
    OwnerRow,
)
from sarsynth.core.storage.transaction import StorageTransaction

_IDEMPOTENCY_KEY_TTL_SECONDS = 24 * 3600
_BYTES_PER_GB = 1e9


class IdempotencyKey(NamedTuple):
    """A request's `Idempotency-Key` header, and a digest of the request's content."""

    key: str
    digest: str


class DuplicateRequestError(Exception):
    """An earlier request with the same idempotency key has created `resource_id`."""

    def __init__(self, resource_id: str) -> None:
        self.resource_id = resource_id


@dataclass(frozen=True)
class OwnerScope:
    """The owner on whose behalf the repositories act, and the current request's idempotency key."""

    settings: Settings
    database: Database
    files: FileStorage
    owner: str
    idempotency_key: IdempotencyKey | None = None

    def begin_transaction(self) -> StorageTransaction:
        """Return a transaction over files and rows, to use as a context manager."""
        return StorageTransaction(self.database, self.files)

    def get_row[Row: OwnedRow](
        self, session: Session, table: type[Row], resource_type: str, row_id: str, **options: Any
    ) -> Row:
        """Return the owner's row `row_id` of `table`. `options` are those of `Session.get`.

        Raises `NotFoundError`, naming `resource_type`, if it is missing or has another owner.
        """
        # Postgres rejects some strings, such as one with NUL, so an invalid id is not queried.
        row = session.get(table, row_id, **options) if re.fullmatch(NAME_PATTERN, row_id) else None
        if row is None or row.owner != self.owner:
            raise NotFoundError(f"there is no {resource_type} {row_id!r}")
        return row

    def select_newest_first[Row: OwnedRow](
        self, table: type[Row], cursor: str | None, limit: int
    ) -> Select[Row]:
        """Build the query for up to `limit` of the owner's rows older than the id `cursor`."""
        query = select(table).filter_by(owner=self.owner).order_by(table.id.desc()).limit(limit)
        return query.where(table.id < cursor) if cursor else query

    def lock(self, session: Session) -> None:
        """Lock the owner's row until commit. To avoid deadlocks, call it before locking a job."""
        session.get(OwnerRow, self.owner, with_for_update=True)

    def add_stored_bytes(self, session: Session, byte_count: int) -> None:
        """Add `byte_count`, which is negative for a deletion, to the owner's storage usage."""
        statement = update(OwnerRow).filter_by(name=self.owner)
        session.execute(statement.values(stored_bytes=OwnerRow.stored_bytes + byte_count))

    def check_storage_quota(self, byte_count: int) -> None:
        """Raise `TooLargeError` if storing `byte_count` more would exceed `max_storage_gb`."""
        with self.database.read() as session:
            stored_bytes = session.get_one(OwnerRow, self.owner).stored_bytes
        limit_gb = self.settings.max_storage_gb
        if stored_bytes + byte_count > limit_gb * _BYTES_PER_GB:
            raise TooLargeError(
                f"you store {stored_bytes / _BYTES_PER_GB:.3g} GB, and this request would exceed "
                f"the limit of {limit_gb:g} GB; delete datasets or models"
            )

    def check_job_quota(self, session: Session) -> None:
        """Raise `QueueFullError` if the owner has `max_active_jobs` queued or running jobs."""
        query = select(func.count()).select_from(self._select_active_jobs().subquery())
        job_count = session.scalar(query) or 0
        if job_count >= self.settings.max_active_jobs:
            raise QueueFullError(f"you have {job_count} unfinished jobs; wait for one or cancel it")

    def check_not_in_use(self, session: Session, *input_keys: str) -> None:
        """Raise `ConflictError` if a queued or running job has any of `input_keys` as an input."""
        for job_id, input_ids in session.execute(self._select_active_jobs()):
            if not set(input_keys).isdisjoint(input_ids):
                raise ConflictError(f"job {job_id} uses it; wait for that job or cancel it")

    def check_idempotency_key(self) -> None:
        """Raise `DuplicateRequestError` if this request has already created its resource.

        Raises `InputError` if the key was used for a different request. It takes no lock, so the
        transaction that creates the resource must call `lock_and_check_idempotency`.
        """
        with self.database.read() as session:
            self._check_key_unused(session)

    def lock_and_check_idempotency(self, session: Session) -> None:
        """Like `check_idempotency_key`, under the owner's lock, which serializes duplicates."""
        self.lock(session)
        self._check_key_unused(session)

    def record_idempotency_key(self, session: Session, resource_id: str) -> None:
        """Record for 24 hours that the request, if it has a key, created `resource_id`."""
        if self.idempotency_key:
            row = IdempotencyKeyRow(
                owner=self.owner,
                key=self.idempotency_key.key,
                digest=self.idempotency_key.digest,
                resource_id=resource_id,
                expires_at=self.database.now + _IDEMPOTENCY_KEY_TTL_SECONDS,
            )
            session.add(row)

    def _check_key_unused(self, session: Session) -> None:
        if self.idempotency_key is None:
            return
        row = session.get(IdempotencyKeyRow, (self.owner, self.idempotency_key.key))
        if row is None:
            return
        if row.digest != self.idempotency_key.digest:
            raise InputError("was used for another request; send a new key", "Idempotency-Key")
        raise DuplicateRequestError(row.resource_id)

    def _select_active_jobs(self) -> Select[str, list[str]]:
        query = select(JobRow.id, JobRow.input_ids).filter_by(owner=self.owner, shard_index=None)
        return query.where(JobRow.status.in_(ACTIVE_STATUSES))

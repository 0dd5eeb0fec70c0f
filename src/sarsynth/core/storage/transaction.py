"""Atomic changes that span stored files and database rows.

Files are written before the commit and deleted after it. While no other row refers to them, an
`OrphanedFileRow` does, so the sweeper can delete what a crash leaves without listing the storage.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from sarsynth.core.errors import DeletionDeniedError, StorageError
from sarsynth.core.storage.database import Database
from sarsynth.core.storage.file_storage import FileEntries, FileStorage
from sarsynth.core.storage.tables import OrphanedFileRow

_COMMIT_TIMEOUT_SECONDS = 24 * 3600

logger = logging.getLogger(__name__)


class StorageTransaction:
    """A context manager whose exit deletes replaced files, or uncommitted new ones.

    with scope.begin_transaction() as transaction:
        transaction.add_files(storage_key, files)
        with transaction.commit() as session:
            session.add(row)
    """

    def __init__(self, database: Database, files: FileStorage) -> None:
        self._database = database
        self._files = files
        self._added_keys: list[str] = []
        self._deleted_keys: list[str] = []
        self._is_committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A commit can succeed although the call raised. So these keys are only candidates: those
        # that have an `OrphanedFileRow` are deleted.
        candidate_keys = self._deleted_keys + ([] if self._is_committed else self._added_keys)
        if not candidate_keys:
            return
        is_candidate = OrphanedFileRow.storage_key.in_(candidate_keys)
        try:
            _delete_orphaned_files(self._database, self._files, is_candidate)
        except Exception as error:
            logger.warning("could not delete unreferenced files; the sweeper will retry: %s", error)

    def add_files(self, storage_key: str, files: FileEntries) -> int:
        """Store `files` under a new `storage_key`, and return their size in bytes."""
        with self._database.write() as session:
            expires_at = self._database.now + _COMMIT_TIMEOUT_SECONDS
            session.add(OrphanedFileRow(storage_key=storage_key, expires_at=expires_at))
        self._added_keys.append(storage_key)
        return self._files.store_files(storage_key, files)

    def delete_files(self, storage_key: str) -> None:
        """Schedule the files at or under `storage_key` for deletion after the commit."""
        self._deleted_keys.append(storage_key)

    @contextmanager
    def commit(self) -> Iterator[Session]:
        """Yield a session, and commit its changes together with the file changes.

        Raises `StorageError` if added files have expired, 24 hours after `add_files`.
        """
        if self._added_keys:
            database_transaction = self._database.write()
        else:
            # This is a deletion or the end of a job, and must succeed on a full disk.
            database_transaction = self._database.write_with_reserve(is_bulk=True)
        with database_transaction as session:
            yield session
            for storage_key in self._added_keys:
                statement = (
                    delete(OrphanedFileRow)
                    .where(OrphanedFileRow.storage_key == storage_key)
                    .where(OrphanedFileRow.expires_at > 0)
                    .returning(OrphanedFileRow.storage_key)
                )
                if session.scalar(statement) is None:
                    raise StorageError(
                        f"the files of {storage_key} expired: they were not committed within "
                        f"{_COMMIT_TIMEOUT_SECONDS} s"
                    )
            for storage_key in self._deleted_keys:
                session.merge(OrphanedFileRow(storage_key=storage_key, expires_at=0))
        self._is_committed = True


def delete_expired_files(database: Database, files: FileStorage) -> None:
    """Delete the files of every expired `OrphanedFileRow`, and then those rows."""
    is_expired = OrphanedFileRow.expires_at < database.now
    # Most sweeps find nothing, and a read takes no write lock.
    with database.read() as session:
        if session.scalar(select(OrphanedFileRow.storage_key).where(is_expired).limit(1)) is None:
            return
    _delete_orphaned_files(database, files, is_expired)


def _delete_orphaned_files(
    database: Database, files: FileStorage, condition: ColumnElement[bool]
) -> None:
    """A row whose files cannot be deleted is logged and kept, so that the sweeper retries it."""
    # Setting `expires_at` to 0 first makes a concurrent commit of these files fail.
    mark_for_deletion = (
        update(OrphanedFileRow)
        .where(condition)
        .values(expires_at=0)
        .returning(OrphanedFileRow.storage_key)
    )
    with database.write_with_reserve() as session:
        storage_keys = session.scalars(mark_for_deletion).all()
    deleted_keys = []
    for storage_key in storage_keys:
        try:
            files.delete_files(storage_key)
        except DeletionDeniedError as error:
            logger.warning("%s; the sweeper will retry", error)
        else:
            deleted_keys.append(storage_key)
    is_deleted = OrphanedFileRow.storage_key.in_(deleted_keys)
    with database.write_with_reserve() as session:
        session.execute(delete(OrphanedFileRow).where(is_deleted))

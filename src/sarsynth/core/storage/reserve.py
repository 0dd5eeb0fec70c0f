"""Disk space that is set aside for SQLite, which cannot even delete a row on a full disk."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

# Twice the size at which SQLite checkpoints its write-ahead log and starts to reuse it.
_BASE_RESERVE_BYTES = 8 * 2**20
# Enough for a transaction of a few rows, or for a new process to open the broker's file.
_HEADROOM_BYTES = 256 * 2**10
_MIN_FREE_BYTES = 2**20
_CHUNK_BYTES = 2**20
_LOCK_TIMEOUT_SECONDS = 60


def check_free_space(directory: Path) -> None:
    """Raise `OSError` with `ENOSPC` if the disk of `directory` has less than 1 MiB free."""
    if shutil.disk_usage(directory).free < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(directory))


class DiskReserve:
    """The file `DATABASE.reserve`, which holds 8 MiB plus the size of the database.

    A deletion may write each page of the database to the write-ahead log, hence that size. The
    file holds no data, and any number of processes may share it.
    """

    def __init__(self, database_path: Path) -> None:
        self._database_path = database_path
        self._path = Path(f"{database_path}.reserve")
        self._lock = FileLock(f"{self._path}.lock", timeout=_LOCK_TIMEOUT_SECONDS)

    @contextmanager
    def release(self, is_bulk: bool) -> Iterator[None]:
        """Free space for one transaction, if the disk is nearly full.

        A transaction of a few rows gets 256 KiB, which is all that another writer on the disk can
        take meanwhile. One with `is_bulk` gets the whole reserve.
        """
        required_bytes = self._get_target_bytes() if is_bulk else _HEADROOM_BYTES
        if self._get_free_bytes() >= 2 * required_bytes:
            yield
            return
        with self._lock:
            with suppress(FileNotFoundError):
                missing_bytes = max(required_bytes - self._get_free_bytes(), 0)
                os.truncate(self._path, max(self._path.stat().st_size - missing_bytes, 0))
            try:
                yield
            finally:
                self.refill()

    def refill(self) -> None:
        """Grow the reserve toward its target size, as far as the free space allows."""
        # A process that holds the lock refills the reserve itself, and a partial one helps.
        with (
            suppress(Timeout, OSError),
            self._lock.acquire(timeout=0),
            self._path.open("ab") as file,
        ):
            missing_bytes = min(
                self._get_target_bytes() - file.tell(), self._get_free_bytes() - _HEADROOM_BYTES
            )
            for remaining_bytes in range(missing_bytes, 0, -_CHUNK_BYTES):
                # Random, because a compressing file system allocates nothing for zeros.
                file.write(os.urandom(min(remaining_bytes, _CHUNK_BYTES)))

    def _get_target_bytes(self) -> int:
        database_bytes = self._database_path.stat().st_size if self._database_path.exists() else 0
        return _BASE_RESERVE_BYTES + database_bytes

    def _get_free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

"""Exceptions whose message is shown to the user, and helpers to collect and classify them."""

import errno
import os
import sqlite3

_DISK_FULL_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
# SQLite reports the second code when it cannot extend the index of its write-ahead log.
_SQLITE_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRES_DISK_FULL_SQLSTATE = "53100"
_MAX_LISTED_ERRORS = 50


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether `error`, or one that it wraps, reports a full local or database disk.

    PyTorch and safetensors keep only the message of the system's error, so messages are compared.
    """
    if error is None:
        return False
    return (
        getattr(error, "sqlite_errorcode", None) in _SQLITE_DISK_FULL_CODES
        or getattr(error, "sqlstate", None) == _POSTGRES_DISK_FULL_SQLSTATE
        or any(message in str(error) for message in _DISK_FULL_MESSAGES)
        or is_disk_full(error.__cause__ or error.__context__)
    )


class InputError(Exception):
    """A request or an uploaded file is invalid.

    Attributes:
        field: The path of the invalid field in the request, such as `boxes[0].w`, if known.
    """

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(Exception):
    """No job, dataset, sample or model has the requested id."""


class ConflictError(Exception):
    """The request is valid, but conflicts with the current state of a resource."""


class TooLargeError(Exception):
    """An upload exceeds a size limit or its owner's storage quota."""


class QueueFullError(Exception):
    """The owner has reached the maximum number of unfinished jobs."""


class StorageError(Exception):
    """A request to the object storage failed."""


class DeletionDeniedError(StorageError):
    """The object storage is reachable, but refused to delete some files."""


class ModelError(Exception):
    """A model produced invalid values, such as NaN, which must not be stored."""


class ErrorCollector:
    """Collects the errors in a set of files, so that one `InputError` reports them together."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, location: object, message: object) -> None:
        """Record `message` for `location`, which is a file and optionally a line in it."""
        self._messages.append(f"{location}: {message}")

    def raise_if_any(self) -> None:
        """Raise an `InputError` that lists the first 50 errors, unless there are none."""
        if not self._messages:
            return
        lines = self._messages[:_MAX_LISTED_ERRORS]
        if omitted_count := len(self._messages) - len(lines):
            lines.append(f"and {omitted_count} more")
        raise InputError("\n".join(lines), field="file")

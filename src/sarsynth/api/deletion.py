"""Reads of stored files that may race with a delete.

A delete commits the removal of the row first and removes the files afterwards. A read that
misses a file for that reason therefore finds the row missing too, and needs no lock.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_MAX_RETRIES = 5


@contextmanager
def detect_deletion(check_exists: Callable[[], object]) -> Iterator[None]:
    """Call `check_exists` if the block fails, so that its NotFoundError replaces the failure.

    Any exception triggers the check, because each decoder and storage backend reports a missing
    file with its own type. If the resource still exists, the original exception propagates.
    """
    try:
        yield
    except Exception:
        check_exists()
        raise


def retry_on_missing_file[T](operation: Callable[[], T]) -> T:
    """Return `operation()`, calling it again if it raises FileNotFoundError.

    For operations that look up models and read their cards: the next lookup no longer finds the
    deleted model. The error propagates if it persists.
    """
    for _ in range(_MAX_RETRIES):
        with suppress(FileNotFoundError):
            return operation()
    return operation()

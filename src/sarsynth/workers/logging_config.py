"""Logging to standard error, for the API and the workers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_LINE_FORMAT = "%(asctime)s %(levelname)s {prefix}%(message)s"

_handler = logging.StreamHandler()


def configure_logging(level: str) -> None:
    """Log sarsynth's messages from `level` up, and other libraries' from WARNING up."""
    logging.basicConfig(level="WARNING", format=_LINE_FORMAT.format(prefix=""), handlers=[_handler])
    logging.getLogger("sarsynth").setLevel(level)


@contextmanager
def tag_logs_with_job(job_id: str) -> Iterator[None]:
    """Prefix every log line of the process with `job_id`. A worker runs one job at a time."""
    previous_formatter = _handler.formatter
    _handler.setFormatter(logging.Formatter(_LINE_FORMAT.format(prefix=f"job {job_id}: ")))
    try:
        yield
    finally:
        _handler.setFormatter(previous_formatter)

"""Reserves heavy jobs for GPU workers while one is alive.

A heavy job is one of the `long` queue that may run a network. Its message starts in that queue
like any other. A CPU worker that receives it forwards it to `GPU_QUEUE`, which only GPU workers
consume. When the last of them has died, the sweeper sends the job to `long` again.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sarsynth.core.storage import Store
from sarsynth.core.storage.database import TRANSIENT_ERRORS
from sarsynth.core.storage.tables import WorkerRow

_KINDS_WITHOUT_NETWORK = ("slicing", "splitting", "tagging")
_POLL_INTERVAL_SECONDS = 2

logger = logging.getLogger(__name__)


def may_run_network(kind: str) -> bool:
    """Return whether a job of this `kind` may use its worker's device."""
    return kind not in _KINDS_WITHOUT_NETWORK


def is_heavy_job(kind: str, queue: str) -> bool:
    """Return whether such a job waits for a live GPU worker, even if a CPU worker is idle."""
    return queue == "long" and may_run_network(kind)


def is_gpu_worker(worker: WorkerRow) -> bool:
    """Return whether `worker` consumes the `long` queue on a device other than the CPU."""
    return worker.queue == "long" and bool(worker.devices) and worker.devices[0]["name"] != "cpu"


def has_live_gpu_worker(store: Store) -> bool:
    """Return whether heavy jobs are now reserved for GPU workers."""
    return any(map(is_gpu_worker, store.workers.list_live()))


@contextmanager
def watch_for_gpu_worker(store: Store, shutting_down: threading.Event) -> Iterator[threading.Event]:
    """Yield an event that is set once a GPU worker is alive or `shutting_down` is set.

    A CPU worker then releases its heavy job. Otherwise one restart of the GPU worker would leave a
    training on the CPU until its end.
    """
    release_requested = threading.Event()
    job_ended = threading.Event()

    def poll_workers() -> None:
        while not shutting_down.wait(_POLL_INTERVAL_SECONDS) and not job_ended.is_set():
            try:
                if has_live_gpu_worker(store):
                    logger.info("a GPU worker is alive; releasing the job to it")
                    break
            except TRANSIENT_ERRORS as error:
                logger.warning("could not list the workers: %s", error)
        release_requested.set()

    threading.Thread(target=poll_workers, name="routing", daemon=True).start()
    try:
        yield release_requested
    finally:
        job_ended.set()

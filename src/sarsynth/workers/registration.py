"""Keeps a worker listed as live in the database."""

import logging
import threading

from sarsynth.core.storage import Store
from sarsynth.core.storage.tables import WorkerRow

_RENEWALS_PER_LEASE = 4

logger = logging.getLogger(__name__)


def start_registration(
    store: Store, worker: WorkerRow, shutting_down: threading.Event
) -> threading.Thread:
    """Start a daemon thread that renews `worker`'s row, and deletes it on `shutting_down`."""
    thread = threading.Thread(
        target=_renew_registration_until,
        args=(shutting_down, store, worker),
        name="registration",
        daemon=True,
    )
    thread.start()
    return thread


def _renew_registration_until(
    shutting_down: threading.Event, store: Store, worker: WorkerRow
) -> None:
    while not shutting_down.is_set():
        try:
            store.workers.register(worker)
        except Exception as error:
            logger.warning("could not register the worker, and will retry: %s", error)
        shutting_down.wait(store.settings.lease_seconds / _RENEWALS_PER_LEASE)
    try:
        store.workers.unregister(worker.id)
    except Exception as error:
        logger.warning("the worker stays listed until its lease expires: %s", error)

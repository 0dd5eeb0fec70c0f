"""Periodic crash recovery and garbage collection. Any number of sweepers may run concurrently."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from sarsynth.core.storage import Store
from sarsynth.workers.broker import GPU_QUEUE, QUEUES, Broker
from sarsynth.workers.routing import has_live_gpu_worker, is_heavy_job

_SWEEPS_PER_LEASE = 3
_MAX_SWEEP_INTERVAL_SECONDS = 5

logger = logging.getLogger(__name__)


def run_sweep(store: Store, broker: Broker) -> None:
    """Requeue jobs whose lease expired, resend messages that the broker lost, delete garbage."""
    store.maintenance.requeue_expired_leases()
    for queue, job_ids in _route_queued_jobs(store).items():
        # Resending only to an empty queue keeps duplicates from accumulating behind a long job.
        if broker.get_queue_length(queue) == 0:
            for job_id in job_ids:
                broker.send(job_id, queue)
    broker.delete_delivered_messages()
    store.maintenance.collect_garbage()


@contextmanager
def start_sweeper(store: Store, broker: Broker) -> Iterator[None]:
    """Call `run_sweep` in a daemon thread, at least every 5 s, until the block ends."""
    stop_event = threading.Event()
    threading.Thread(
        target=_sweep_until, args=(stop_event, store, broker), name="sweeper", daemon=True
    ).start()
    try:
        yield
    finally:
        stop_event.set()


def _route_queued_jobs(store: Store) -> dict[str, list[str]]:
    """Return the ids of the oldest queued jobs, by the broker queue in which they belong now."""
    job_ids_by_queue = defaultdict(list)
    is_gpu_worker_alive = has_live_gpu_worker(store)
    for queue in QUEUES:
        for job_id, kind in store.maintenance.list_queued_jobs(queue).items():
            is_reserved = is_gpu_worker_alive and is_heavy_job(kind, queue)
            job_ids_by_queue[GPU_QUEUE if is_reserved else queue].append(job_id)
    return job_ids_by_queue


def _sweep_until(stop_event: threading.Event, store: Store, broker: Broker) -> None:
    interval_seconds = min(
        store.settings.lease_seconds / _SWEEPS_PER_LEASE, _MAX_SWEEP_INTERVAL_SECONDS
    )
    while not stop_event.is_set():
        try:
            run_sweep(store, broker)
        except Exception as error:
            logger.warning("the sweep failed and will be retried: %s", error)
        stop_event.wait(interval_seconds)

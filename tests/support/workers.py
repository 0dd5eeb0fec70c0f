"""Registers workers in a `Store`, with no process."""

from sarsynth.core.storage.tables import WorkerRow, get_utc_now

CPU = {"name": "cpu", "model": None, "memory_bytes": None}
GPU = {"name": "cuda:0", "model": "Tesla T4", "memory_bytes": 16 * 2**30}


def register_worker(store, worker_id, queue="long", devices=(CPU,), error=None):
    store.workers.register(
        WorkerRow(
            id=worker_id,
            hostname="host",
            queue=queue,
            devices=list(devices),
            error=error,
            started_at=get_utc_now(),
        )
    )

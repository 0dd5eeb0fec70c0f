"""One worker process for one queue: `python -m sarsynth.workers QUEUE LOG_LEVEL FD MODE ID`.

It writes heartbeats to the file descriptor FD. In MODE `shared` it registers under ID, and runs
the jobs of the queue. In MODE `embedded` it runs only the job whose id is the last line of standard
input, and its shards. It stops when its standard input closes, so it never outlives its supervisor.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable

from celery import signals

from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from sarsynth.core.storage.database import TRANSIENT_ERRORS
from sarsynth.core.storage.jobs import find_queued_job
from sarsynth.workers.broker import GPU_QUEUE, TASK_NAME, Broker
from sarsynth.workers.logging_config import configure_logging
from sarsynth.workers.registration import start_registration
from sarsynth.workers.routing import is_gpu_worker
from sarsynth.workers.supervisor import SHUTDOWN_TIMEOUT_SECONDS
from sarsynth.workers.sweeper import start_sweeper
from sarsynth.workers.watchdog import Watchdog

_POLL_INTERVAL_SECONDS = 0.05
_OUTAGE_RETRY_SECONDS = 5
_DEVICE_RETRY_SECONDS = 60
_UNREGISTER_TIMEOUT_SECONDS = 2
# A lower CPU priority, so that interactive jobs get the cores first.
_LONG_QUEUE_NICENESS = 10

logger = logging.getLogger("sarsynth.workers")


def _read_supervisor_input(
    shutting_down: threading.Event,
    job_lock: threading.Lock,
    assigned_job_ids: list[str],
    cleanup_threads: list[threading.Thread],
) -> None:
    """Append each job id on standard input to `assigned_job_ids`, and exit at end of file."""
    # Unbuffered, since a daemon thread that holds the lock of sys.stdin aborts a normal exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        for line in stdin:
            assigned_job_ids.append(line.decode().strip())
    shutting_down.set()
    # Wait only for the job: Celery takes seconds to stop, and has no state to save.
    job_lock.acquire(timeout=SHUTDOWN_TIMEOUT_SECONDS)
    for thread in cleanup_threads:
        thread.join(_UNREGISTER_TIMEOUT_SECONDS)
    os._exit(0)


def _poll_assigned_job(
    store: Store, assigned_job_ids: list[str], run_job: Callable[[str], None]
) -> None:
    while True:
        try:
            if assigned_job_ids:
                job_id = find_queued_job(store.database, assigned_job_ids[-1])
                if job_id:
                    run_job(job_id)
        except TRANSIENT_ERRORS as error:
            logger.warning("could not poll the database: %s", error)
            time.sleep(_OUTAGE_RETRY_SECONDS)
        time.sleep(_POLL_INTERVAL_SECONDS)


def main(queue: str, log_level: str, heartbeat_fd: str, mode: str, worker_id: str) -> None:
    """Process jobs until the supervisor stops the worker. See the module docstring."""
    configure_logging(log_level)
    shutting_down = threading.Event()
    job_lock = threading.Lock()  # held while a job runs
    assigned_job_ids: list[str] = []
    cleanup_threads: list[threading.Thread] = []
    threading.Thread(
        target=_read_supervisor_input,
        args=(shutting_down, job_lock, assigned_job_ids, cleanup_threads),
        daemon=True,
    ).start()
    settings = Settings().with_private_broker() if mode == "embedded" else Settings()
    watchdog = Watchdog(settings, int(heartbeat_fd))
    watchdog.start()
    if queue == "long" and hasattr(os, "nice"):
        os.nice(_LONG_QUEUE_NICENESS)
    # Importing torch takes seconds, during which shutdown and heartbeats must already work.
    from sarsynth.workers.executor import JobExecutor

    store = Store(settings)
    broker = Broker(store.settings)
    executor = JobExecutor(store, broker, shutting_down)
    worker = executor.describe_worker(worker_id, queue)
    defer_to_gpu = mode == "shared" and not is_gpu_worker(worker)

    def run_job(job_id: str) -> None:
        with job_lock, watchdog.monitor_job():
            if not shutting_down.is_set():
                executor.run_job(job_id, defer_to_gpu)

    if mode == "embedded":
        _poll_assigned_job(store, assigned_job_ids, run_job)
        return
    cleanup_threads.append(start_registration(store, worker, shutting_down))
    if executor.device_error:
        logger.error("the %s worker takes no jobs: %s", queue, executor.device_error)
        # CUDA initializes once per process, so the supervisor's replacement repeats the probe.
        time.sleep(_DEVICE_RETRY_SECONDS)
        sys.exit(1)
    signals.worker_shutting_down.connect(lambda **_: shutting_down.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    broker.app.task(name=TASK_NAME)(run_job)
    logger.info("working on the %s queue, on %s", queue, executor.device_description)
    with start_sweeper(store, broker):
        broker.app.Worker(
            queues=[GPU_QUEUE, queue] if is_gpu_worker(worker) else [queue],
            pool_cls="solo",
            quiet=True,
            without_heartbeat=True,
            without_gossip=True,
            without_mingle=True,
        ).start()


if __name__ == "__main__":
    main(*sys.argv[1:])

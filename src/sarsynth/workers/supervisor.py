"""Runs one worker process per queue, and replaces it when it exits or hangs."""

import logging
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import psutil  # type: ignore[import-untyped]

if TYPE_CHECKING:
    from sarsynth.core.settings import Settings

SHUTDOWN_TIMEOUT_SECONDS = 10
_CHECK_INTERVAL_SECONDS = 1
# Loading a large shared library holds the GIL, which delays heartbeats on a loaded machine.
_MIN_HEARTBEAT_TIMEOUT_SECONDS = 60
# A stopped worker has lost its lease by then, so killing it discards no work.
_STOPPED_TIMEOUT_LEASES = 3
_DEFAULT_ENVIRONMENT = {
    # Without these, glibc mmaps and zeroes each large tensor, which takes 20% of a step.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # Threads that spin for long starve the other queue's worker.
    "GOMP_SPINCOUNT": "10000",
    # Celery warns about root because of pickle, which is off.
    "C_FORCE_ROOT": "1",
    "PYTHONWARNINGS": "ignore:You're running the worker with superuser",
    "DIFFUSERS_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "TQDM_DISABLE": "1",
}

logger = logging.getLogger(__name__)


def get_worker_environment() -> dict[str, str]:
    """Return this process's environment, with the workers' defaults for unset variables."""
    return _DEFAULT_ENVIRONMENT | dict(os.environ)


class _WorkerProcess:
    """A worker, with the pipes for its job assignment and its heartbeats."""

    def __init__(self, worker_id: str, queue: str, log_level: str, embedded: bool) -> None:
        self._missed_heartbeat_seconds = 0
        read_fd, write_fd = os.pipe()
        os.set_blocking(read_fd, False)
        self._heartbeats = os.fdopen(read_fd, "rb", buffering=0)
        mode = "embedded" if embedded else "shared"
        arguments = [queue, log_level, str(write_fd), mode, worker_id]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "sarsynth.workers", *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[write_fd],
                env=get_worker_environment(),
                # Ctrl-C goes to the supervisor alone, which then stops its workers in order.
                start_new_session=True,
            )
        finally:
            os.close(write_fd)
        assert self._process.stdin is not None
        self._stdin = self._process.stdin

    def assign_job(self, job_id: str) -> None:
        with suppress(BrokenPipeError):  # It has exited, and its replacement gets the job.
            self._stdin.write(f"{job_id}\n".encode())

    def detect_failure(self, settings: Settings) -> str | None:
        """Return the reason to replace the worker, if any. Call it once per check interval."""
        if self._process.poll() is not None:
            return f"ended with code {self._process.returncode}"
        # Counting checks leaves out the time for which the supervisor was suspended too.
        self._missed_heartbeat_seconds += _CHECK_INTERVAL_SECONDS
        if self._heartbeats.read():
            self._missed_heartbeat_seconds = 0
            return None
        timeout = _STOPPED_TIMEOUT_LEASES * settings.lease_seconds
        if psutil.Process(self._process.pid).status() != psutil.STATUS_STOPPED:
            timeout = max(timeout, settings.idle_timeout_seconds, _MIN_HEARTBEAT_TIMEOUT_SECONDS)
        if self._missed_heartbeat_seconds >= timeout:
            return f"sent no heartbeat for {timeout:g} s, and is killed"
        return None

    def request_shutdown(self) -> None:
        self._stdin.close()

    def wait_for_exit(self) -> None:
        # Not even SIGKILL ends a process that is blocked in a device driver.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SHUTDOWN_TIMEOUT_SECONDS)

    def kill(self) -> None:
        """Kill the worker and its subprocesses, which may hold GPU memory, and close the pipes."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.wait_for_exit()
        self._stdin.close()
        self._heartbeats.close()


class Supervisor:
    """Starts workers, and replaces one that has exited or sends no heartbeat.

    Use it as a context manager, whose exit stops the workers.
    With `embedded`, a worker runs only the job that `assign_job` names, and that job's shards.
    """

    def __init__(self, log_level: str, settings: Settings, embedded: bool = False) -> None:
        self._log_level = log_level
        self._settings = settings
        self._embedded = embedded
        # By queue. A replacement keeps the id, so that it takes over the registration.
        self._worker_ids: dict[str, str] = {}
        self._processes: dict[str, _WorkerProcess] = {}
        self._assigned_job_ids: dict[str, str] = {}  # by queue
        self._lock = threading.RLock()
        self._stop_event = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._monitor_workers, name="supervisor", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stop_event.set()
        for process in self._processes.values():
            process.request_shutdown()
        for process in self._processes.values():
            process.wait_for_exit()
            process.kill()

    def ensure_worker(self, queue: str) -> None:
        """Keep a worker running for `queue` from now on."""
        with self._lock:
            if self._stop_event.is_set() or queue in self._processes:
                return
            worker_id = self._worker_ids.setdefault(queue, uuid.uuid4().hex)
            self._processes[queue] = _WorkerProcess(
                worker_id, queue, self._log_level, self._embedded
            )
            if job_id := self._assigned_job_ids.get(queue):
                self._processes[queue].assign_job(job_id)

    def assign_job(self, queue: str, job_id: str) -> None:
        """Have the embedded worker of `queue`, and any replacement, run this job and its shards."""
        with self._lock:
            self.ensure_worker(queue)
            self._assigned_job_ids[queue] = job_id
            self._processes[queue].assign_job(job_id)

    def _monitor_workers(self) -> None:
        while not self._stop_event.wait(_CHECK_INTERVAL_SECONDS):
            with self._lock:
                if not self._stop_event.is_set():
                    self._replace_failed_workers()

    def _replace_failed_workers(self) -> None:
        for queue, process in list(self._processes.items()):
            if failure := process.detect_failure(self._settings):
                logger.warning("the %s worker %s", queue, failure)
                self._processes.pop(queue).kill()
        for queue in self._worker_ids.keys() - self._processes.keys():
            try:
                self.ensure_worker(queue)
            except OSError as error:
                logger.warning("could not start the %s worker, and will retry: %s", queue, error)

"""The worker's watchdog thread: it sends heartbeats, and exits the process when a job stalls.

The lease cannot show a stall, because its thread keeps running while the job's thread is blocked.
A healthy job can run for long without a progress report (one step of a large network, a download,
storing a result), but it then uses CPU time. So there are two timeouts: a short one for a job
that uses no CPU time, and a long one for a job that does, such as an infinite loop.
"""

import faulthandler
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil  # type: ignore[import-untyped]

from sarsynth.core.settings import Settings

_HEARTBEAT_INTERVAL_SECONDS = 1
# Idle library threads use less than this fraction of one core, and a slow download uses more.
_MIN_CPU_FRACTION = 1e-4
# These threads use CPU time whether or not the job runs.
_HOUSEKEEPING_THREAD_NAMES = ("lease", "registration", "routing", "sweeper", "watchdog")

# Process-wide, because a worker runs one job at a time.
_progress_reported = threading.Event()

logger = logging.getLogger(__name__)


def record_progress() -> None:
    """Restart both stall timeouts of the job that this process runs."""
    _progress_reported.set()


class Watchdog:
    """Monitors one worker process.

    Timeouts count heartbeat intervals, not clock time, so the time for which the machine or the
    process was suspended does not count.
    """

    def __init__(self, settings: Settings, heartbeat_fd: int) -> None:
        """`heartbeat_fd` is the write end of a pipe that the supervisor reads."""
        self._settings = settings
        self._heartbeat_fd = heartbeat_fd
        self._job_is_running = False
        self._thread_cpu_seconds: dict[tuple[int, int], float] = {}
        self._cpu_seconds = 0.0  # since `_idle_seconds` was last reset
        self._idle_seconds = 0
        self._seconds_since_progress = 0

    def start(self) -> None:
        """Start the daemon thread."""
        os.set_blocking(self._heartbeat_fd, False)
        threading.Thread(target=self._monitor_process, name="watchdog", daemon=True).start()

    @contextmanager
    def monitor_job(self) -> Iterator[None]:
        """Exit the process if the block stalls. The sweeper then requeues the job."""
        record_progress()
        self._job_is_running = True
        try:
            yield
        finally:
            self._job_is_running = False

    def _monitor_process(self) -> None:
        while True:
            # The pipe is full while the supervisor is suspended, and closed after it has exited.
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(self._heartbeat_fd, b".")
            time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            # A job that exhausts memory or file descriptors must not end the heartbeats.
            with suppress(MemoryError, OSError):
                if self._job_is_running and (reason := self._detect_stall()):
                    logger.warning("stalled; terminating the worker process: %s", reason)
                    faulthandler.dump_traceback()
                    os._exit(1)

    def _detect_stall(self) -> str | None:
        """Advance both timers by one interval, and describe the timeout that expired, if any."""
        idle_timeout = self._settings.idle_timeout_seconds
        progress_timeout = self._settings.progress_timeout_seconds
        self._idle_seconds += _HEARTBEAT_INTERVAL_SECONDS
        self._seconds_since_progress += _HEARTBEAT_INTERVAL_SECONDS
        if _progress_reported.is_set():
            _progress_reported.clear()
            self._idle_seconds = self._seconds_since_progress = 0
        self._cpu_seconds += self._sample_cpu_seconds()
        if self._cpu_seconds >= _MIN_CPU_FRACTION * idle_timeout:
            self._cpu_seconds = 0.0
            self._idle_seconds = 0
        if self._idle_seconds >= idle_timeout:
            return (
                f"no progress report and no CPU use for {idle_timeout:g} s "
                "(SARSYNTH_IDLE_TIMEOUT_SECONDS)"
            )
        if self._seconds_since_progress >= progress_timeout:
            return (
                f"no progress report for {progress_timeout:g} s (SARSYNTH_PROGRESS_TIMEOUT_SECONDS)"
            )
        return None

    def _sample_cpu_seconds(self) -> float:
        """Return the CPU time of the job's threads and subprocesses since the previous sample."""
        worker = psutil.Process()
        excluded = {
            (worker.pid, thread.native_id)
            for thread in threading.enumerate()
            if thread.name in _HOUSEKEEPING_THREAD_NAMES
        }
        previous = self._thread_cpu_seconds
        current = {}
        for process in (worker, *worker.children(recursive=True)):
            with suppress(psutil.Error):  # The subprocess has exited.
                for thread in process.threads():
                    current[process.pid, thread.id] = thread.user_time + thread.system_time
        self._thread_cpu_seconds = current
        return sum(max(current[key] - previous.get(key, 0), 0) for key in current.keys() - excluded)

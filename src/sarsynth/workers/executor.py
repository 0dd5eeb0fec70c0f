"""Runs a worker's jobs on its probed devices, or leaves them to a GPU worker."""

import socket
import threading
from contextlib import nullcontext, suppress
from dataclasses import asdict

import torch

from sarsynth.core.storage import Store
from sarsynth.core.storage.attempts import Attempt, LeaseLostError
from sarsynth.core.storage.tables import WorkerRow, get_utc_now
from sarsynth.core.training.device_probe import DeviceError, ProbedDevice, probe_devices
from sarsynth.workers import routing
from sarsynth.workers.broker import GPU_QUEUE, Broker
from sarsynth.workers.gpu_memory import GpuMemoryManager
from sarsynth.workers.runner import process_job


class JobExecutor:
    """Probes the devices in `store.settings`. Create it on the thread that runs the jobs.

    Attributes:
        device_error: Why the devices are unusable, and what to install. None if they work.
        device_description: The value of `device` that each of its jobs records.
    """

    def __init__(self, store: Store, broker: Broker, shutting_down: threading.Event) -> None:
        self._store = store
        self._broker = broker
        self._shutting_down = shutting_down
        self._gpu_memory = GpuMemoryManager()
        self._devices: list[ProbedDevice] = []
        self.device_error: str | None = None
        try:
            self._devices = probe_devices(store.settings.devices)
        except DeviceError as error:
            self.device_error = str(error)
        self.device_description = ", ".join(map(str, self._devices)) or "cpu"
        if self._devices and torch.cuda.is_initialized():
            device = torch.device(self._devices[0].name)
            if device.type == "cuda":
                # Autocast and the calls without a device argument would otherwise use GPU 0.
                torch.cuda.set_device(device)

    def describe_worker(self, worker_id: str, queue: str) -> WorkerRow:
        """Return the row with which this process registers."""
        return WorkerRow(
            id=worker_id,
            hostname=socket.gethostname(),
            queue=queue,
            devices=[asdict(device) for device in self._devices],
            error=self.device_error,
            started_at=get_utc_now(),
        )

    def run_job(self, job_id: str, defer_to_gpu: bool) -> None:
        """Run job `job_id` if it is queued. Fails it if it needs a device that is unusable.

        With `defer_to_gpu`, a heavy job goes to a live GPU worker, also after it has started.
        Raises one of `TRANSIENT_ERRORS` if the database is unreachable; the job stays queued.
        """
        job = self._store.maintenance.get_queued_job(job_id)
        if job is None:
            return
        if self.device_error and routing.may_run_network(job.kind):
            self._fail_job(job_id, self.device_error)
            return
        is_deferrable = defer_to_gpu and routing.is_heavy_job(job.kind, job.queue)
        if is_deferrable and routing.has_live_gpu_worker(self._store):
            self._broker.send(job_id, GPU_QUEUE)
            return
        release_trigger = (
            routing.watch_for_gpu_worker(self._store, self._shutting_down)
            if is_deferrable
            else nullcontext(self._shutting_down)
        )
        with release_trigger as release_requested, self._gpu_memory.release_after_job(job.kind):
            process_job(
                self._store, self._broker, job_id, release_requested, self.device_description
            )

    def _fail_job(self, job_id: str, message: str) -> None:
        if attempt := Attempt.claim(self._store, job_id):
            with suppress(LeaseLostError):
                attempt.fail(message)

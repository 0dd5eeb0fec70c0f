"""The `JobContext` of a worker process, and the thread that renews the job's lease."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.jobs.context import WorkSizes
from sarsynth.core.jobs.registry import JOB_KINDS
from sarsynth.core.jobs.spec import JobSpec
from sarsynth.core.storage.attempts import Attempt, LeaseLostError
from sarsynth.workers.watchdog import record_progress

_MAX_LOSS_POINTS = 200
_MAX_RENEWAL_INTERVAL_SECONDS = 1
_RENEWALS_PER_LEASE = 4
_STOP_TIMEOUT_SECONDS = 3

logger = logging.getLogger(__name__)


class ShuttingDownError(Exception):
    """The worker is shutting down, so the job must return to its queue."""


class NeedsShardsError(Exception):
    """Ends an attempt, so that the worker is free while the shards in `specs` run."""

    def __init__(self, specs: Sequence[JobSpec], stage: str) -> None:
        self.specs = specs
        self.stage = stage


class WorkerJobContext:
    """Implements `JobContext`, which documents the methods, on one `Attempt` and its store.

    Every method that writes raises `LeaseLostError` once the job is canceled or reassigned.
    """

    checkpoint_interval_ratio = 20.0
    work_sizes = WorkSizes()

    def __init__(self, attempt: Attempt, shutting_down: threading.Event) -> None:
        settings = attempt.store.settings
        self.job_id = attempt.job.id
        self.work_directory = attempt.work_directory
        self.cache_directory = settings.scorer_cache_directory
        self.devices = settings.devices
        self.device = self.devices[0] if self.devices else None
        self.checkpoint_seconds = settings.checkpoint_seconds
        self.architectures = attempt.store.architectures
        self._attempt = attempt
        self._store = attempt.store
        self._shutting_down = shutting_down
        self._progress: dict[str, Any] = attempt.job.progress
        self._losses = attempt.job.losses or []
        self._rate_origin: tuple[float, float] | None = None  # (monotonic seconds, progress)
        minutes = attempt.job.spec.get("minutes")
        self._budget_seconds: float | None = minutes * 60 if minutes else None
        self._max_progress: float = attempt.job.progress.get("done", 0)
        self._is_lease_lost = False

    def report_progress(self, done: float, stage: str, loss: float | None = None) -> None:
        """Record progress in [0, 1] for the next lease renewal to store.

        Raises `LeaseLostError` or `ShuttingDownError` if the job must stop.
        """
        if self._is_lease_lost:
            raise LeaseLostError
        if self._shutting_down.is_set():
            raise ShuttingDownError
        record_progress()
        self._progress = {
            "done": done,
            "stage": stage,
            "seconds_left": self._estimate_seconds_left(done),
            "is_time_limited": self._budget_seconds is not None,
            "loss": loss,
        }
        is_point_due = not self._losses or done > self._losses[-1][0] + 1 / _MAX_LOSS_POINTS
        if loss is not None and is_point_due:
            # A new list, because the lease thread may be serializing the current one.
            self._losses = [*self._losses, [round(done, 4), round(loss, 5)]]

    def fetch_dataset(self, dataset_id: str, positions: range | None = None) -> Dataset:
        """Return the dataset, or its samples at `positions`, with the images on local disk."""
        return self._store.datasets.fetch(dataset_id, positions)

    def fetch_model_directory(self, model: str) -> Path:
        """Return the local directory of the model with this id or name."""
        return self._store.models.fetch(model)

    def find_pretrained_checkpoint(self, name: str) -> Path | None:
        """Return the path of the operator's Stable Diffusion checkpoint `name`, if it exists."""
        return self._store.find_pretrained_checkpoint(name)

    def fetch_checkpoint(self) -> Path | None:
        """Return the directory of the job's latest checkpoint, if it has one."""
        return self._attempt.fetch_checkpoint()

    def save_checkpoint(self, write: Callable[[Path], None]) -> None:
        """Call `write` on an empty directory, which then replaces the latest checkpoint."""
        self._attempt.save_checkpoint(write)

    def run_cached_stage(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return the directory of stage `name`, calling `write` on it unless an attempt has."""
        return self._attempt.run_cached_stage(name, write)

    def fetch_parent_stage(self, name: str) -> Path:
        """Return the directory of stage `name` of this shard's parent job."""
        return self._attempt.fetch_parent_stage(name)

    def save_preview(self, png: bytes) -> None:
        """Append an image to the job's previews."""
        self._attempt.save_preview(png)

    def run_shards(
        self, specs: Callable[[], Sequence[JobSpec]], stage: str
    ) -> list[dict[str, Any]]:
        """Return the shards' results in order. Raises `NeedsShardsError` until all have one."""
        results = self._attempt.get_shard_results()
        if results is None:
            raise NeedsShardsError(specs(), stage)
        return results

    @contextmanager
    def keep_lease(self) -> Iterator[None]:
        """Renew the lease, and store the progress and losses, in a thread during the block.

        Exits the process if the block still runs 3 s after the lease was lost.
        """
        stop_event = threading.Event()
        thread = threading.Thread(target=self._renew_lease_until, args=(stop_event,), name="lease")
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def record_losses(self) -> None:
        """Store the loss curve, including the points added since the last lease renewal."""
        if self._losses:
            self._attempt.renew(losses=self._losses)

    def _estimate_seconds_left(self, progress: float) -> float | None:
        if self._budget_seconds is not None:
            # Such a job divides its progress and its budget among its phases in the same ratios.
            # The rate so far would mislead, because early phases seldom use their whole time.
            self._max_progress = max(self._max_progress, progress)
            return self._budget_seconds * (1 - self._max_progress)
        if not JOB_KINDS[self._attempt.job.kind].spec_type.has_linear_progress:
            return None
        # A resumed job skips quickly to its stored progress, which would inflate the rate.
        if progress <= self._attempt.job.progress.get("done", 0):
            return None
        if self._rate_origin is None:
            self._rate_origin = (time.monotonic(), progress)
        start_time, start_progress = self._rate_origin
        if progress <= start_progress:
            return None
        return (time.monotonic() - start_time) * (1 - progress) / (progress - start_progress)

    def _renew_lease_until(self, stop_event: threading.Event) -> None:
        interval_seconds = min(
            self._store.settings.lease_seconds / _RENEWALS_PER_LEASE, _MAX_RENEWAL_INTERVAL_SECONDS
        )
        while not self._is_lease_lost and not stop_event.wait(interval_seconds):
            try:
                self._attempt.renew(progress=self._progress, losses=self._losses)
            except LeaseLostError:
                self._is_lease_lost = not self._attempt.succeeded
            except Exception as error:
                logger.warning("could not renew the lease: %s", error)
        if not stop_event.wait(_STOP_TIMEOUT_SECONDS):
            # One step of a large network can take minutes. The supervisor starts a new worker.
            logger.warning(
                "did not stop within %d s of losing its lease; terminating the worker process",
                _STOP_TIMEOUT_SECONDS,
            )
            self._attempt.clean_up()
            os._exit(0)

"""Returns a worker's GPU memory to the driver between jobs, for the other workers of its GPU."""

import gc
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sarsynth.core.diffusion.sample_generator import load_cached_pipeline

_GENERATION_KINDS = ("generation", "generation_shard")

logger = logging.getLogger(__name__)


class GpuMemoryManager:
    """Releases GPU memory after each job. It does nothing in a process that uses no CUDA device.

    Only a generation's pipeline stays loaded, for the next shard or request: until a job of
    another kind starts, or the worker has been idle for `idle_seconds`.
    """

    def __init__(self, idle_seconds: float = 15) -> None:
        self._idle_seconds = idle_seconds
        self._idle_timer: threading.Timer | None = None

    @contextmanager
    def release_after_job(self, kind: str) -> Iterator[None]:
        """Run a job of this `kind` in the block. Exits the process if the job has broken CUDA."""
        if not torch.cuda.is_initialized():
            yield
            return
        is_generation = kind in _GENERATION_KINDS
        if self._idle_timer is not None:
            self._idle_timer.cancel()
            self._idle_timer.join()
            self._idle_timer = None
            if not is_generation:
                _unload_models()
        try:
            yield
        finally:
            _exit_if_cuda_is_broken()
            if is_generation:
                torch.cuda.empty_cache()
                self._idle_timer = threading.Timer(self._idle_seconds, _unload_models)
                self._idle_timer.daemon = True
                self._idle_timer.start()
            else:
                _unload_models()


def _unload_models() -> None:
    load_cached_pipeline.cache_clear()
    gc.collect()  # Optimizers, CUDA graphs and tracebacks hold tensors in reference cycles.
    torch.cuda.empty_cache()


def _exit_if_cuda_is_broken() -> None:
    """After an error such as a device-side assertion, every CUDA call of the process fails."""
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        logger.warning("CUDA is unusable; terminating the worker process: %s", error)
        os._exit(1)

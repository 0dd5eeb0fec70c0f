"""The release of GPU memory between jobs."""

import gc
import weakref
from pathlib import Path

import pytest
import torch

from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import load_cached_pipeline
from sarsynth.workers.gpu_memory import GpuMemoryManager
from tests.support.servers import wait_until


@pytest.fixture
def load_pipeline(monkeypatch):
    """A function that caches a pipeline on a simulated GPU, and returns a weak reference to it."""
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    monkeypatch.setattr(DiffusionPipeline, "load", lambda *_: torch.nn.Identity())
    yield lambda: weakref.ref(load_cached_pipeline(Path("model"), "cpu"))
    load_cached_pipeline.cache_clear()


def test_pipeline_stays_loaded_only_between_generations(load_pipeline):
    manager = GpuMemoryManager(idle_seconds=3600)
    with manager.release_after_job("generation_shard"):
        pipeline = load_pipeline()
    with manager.release_after_job("generation_shard"):
        assert pipeline() is not None
    with manager.release_after_job("augmentation"):
        assert pipeline() is None
        pipeline = load_pipeline()
    assert pipeline() is None


def test_idle_worker_unloads_its_pipeline(load_pipeline):
    with GpuMemoryManager(idle_seconds=0.01).release_after_job("generation"):
        pipeline = load_pipeline()
    assert wait_until(lambda: pipeline() is None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_tensor_in_a_reference_cycle_is_returned_to_the_driver():
    torch.cuda.init()
    gc.collect()
    torch.cuda.empty_cache()
    reserved_bytes = torch.cuda.memory_reserved()
    with GpuMemoryManager().release_after_job("training"):
        cycle = [torch.ones(2**26, device="cuda")]
        cycle.append(cycle)
        del cycle
    assert torch.cuda.memory_reserved() <= reserved_bytes

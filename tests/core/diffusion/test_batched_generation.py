"""A seed's slice does not depend on the batch size or the device."""

import numpy as np
import pytest
import torch

from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import SampleGenerator
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.geometry.box import Box
from sarsynth.core.training import device

SLICE_COUNT = 5


def generate_images(pipeline, requests, step_count, output_directory):
    """Return (len(requests), H, W) int16 pixels. A request's index is its seed."""
    generator = SampleGenerator(pipeline, "toy", step_count, 2.5, None)
    seeded_requests = [(request, seed) for seed, request in enumerate(requests)]
    samples = generator.generate_samples(seeded_requests, output_directory, lambda: None)
    return np.int16([sample.read_pixels() for sample in samples])


@pytest.mark.parametrize("max_batch_size", [16, 2])
def test_batched_slices_match_unbatched_slices(tmp_path, toy_model, monkeypatch, max_batch_size):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    pipeline = DiffusionPipeline.load(toy_model, torch.device("cpu"))
    requests = [
        SliceRequest(64, 64, (Box(20 + 5 * index, 30, 30, 12, 0, "ship"),))
        for index in range(SLICE_COUNT)
    ]
    # Guidance in windows only approximates the batched one; test_fast_sampler.py compares the two.
    pipeline.model.detail.guides_only_targets = False
    expected = generate_images(pipeline, requests, 3, tmp_path)

    batch_sizes = []
    generate_batch = DiffusionPipeline.generate_batch

    def generate_batch_with_memory_limit(self, batch, *args, **kwargs):
        if len(batch) > max_batch_size:
            raise torch.OutOfMemoryError
        batch_sizes.append(len(batch))
        return generate_batch(self, batch, *args, **kwargs)

    pipeline.model.supports_batching = True
    monkeypatch.setattr(DiffusionPipeline, "generate_batch", generate_batch_with_memory_limit)
    actual = generate_images(pipeline, requests, 3, tmp_path)

    assert np.abs(actual - expected).max() <= 1
    assert max(batch_sizes) == min(max_batch_size, SLICE_COUNT)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_slices_correlate_with_cpu_slices(tmp_path, toy_model):
    requests = [
        SliceRequest(96, 64, (Box(40, 30, 30, 12, 20 * index, "ship"),))
        for index in range(SLICE_COUNT)
    ]
    cpu_pipeline = DiffusionPipeline.load(toy_model, torch.device("cpu"))
    expected = generate_images(cpu_pipeline, requests, 12, tmp_path)
    gpu_pipeline = DiffusionPipeline.load(toy_model, torch.device("cuda"))
    actual = generate_images(gpu_pipeline, requests, 12, tmp_path)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.98

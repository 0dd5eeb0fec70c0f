"""CUDA graphs on inputs of mixed sizes."""

import gc

import pytest
import torch

from sarsynth.core.training.cuda_graphs import wrap_in_cuda_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DEVICE = torch.device("cuda", 0)
TEMPORARY_BYTES = 2**27


def test_mixed_sizes_give_exact_results_and_are_not_captured_again():
    capture_count = 0

    def compute(x):
        nonlocal capture_count
        capture_count += torch.cuda.is_current_stream_capturing()
        return (x + 1).square() - x

    wrapped = wrap_in_cuda_graph(compute, DEVICE)
    inputs = [torch.randn(1, 2, side, side, device=DEVICE) for side in range(8, 48)]
    capture_counts = []
    for _ in range(2):
        outputs = [wrapped(x) for x in inputs]
        torch.testing.assert_close(outputs, [compute(x) for x in inputs], rtol=0, atol=0)
        capture_counts.append(capture_count)
    assert 0 < capture_counts[0] == capture_counts[1] < len(inputs)


def test_graphs_share_one_pool_that_ends_with_them():
    def compute(x):
        return x + torch.ones(TEMPORARY_BYTES // 4, device=DEVICE).max()

    def measure_reserved_bytes():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved(DEVICE)

    # The second round captures after the first pool has ended.
    for _ in range(2):
        initial_bytes = measure_reserved_bytes()
        functions = [wrap_in_cuda_graph(compute, DEVICE) for _ in range(2)]
        outputs = [f(torch.zeros(size, device=DEVICE)) for f in functions for size in range(1, 5)]
        assert all((output == 1).all() for output in outputs)
        assert measure_reserved_bytes() - initial_bytes < 2 * TEMPORARY_BYTES
        del functions
        assert measure_reserved_bytes() - initial_bytes < TEMPORARY_BYTES

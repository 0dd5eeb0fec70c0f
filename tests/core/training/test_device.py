"""Precision selection and out-of-memory detection."""

import pytest
import torch

from sarsynth.core.training.device import (
    get_sampling_dtype,
    has_bfloat16,
    is_out_of_memory,
    use_reduced_precision,
)

CPU = torch.device("cpu")


def test_cpu_without_native_bfloat16_uses_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    with use_reduced_precision(CPU):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
    assert get_sampling_dtype(CPU) == torch.float32


def test_has_bfloat16_asks_the_given_gpu(monkeypatch):
    capabilities = [(7, 5), (8, 6)]
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    assert get_sampling_dtype(torch.device("cuda:0")) == torch.float16
    assert has_bfloat16(torch.device("cuda:1"))


def test_is_out_of_memory_distinguishes_failed_allocation_from_other_errors():
    with pytest.raises(RuntimeError) as allocation_error:
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError) as shape_error:
        torch.ones(2) @ torch.ones(3)
    assert is_out_of_memory(allocation_error.value)
    assert not is_out_of_memory(shape_error.value)

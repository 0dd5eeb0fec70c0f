"""Device selection, numeric precision and device memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

# A failed CPU allocation is a plain RuntimeError, which only its message identifies.
_CPU_OUT_OF_MEMORY_MESSAGES = ("can't allocate memory", "bad_alloc", "could not create a primitive")
_BF16_CAPABILITY = (8, 0)  # Ampere

_is_reduced_precision_allowed = ContextVar("is_reduced_precision_allowed", default=True)


def select_device(name: str | None) -> torch.device:
    """Return the device `name`, such as "cuda:1". None selects CUDA if available, else the CPU."""
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bf16 instructions. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        # `torch.cuda.is_bf16_supported` takes no device, and answers for the current one.
        return torch.cuda.is_available() and (
            bool(torch.version.hip) or torch.cuda.get_device_capability(device) >= _BF16_CAPABILITY
        )
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def use_reduced_precision(device: torch.device) -> torch.autocast:
    """Return a context manager that autocasts to bf16 on `device`.

    Autocast stays disabled without native bf16, and inside `use_full_precision`.
    """
    if _is_reduced_precision_allowed.get() and has_bfloat16(device):
        return torch.autocast(device.type, torch.bfloat16)
    return torch.autocast("cpu", enabled=False)


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Disable `use_reduced_precision` and cuDNN's TF32, as finite differences require."""
    token = _is_reduced_precision_allowed.set(False)
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        _is_reduced_precision_allowed.reset(token)


def get_sampling_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype of inference-only weights: native bf16, else fp16 on a GPU, else fp32."""
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation, on a CPU or a GPU."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(
        message in str(error) for message in _CPU_OUT_OF_MEMORY_MESSAGES
    )


def get_free_memory(device: torch.device) -> float:
    """Return the free bytes of a GPU, including PyTorch's unused cache. For a CPU, infinity."""
    if device.type != "cuda":
        return math.inf
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes + cached_bytes

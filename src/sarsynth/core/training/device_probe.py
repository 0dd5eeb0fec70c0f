"""Checks that a worker's devices can run kernels, and says what to install if they cannot."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

import torch

# `torch.cuda.init` raises one of these on a machine without a GPU (c10/cuda/CUDAFunctions.cpp).
_NO_GPU_MESSAGES = ("Found no NVIDIA driver", "No CUDA GPUs are available")
_OLD_DRIVER_MESSAGE = "driver on your system is too old"
# The values of CUDA_VISIBLE_DEVICES that hide every GPU on purpose.
_NO_VISIBLE_DEVICES = ("", "-1")
_MIN_DRIVER_BY_CUDA_MAJOR = {"12": 525, "13": 580}
# This build has kernels for compute capabilities 5.0 to 9.0.
_CUDA_12_BUILD = "PyTorch's CUDA 12.6 build from https://download.pytorch.org/whl/cu126"
_NVIDIA_SMI_TIMEOUT_SECONDS = 20


class DeviceError(Exception):
    """A device cannot be used. The message says what was found and what to install."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. To run on the CPU instead, set SARSYNTH_DEVICE=cpu")


@dataclass(frozen=True)
class ProbedDevice:
    """A device that has run a kernel. Only a CUDA device has a `model` and `memory_bytes`."""

    name: str
    model: str | None = None
    memory_bytes: int | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.model})" if self.model else self.name


def probe_devices(names: Sequence[str]) -> list[ProbedDevice]:
    """Run a convolution and a matrix product on each of the PyTorch devices `names`.

    With no names, probes the first GPU, or the CPU if the machine has no GPU. Raises `DeviceError`
    for an unusable device, which includes a GPU that is present but that PyTorch cannot open.
    """
    return [_probe_device(name) for name in names or ["cuda" if _is_gpu_present() else "cpu"]]


def _is_gpu_present() -> bool:
    """Unlike `torch.cuda.is_available`, also true with an old driver or a CPU build of PyTorch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in _NO_VISIBLE_DEVICES:
        return False
    if torch.backends.cuda.is_built():
        try:
            torch.cuda.init()
        except Exception as error:  # `_initialize_cuda` reports it.
            if not any(message in str(error) for message in _NO_GPU_MESSAGES):
                return True
        else:
            return True
    return bool(_query_nvidia_smi())


def _probe_device(name: str) -> ProbedDevice:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise DeviceError(f"{name!r} is not a PyTorch device, such as cuda:0") from None
    if device.type == "cuda":
        return _probe_gpu(device.index or 0)
    try:
        _run_kernels(device)
    except Exception as error:  # Each backend that is missing raises another type.
        raise DeviceError(f"cannot use {name}: {_get_first_line(error)}") from error
    return ProbedDevice(device.type if device.type == "cpu" else name)


def _probe_gpu(index: int) -> ProbedDevice:
    name = f"cuda:{index}"
    _initialize_cuda(name)
    if index >= (gpu_count := torch.cuda.device_count()):
        raise DeviceError(f"cannot use {name}: PyTorch finds {gpu_count} GPUs, indexed from 0")
    properties = torch.cuda.get_device_properties(index)
    try:
        _run_kernels(torch.device(name))
    except RuntimeError as error:
        raise DeviceError(
            f"cannot use {name}, {properties.name} with compute capability "
            f"{properties.major}.{properties.minor}: {_get_first_line(error)}. "
            + _suggest_kernel_fix(error, 10 * properties.major + properties.minor)
        ) from error
    return ProbedDevice(name, properties.name, properties.total_memory)


def _initialize_cuda(name: str) -> None:
    if not torch.backends.cuda.is_built():
        raise DeviceError(
            f"cannot use {name}: found {_describe_gpus()}, and PyTorch {torch.__version__} is "
            "built without CUDA. Install a CUDA build from https://pytorch.org/get-started/locally"
        )
    try:
        torch.cuda.init()
    except Exception as error:  # A broken installation raises more than RuntimeError.
        cuda_major = str(torch.version.cuda).partition(".")[0]
        fix = f"Install an NVIDIA driver for CUDA {cuda_major}"
        if min_driver := _MIN_DRIVER_BY_CUDA_MAJOR.get(cuda_major):
            fix += f" (version {min_driver} or later)"
        if _OLD_DRIVER_MESSAGE not in str(error):
            fix += ", and check that CUDA_VISIBLE_DEVICES and any container expose the GPU"
        elif cuda_major != "12":
            fix += f", or with driver {_MIN_DRIVER_BY_CUDA_MAJOR['12']} or later, {_CUDA_12_BUILD}"
        reason = _get_first_line(error).partition(". ")[0]
        raise DeviceError(
            f"cannot use {name}: found {_describe_gpus()}, and PyTorch {torch.__version__} "
            f"reports: {reason}. {fix}"
        ) from error


def _suggest_kernel_fix(error: RuntimeError, capability: int) -> str:
    """`capability` is 75 for compute capability 7.5."""
    if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
        return "Stop the processes that hold its memory, which nvidia-smi lists"
    architectures = torch.cuda.get_arch_list()
    kernels = f"PyTorch {torch.__version__} has kernels for {', '.join(architectures)}"
    # An entry is like sm_75, sm_90a or compute_120.
    built = [int("".join(filter(str.isdigit, architecture))) for architecture in architectures]
    if capability < min(built, default=0):
        return f"{kernels}. Install {_CUDA_12_BUILD}, which supports sm_50 to sm_90"
    return f"{kernels}. Check the GPU with nvidia-smi, and install the latest driver and PyTorch"


def _run_kernels(device: torch.device) -> None:
    """Use PyTorch's own kernels, cuDNN and cuBLAS. `item` waits for their asynchronous errors."""
    ones = torch.ones(1, 1, 8, 8, device=device)
    features = torch.nn.functional.conv2d(ones, ones[..., :3, :3])
    (features @ features).sum().item()


def _describe_gpus() -> str:
    return ", ".join(_query_nvidia_smi()) or "no GPU with nvidia-smi"


def _query_nvidia_smi() -> list[str]:
    """Return each GPU's model and driver version, or nothing without a working driver."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=_NVIDIA_SMI_TIMEOUT_SECONDS
        )
    except OSError, subprocess.SubprocessError:
        return []
    return [line.replace(", ", " with driver ") for line in output.splitlines()]


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")

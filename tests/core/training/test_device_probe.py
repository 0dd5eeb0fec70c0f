"""The device probe. Driver failures are simulated with the messages that PyTorch raises."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from sarsynth.core.training.device_probe import DeviceError, ProbedDevice, probe_devices

NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU"
NO_GPU = "No CUDA GPUs are available"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update"
DRIVER_MISMATCH = "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for"


@pytest.fixture
def cuda_build(monkeypatch, tmp_path):
    """A CUDA 13 build of PyTorch, on a machine without nvidia-smi."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])


@pytest.fixture
def nvidia_smi(cuda_build, tmp_path):
    script = tmp_path / "nvidia-smi"
    script.write_text("#!/bin/sh\necho 'Tesla T4, 535.104.05'\n")
    script.chmod(0o755)


def fail_cuda_init(monkeypatch, message):
    monkeypatch.setattr(torch.cuda, "init", Mock(side_effect=RuntimeError(message)))


def simulate_gpu(monkeypatch, model, major, kernel_error=None):
    """Simulate one GPU, whose kernels run on the CPU or raise `kernel_error`."""
    properties = SimpleNamespace(name=model, major=major, minor=0, total_memory=2**34)
    ones = Mock(return_value=torch.ones(1, 1, 8, 8), side_effect=kernel_error)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize("message", [NO_DRIVER, NO_GPU])
def test_machine_without_gpu_uses_the_cpu(cuda_build, monkeypatch, message):
    fail_cuda_init(monkeypatch, message)
    assert probe_devices([]) == [ProbedDevice("cpu")]
    with pytest.raises(DeviceError, match=r"cuda:0: found no GPU.*Install an NVIDIA driver"):
        probe_devices(["cuda"])


def test_old_driver_is_an_error_that_names_the_versions(nvidia_smi, monkeypatch):
    fail_cuda_init(monkeypatch, OLD_DRIVER)
    expected = r"Tesla T4 with driver 535\.104\.05.*too old.*580 or later.*cu126.*DEVICE=cpu"
    with pytest.raises(DeviceError, match=expected):
        probe_devices([])


@pytest.mark.parametrize("message", [OLD_DRIVER, DRIVER_MISMATCH])
def test_broken_driver_is_an_error_without_nvidia_smi(cuda_build, monkeypatch, message):
    fail_cuda_init(monkeypatch, message)
    with pytest.raises(DeviceError, match=message[:20]):
        probe_devices([])


def test_cpu_build_on_a_machine_with_a_gpu_is_an_error(nvidia_smi, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(DeviceError, match=r"Tesla T4.*built without CUDA"):
        probe_devices([])


def test_unusable_gpu_is_ignored_if_the_cpu_is_chosen_or_the_gpu_is_hidden(nvidia_smi, monkeypatch):
    fail_cuda_init(monkeypatch, OLD_DRIVER)
    assert probe_devices(["cpu"]) == [ProbedDevice("cpu")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert probe_devices([]) == [ProbedDevice("cpu")]


@pytest.mark.parametrize(
    ("major", "message", "expected"),
    [
        (7, NO_KERNEL, r"capability 7\.0: CUDA error: no kernel image.*sm_75.*cu126"),
        (13, NO_KERNEL, "install the latest driver and PyTorch"),
        (8, "CUDA error: out of memory", "Stop the processes that hold its memory"),
    ],
)
def test_failed_kernel_is_an_error_with_its_fix(cuda_build, monkeypatch, major, message, expected):
    simulate_gpu(monkeypatch, "GPU", major, RuntimeError(message))
    with pytest.raises(DeviceError, match=expected):
        probe_devices([])


def test_working_gpu_is_the_default_and_every_listed_device_is_probed(cuda_build, monkeypatch):
    simulate_gpu(monkeypatch, "A100", 8)
    assert probe_devices([]) == [ProbedDevice("cuda:0", "A100", 2**34)]
    with pytest.raises(DeviceError, match="cuda:1: PyTorch finds 1 GPUs"):
        probe_devices(["cuda:0", "cuda:1"])


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "meta", "xla"])
def test_invalid_device_is_an_error_that_names_it(name):
    with pytest.raises(DeviceError, match=name):
        probe_devices([name])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_real_gpu_is_the_default():
    (device,) = probe_devices([])
    assert (device.name, device.model) == ("cuda:0", torch.cuda.get_device_name(0))

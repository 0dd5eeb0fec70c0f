"""Tests of building, saving and loading detectors."""

import pytest
import torch

from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.config import BUILT_IN_ARCHITECTURES, ArchitectureRegistry
from sarsynth.core.detection.factory import build_detector, load_detector, save_detector
from sarsynth.core.errors import InputError

CPU = torch.device("cpu")


def test_build_detector_rejects_gpu_only_architecture_on_cpu():
    with pytest.raises(InputError, match="needs a GPU"):
        build_detector(BUILT_IN_ARCHITECTURES["oriented-reppoints"], ["ship"], CPU)


@pytest.mark.parametrize("name", ["compact", "fcos"])
def test_load_detector_restores_saved_weights(tmp_path, name):
    expected = build_detector(BUILT_IN_ARCHITECTURES[name], ["ship"], CPU)
    save_detector(expected, tmp_path)
    DetectorCard(architecture=name, classes=["ship"], data={}, training={}).write(tmp_path)
    loaded = load_detector(tmp_path, ArchitectureRegistry(tmp_path), CPU)
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict())
    assert not loaded.training


def test_load_detector_rejects_weights_of_another_class_count(tmp_path):
    save_detector(build_detector(BUILT_IN_ARCHITECTURES["compact"], ["ship"], CPU), tmp_path)
    DetectorCard(architecture="compact", classes=["ship", "buoy"], data={}, training={}).write(
        tmp_path
    )
    with pytest.raises(InputError, match=r"weights do not match.*size mismatch"):
        load_detector(tmp_path, ArchitectureRegistry(tmp_path), CPU)

"""Builds detectors from their architecture, and saves and loads their weights."""

import importlib
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.config import Architecture, ArchitectureRegistry, ModelFamily
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.errors import InputError
from sarsynth.core.model_card import WEIGHTS_FILE

# Each module defines `build_model(architecture, classes, initialize_weights)`. It is imported on
# demand, because torchvision and mmrotate are optional dependencies.
_MODEL_MODULES: dict[ModelFamily, str] = {
    "compact": "sarsynth.core.detection.models.compact",
    "fcos": "sarsynth.core.detection.models.fcos",
    "resnet18": "sarsynth.core.detection.models.resnet18",
    "mask_rcnn": "sarsynth.core.detection.models.mask_rcnn",
    "mmrotate": "sarsynth.core.detection.models.mmrotate",
}
_INSTALL_COMMANDS: dict[ModelFamily, str] = {
    "mask_rcnn": "pip install '.[mask-rcnn]'",
    "mmrotate": "make install-mmrotate",
}


def build_detector(
    architecture: Architecture,
    classes: Sequence[str],
    device: torch.device,
    initialize_weights: bool = True,
) -> Detector:
    """Build a detector for `classes` on `device`.

    With `initialize_weights`, it loads the architecture's checkpoint or ImageNet backbone, if
    any; a checkpoint's own classes replace `classes`. Pass False if you load all weights yourself.

    Raises InputError if the architecture requires a GPU, a package or a download that is not
    available.
    """
    if architecture.needs_gpu and device.type != "cuda":
        raise InputError(
            f"{architecture.name} needs a GPU, because mmcv has no CPU kernel for its convex IoU; "
            "choose another detector, or start the worker with --device cuda:0",
            "detector",
        )
    try:
        module = importlib.import_module(_MODEL_MODULES[architecture.family])
    except ModuleNotFoundError as error:
        raise InputError(
            f"{architecture.name} needs {error.name}, which is not installed on the worker; in "
            f"the sarsynth checkout, run `{_INSTALL_COMMANDS[architecture.family]}`",
            "detector",
        ) from None
    return module.build_model(architecture, classes, initialize_weights).to(device)


def load_detector(
    model_directory: Path, architectures: ArchitectureRegistry, device: torch.device
) -> Detector:
    """Load the detector in `model_directory` onto `device`, in evaluation mode.

    Raises InputError if its architecture is unavailable or does not match its weights.
    """
    card = DetectorCard.read(model_directory)
    architecture = architectures.get(card.architecture)
    detector = build_detector(architecture, card.classes, device, initialize_weights=False)
    detector.load_weights(load_file(model_directory / WEIGHTS_FILE), module=detector)
    detector.horizontal_boxes = card.horizontal_boxes
    return detector.eval()


def save_detector(detector: Detector, model_directory: Path) -> None:
    """Write the weights of `detector` to `model_directory`. The caller writes the model card."""
    # Heads may share a layer, and safetensors rejects tensors that share memory.
    weights = {name: tensor.contiguous().clone() for name, tensor in detector.state_dict().items()}
    save_file(weights, model_directory / WEIGHTS_FILE)

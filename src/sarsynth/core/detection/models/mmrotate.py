"""Wraps any model that an mmrotate config describes as a `Detector`."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import mmrotate
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine import Config
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from mmrotate.structures import QuadriBoxes
from mmrotate.utils import register_all_modules
from torch import Tensor, nn

from sarsynth.core.data.crops import Crop
from sarsynth.core.detection.config import Architecture
from sarsynth.core.detection.models.resnet import ResNetDetector, load_imagenet_weights
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection

_BUILT_IN_CONFIG_DIRECTORY = Path(mmrotate.__file__).parent / ".mim" / "configs"
_TORCHVISION_RESNET50_URI = "torchvision://resnet50"
# The methods with which refinement detectors, such as R3Det, pass boxes to their next stage.
_REFINEMENT_METHOD_NAMES = ("filter_bboxes", "refine_bboxes")

register_all_modules()
MMLogger.get_instance("sarsynth", log_level="ERROR")


class MmrotateDetector(ResNetDetector):
    """The model of an mmrotate `config`, which is modified in place to have `classes`.

    With `resize_inputs`, slices are resized as in the config's test pipeline.
    """

    def __init__(self, config: Config, classes: Sequence[str], resize_inputs: bool) -> None:
        super().__init__(classes)
        for section in _iter_nested_dicts(config.model):
            if "num_classes" in section:
                section["num_classes"] = len(classes)
        config.model.backbone.init_cfg = None
        self.model = revert_sync_batchnorm(MODELS.build(config.model))
        self._box_conversions = _find_box_conversions(config)
        self._resize_scale = _find_resize_scale(config) if resize_inputs else None

    def get_scale_factor(self, width: int, height: int) -> float:
        """Return the largest factor at which the input fits the config's `Resize` scale, or 1."""
        if self._resize_scale is None:
            return 1.0
        long_side_factor = np.max(self._resize_scale) / max(width, height)
        short_side_factor = np.min(self._resize_scale) / min(width, height)
        return float(min(long_side_factor, short_side_factor))

    def compute_loss(self, crops: Sequence[Crop]) -> Tensor:
        """Return the sum of the losses that the config defines."""
        total_loss, _ = self.model.parse_losses(self._run_model(crops, "loss"))
        return total_loss

    def detect(self, crop: Crop, min_score: float) -> list[Detection]:
        """Return the model's predictions with `score >= min_score`, except degenerate boxes."""
        instances = self._run_model([crop], "predict")[0].pred_instances
        detections = []
        for coordinates, class_index, score in zip(
            get_box_tensor(instances.bboxes).tolist(),
            instances.labels,
            instances.scores.tolist(),
            strict=True,
        ):
            if score >= min_score and (box := _decode_box(coordinates, self.classes[class_index])):
                detections.append(Detection(box, score))
        return detections

    def get_neck_and_head(self) -> list[nn.Module]:
        """Return every top-level module except the backbone."""
        return [module for name, module in self.model.named_children() if name != "backbone"]

    def get_proposal_methods(self) -> list[tuple[object, str]]:
        """Return the model's box refinement methods, and its RPN's decoder if it has an RPN."""
        methods: list[tuple[object, str]] = [
            (module, name)
            for module in self.model.modules()
            for name in _REFINEMENT_METHOD_NAMES
            if hasattr(module, name)
        ]
        if rpn_head := getattr(self.model, "rpn_head", None):
            methods.append((rpn_head, "predict_by_feat"))
        return methods

    def _run_model(self, crops: Sequence[Crop], mode: Literal["loss", "predict"]) -> Any:
        batch = {
            "inputs": [self.build_input_image(crop) * 255 for crop in crops],
            "data_samples": [self._build_data_sample(crop) for crop in crops],
        }
        is_training = mode == "loss"
        return self.model(**self.model.data_preprocessor(batch, is_training), mode=mode)

    def _build_data_sample(self, crop: Crop) -> Any:
        boxes, class_indices = self.select_targets(crop)
        corners = np.reshape([box.corners for box in boxes], (-1, 8))
        target_boxes = QuadriBoxes(torch.tensor(corners, dtype=torch.float32))
        for box_type in self._box_conversions:
            target_boxes = target_boxes.convert_to(box_type)
        shape = crop.sqrt_amplitude.shape
        return DetDataSample(
            metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)},
            gt_instances=InstanceData(bboxes=target_boxes, labels=class_indices),
            ignored_instances=InstanceData(bboxes=target_boxes[:0], labels=class_indices[:0]),
        )


def _iter_nested_dicts(value: object) -> Iterator[dict[str, Any]]:
    """Yield every dict in a tree of dicts, lists and tuples, in pre-order."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iter_nested_dicts(item)


def _find_box_conversions(config: Config) -> list[str]:
    """Return the box types to which the training pipeline converts quadrilaterals, in order.

    A pipeline with no conversion trains on quadrilaterals, as DOTA's annotations are.
    """
    sections = list(_iter_nested_dicts(config.get("train_dataloader", {})))
    if not sections:
        return ["rbox"]
    return [
        section["box_type_mapping"]["gt_bboxes"]
        for section in sections
        if "box_type_mapping" in section
    ]


def _find_resize_scale(config: Config) -> int | Sequence[int] | None:
    """Return the `scale`, in pixels, of the test pipeline's first resize transform, if any."""
    pipelines = [config.get("test_dataloader", {}), config.get("test_pipeline", [])]
    for section in _iter_nested_dicts(pipelines):
        if str(section.get("type")).endswith("Resize"):
            return section["scale"]
    return None


def _decode_box(coordinates: list[float], label: str) -> Box | None:
    """Convert four corners, or `(cx, cy, w, h, radians)`. Return None for a degenerate box."""
    try:
        if len(coordinates) == 8:
            return Box.from_corners(coordinates, label)
        cx, cy, w, h, angle_rad = coordinates
        return Box(cx, cy, w, h, math.degrees(angle_rad), label)
    except ValueError:
        return None


def build_model(
    architecture: Architecture, classes: Sequence[str], initialize_weights: bool
) -> MmrotateDetector:
    """Return the detector that `architecture.config` describes.

    With `initialize_weights`, it loads `architecture.checkpoint` and takes its classes, or, if
    there is no checkpoint, is initialized as the config specifies. Raises InputError if the
    checkpoint does not match the config, or if its class names are required but not recorded.
    """
    assert architecture.config is not None
    # Joining an absolute path, which a registered config has, discards the directory.
    config = Config.fromfile(_BUILT_IN_CONFIG_DIRECTORY / architecture.config)
    if initialize_weights and architecture.checkpoint:
        return _load_checkpoint(config, architecture.checkpoint, classes)
    # Read before the constructor clears it.
    backbone_init = config.model.backbone.get("init_cfg")
    is_registered = architecture.config.is_absolute()
    detector = MmrotateDetector(config, classes, resize_inputs=is_registered)
    if initialize_weights:
        _initialize_model(detector.model, backbone_init)
    return detector


def _initialize_model(model: Any, backbone_init: dict[str, Any] | None) -> None:
    """Initialize `model`, where `backbone_init` is the `init_cfg` of its backbone."""
    # The built-in configs, and most that inherit from them, name torchvision's ImageNet weights.
    # The Hugging Face weights that Mask R-CNN also uses are loaded in their place.
    if backbone_init and backbone_init.get("checkpoint") == _TORCHVISION_RESNET50_URI:
        model.init_weights()
        load_imagenet_weights(model.backbone)
        return
    if backbone_init:
        model.backbone.init_cfg = backbone_init
    model.init_weights()


def _load_checkpoint(
    config: Config, checkpoint_path: Path, dataset_classes: Sequence[str]
) -> MmrotateDetector:
    # mmengine pickles its logs with the weights, so `weights_only=True` would reject the file.
    # Only the operator can register a checkpoint, so it is as trusted as the config.
    checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=False)
    dataset_metadata = checkpoint.get("meta", {}).get("dataset_meta", {})
    sections = [dataset_metadata, *_iter_nested_dicts(config.to_dict())]
    classes = next((section["classes"] for section in sections if section.get("classes")), None)
    if classes is None and len(dataset_classes) > 1:
        raise InputError(
            "neither the checkpoint nor the config lists the class names, so the order of the "
            f"dataset's {len(dataset_classes)} classes is unknown; add "
            "`metainfo = dict(classes=(...))` to the config",
            "detector",
        )
    detector = MmrotateDetector(config, classes or dataset_classes, resize_inputs=True)
    detector.load_weights(checkpoint.get("state_dict", checkpoint), module=detector.model)
    return detector

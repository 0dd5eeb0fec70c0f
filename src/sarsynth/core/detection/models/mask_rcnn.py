"""torchvision's Mask R-CNN as a rotated detector, as in Kim et al.

In training, each rotated box is rasterized as its instance mask. In inference, each predicted mask
is converted to its minimum-area rectangle.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from sarsynth.core.data.crops import Crop
from sarsynth.core.detection.config import Architecture
from sarsynth.core.detection.models.resnet import ResNetDetector, load_imagenet_weights
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from sarsynth.core.geometry.nms import Detection

_MASK_THRESHOLD = 0.5


class _NoResizeTransform(GeneralizedRCNNTransform):  # type: ignore[misc]
    """Normalizes and batches images at their own resolution, ignoring `min_size` and `max_size`."""

    def resize(self, image: Tensor, target: object = None) -> tuple[Tensor, object]:
        return image, target


class MaskRcnnDetector(ResNetDetector):
    """The `mask-rcnn` architecture. Its label IDs start at 1, because 0 is the background."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes)
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
        self.model = MaskRCNN(backbone, num_classes=1 + len(classes))
        default_transform = self.model.transform
        self.model.transform = _NoResizeTransform(
            min_size=1,
            max_size=1,
            image_mean=default_transform.image_mean,
            image_std=default_transform.image_std,
        )

    def compute_loss(self, crops: Sequence[Crop]) -> Tensor:
        """Return the sum of the RPN, classification, box and mask losses."""
        # The batch norms are frozen, so the mode only selects between losses and detections.
        self.model.train()
        images = [self.build_input_image(crop) for crop in crops]
        targets = [self._build_target(crop) for crop in crops]
        return torch.stack(list(self.model(images, targets).values())).sum()

    def detect(self, crop: Crop, min_score: float) -> list[Detection]:
        """Return the minimum-area rectangle of each non-empty predicted mask."""
        self.model.eval()
        self.model.roi_heads.score_thresh = min_score
        (output,) = self.model([self.build_input_image(crop)])
        masks = (output["masks"][:, 0] > _MASK_THRESHOLD).byte().cpu().numpy()
        detections = []
        for mask, label_id, score in zip(masks, output["labels"], output["scores"], strict=True):
            if mask.any():
                (cx, cy), (w, h), angle_deg = cv2.minAreaRect(cv2.findNonZero(mask))
                # OpenCV's rectangle passes through the centers of the outermost pixels.
                box = Box(cx + 0.5, cy + 0.5, w + 1, h + 1, angle_deg, self.classes[label_id - 1])
                detections.append(Detection(box, float(score)))
        return detections

    def get_neck_and_head(self) -> list[nn.Module]:
        """Return the FPN, the RPN and the RoI heads."""
        return [self.model.backbone.fpn, self.model.rpn, self.model.roi_heads]

    def get_proposal_methods(self) -> list[tuple[object, str]]:
        """Return the RPN's proposal filter."""
        return [(self.model.rpn, "filter_proposals")]

    def _build_target(self, crop: Crop) -> dict[str, Tensor]:
        height, width = crop.sqrt_amplitude.shape
        boxes, class_indices = self.select_targets(crop)
        corners = np.reshape([box.corners for box in boxes], (-1, 4, 2)).clip(0, (width, height))
        boxes_xyxy = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        masks = np.reshape(
            [render_box_mask([box], width, height) > _MASK_THRESHOLD for box in boxes],
            (-1, height, width),
        )
        return {
            "boxes": torch.tensor(boxes_xyxy, dtype=torch.float32, device=self.device),
            "masks": torch.tensor(masks, dtype=torch.uint8, device=self.device),
            "labels": class_indices + 1,
        }


def build_model(
    architecture: Architecture, classes: Sequence[str], initialize_weights: bool
) -> MaskRcnnDetector:
    """Return a Mask R-CNN. With `initialize_weights`, its backbone has ImageNet weights."""
    detector = MaskRcnnDetector(classes)
    if initialize_weights:
        load_imagenet_weights(detector.model.backbone.body)
    return detector

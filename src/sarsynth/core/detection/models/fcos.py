"""A small rotated FCOS (Tian et al., 2019): a second detector that trains on a CPU.

It checks that a result is not specific to the compact detector, so the designs differ: this one
reads linear amplitude, has residual blocks, trains with AdamW, and treats every cell inside a box
as a positive. Each output cell predicts a logit for each class, a centerness logit, and six box
parameters:

    0, 1  offset from the cell's center to the box's center, x and y, in _BOX_UNIT_PIXELS
    2, 3  log(long side / _BOX_UNIT_PIXELS) and log(short side / _BOX_UNIT_PIXELS)
    4, 5  cos and sin of twice the heading, so that headings 180° apart are equal
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sarsynth.core.data.crops import Crop, RandomCropSampler, downsample_image
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.config import Architecture
from sarsynth.core.detection.models.base import Detector, compute_crop_size
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, rasterize_box
from sarsynth.core.geometry.nms import Detection, apply_nms
from sarsynth.core.training.device import use_reduced_precision

_STRIDE_PIXELS = 8  # side of an output cell
_MAX_CROP_PIXELS = 192
_PRIOR_LOGIT = -4.6  # an untrained network's class probability is about 0.01

_BOX_PARAMETER_COUNT = 6
_BOX_UNIT_PIXELS = 16
_MAX_PARAMETER_MAGNITUDE = 9  # keeps the decoded sides finite
_MIN_HALF_SIDE_CELLS = 0.75  # so that every box contains the center of a cell

_MAX_DETECTIONS = 600  # per tile, before NMS
_NMS_IOU_THRESHOLD = 0.1


class _Targets(NamedTuple):
    """The training targets of one crop. Rows and columns count output cells."""

    one_hot_classes: FloatImage  # (rows, columns, classes); all 0 on the background
    loss_mask: FloatImage  # (rows, columns); the weight of the classification loss
    centerness: FloatImage  # (rows, columns); 1 at a box's center, 0 at its edge
    box_parameters: FloatImage  # (rows, columns, 6)


def _build_conv_norm(
    in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(
        in_channels, out_channels, 3, stride=stride, padding=dilation, dilation=dilation, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _build_conv_norm(channels, channels, dilation=dilation),
            nn.ReLU(),
            _build_conv_norm(channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.layers(features)).relu()


class FcosDetector(Detector):
    """The `fcos` architecture: a dilated residual backbone and one dense head at stride 8."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes)
        self.backbone = nn.Sequential(
            _build_conv_norm(1, 8, stride=2),
            nn.ReLU(),
            _build_conv_norm(8, 32, stride=2),
            nn.ReLU(),
            _build_conv_norm(32, 64, stride=2),
            nn.ReLU(),
            _ResidualBlock(64),
            _ResidualBlock(64, dilation=2),
            _ResidualBlock(64, dilation=4),
        )
        output_channels = len(classes) + 1 + _BOX_PARAMETER_COUNT
        self.head = nn.Sequential(_ResidualBlock(64), nn.Conv2d(64, output_channels, 1))

    def forward(self, sqrt_amplitude: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map images `(N, 1, H, W)` to class logits, centerness logits and box parameters.

        Their shapes are `(N, H/8, W/8, classes)`, `(N, H/8, W/8)` and `(N, H/8, W/8, 6)`.
        """
        with use_reduced_precision(sqrt_amplitude.device):
            normalized = (4 * sqrt_amplitude**2 - 0.5).contiguous(memory_format=torch.channels_last)
            output = self.head(self.backbone(normalized)).float()
        class_logits, centerness_logits, box_parameters = output.permute(0, 2, 3, 1).split(
            [len(self.classes), 1, _BOX_PARAMETER_COUNT], dim=3
        )
        return class_logits + _PRIOR_LOGIT, centerness_logits[..., 0], box_parameters

    def create_crop_sampler(self, slices: Sequence[Slice]) -> RandomCropSampler:
        """Return a sampler of crops of up to 192 pixels, half of them rotated and rescaled."""
        size = compute_crop_size(slices, _MAX_CROP_PIXELS)
        return RandomCropSampler(slices, size, scale=1, on_target_fraction=0.6, warp_fraction=0.5)

    def get_neck_and_head(self) -> list[nn.Module]:
        """Return the head. This architecture has no neck."""
        return [self.head]

    def compute_loss(self, crops: Sequence[Crop]) -> Tensor:
        """Return the sum of the classification, centerness and box regression losses."""
        targets = [self._build_targets(crop) for crop in crops]
        images = self._stack_batch([crop.sqrt_amplitude[None] for crop in crops])
        one_hot_classes = self._stack_batch([target.one_hot_classes for target in targets])
        loss_mask = self._stack_batch([target.loss_mask for target in targets])
        centerness = self._stack_batch([target.centerness for target in targets])
        box_parameters = self._stack_batch([target.box_parameters for target in targets])
        class_logits, centerness_logits, predicted_parameters = self(images)
        positive_mask = one_hot_classes.amax(dim=3)

        # Focal loss: Lin et al. (2017), equation 5, with alpha 0.25 and gamma 2.
        cross_entropy = functional.binary_cross_entropy_with_logits(
            class_logits, one_hot_classes, reduction="none"
        )
        alpha = 0.75 - 0.5 * one_hot_classes
        focal_loss = alpha * (class_logits.sigmoid() - one_hot_classes) ** 2 * cross_entropy
        centerness_loss = functional.binary_cross_entropy_with_logits(
            centerness_logits, centerness, weight=positive_mask, reduction="sum"
        )
        score_loss = (focal_loss.sum(dim=3) * loss_mask).sum() + centerness_loss

        box_errors = (predicted_parameters - box_parameters).abs().sum(dim=3)
        box_loss = (box_errors * centerness).sum() / centerness.sum().clamp_min(1)
        return score_loss / positive_mask.sum().clamp_min(1) + box_loss

    def detect(self, crop: Crop, min_score: float) -> list[Detection]:
        """Decode the 600 highest scores (class probability times centerness), and apply NMS."""
        image = torch.from_numpy(crop.sqrt_amplitude)[None, None].to(self.device)
        class_logits, centerness_logits, parameters = (output[0].cpu() for output in self(image))
        scores = class_logits.sigmoid() * centerness_logits.sigmoid()[..., None]
        top_scores, flat_indices = scores.flatten().topk(min(_MAX_DETECTIONS, scores.numel()))
        detections = []
        for score, flat_index in zip(top_scores.tolist(), flat_indices.tolist(), strict=True):
            if score >= min_score:
                row, column, class_index = map(int, np.unravel_index(flat_index, scores.shape))
                box = _decode_box(parameters[row, column], row, column, self.classes[class_index])
                detections.append(Detection(box, score))
        return apply_nms(detections, _NMS_IOU_THRESHOLD)

    def _stack_batch(self, arrays: Sequence[FloatImage]) -> Tensor:
        return torch.from_numpy(np.array(arrays)).to(self.device)

    def _build_targets(self, crop: Crop) -> _Targets:
        height, width = (side // _STRIDE_PIXELS for side in crop.sqrt_amplitude.shape)
        one_hot_classes = np.zeros((height, width, len(self.classes)), np.float32)
        centerness = np.zeros((height, width), np.float32)
        box_parameters = np.zeros((height, width, _BOX_PARAMETER_COUNT), np.float32)
        cell_y, cell_x = (np.mgrid[:height, :width] + 0.5) * _STRIDE_PIXELS
        for box in crop.boxes or ():
            grid_box = box.transform(np.eye(2, 3) / _STRIDE_PIXELS)
            region, _, along, across = rasterize_box(grid_box, width, height)
            # Tian et al., equation 3. At a distance d from the center, where the edge is at 1,
            # the ratio of the distances to the nearer and the farther edge is (1 - d) / (1 + d).
            along = along / max(grid_box.w / 2, _MIN_HALF_SIDE_CELLS)
            across = across / max(grid_box.h / 2, _MIN_HALF_SIDE_CELLS)
            along_ratio = (1 - along).clip(0) / (1 + along)
            across_ratio = (1 - across).clip(0) / (1 + across)
            box_centerness = np.sqrt(along_ratio * across_ratio)

            # Where boxes overlap, a cell regresses the box with the highest centerness.
            is_assigned = box_centerness > centerness[region]
            centerness[region][is_assigned] = box_centerness[is_assigned]
            class_index = self.classes.index(box.label)
            one_hot_classes[region][is_assigned] = np.eye(len(self.classes))[class_index]
            encoded = np.broadcast_arrays(
                (box.cx - cell_x[region]) / _BOX_UNIT_PIXELS,
                (box.cy - cell_y[region]) / _BOX_UNIT_PIXELS,
                *np.log(np.array([max(box.w, box.h), min(box.w, box.h)]) / _BOX_UNIT_PIXELS),
                math.cos(2 * box.heading_rad),
                math.sin(2 * box.heading_rad),
            )
            box_parameters[region][is_assigned] = np.stack(encoded, axis=2)[is_assigned]
        loss_mask = downsample_image(crop.annotated_mask * crop.valid_mask, _STRIDE_PIXELS)
        return _Targets(one_hot_classes, loss_mask, centerness, box_parameters)


def _decode_box(parameters: Tensor, row: int, column: int, label: str) -> Box:
    """Return the box that the cell at `row` and `column` predicts with its six `parameters`."""
    clamped = parameters.clamp(-_MAX_PARAMETER_MAGNITUDE, _MAX_PARAMETER_MAGNITUDE)
    offset_x, offset_y, log_long_side, log_short_side, cos, sin = clamped.tolist()
    return Box(
        cx=(column + 0.5) * _STRIDE_PIXELS + offset_x * _BOX_UNIT_PIXELS,
        cy=(row + 0.5) * _STRIDE_PIXELS + offset_y * _BOX_UNIT_PIXELS,
        w=_BOX_UNIT_PIXELS * math.exp(log_long_side),
        h=_BOX_UNIT_PIXELS * math.exp(log_short_side),
        angle_deg=math.degrees(math.atan2(sin, cos)) / 2,
        label=label,
    )


def build_model(
    architecture: Architecture, classes: Sequence[str], initialize_weights: bool
) -> FcosDetector:
    """Return an FCOS detector with random weights. It has no pretrained ones."""
    return FcosDetector(classes)

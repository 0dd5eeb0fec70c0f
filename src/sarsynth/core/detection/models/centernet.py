"""The neck, head, loss and decoding of a rotated CenterNet (Zhou et al., 2019), for any backbone.

Each output cell predicts a center logit for each class, and six box parameters:

    0, 1  offset from the cell's center to the box's center, x and y, in _OFFSET_UNIT_PIXELS
    2     log(long side / _LONG_SIDE_UNIT_PIXELS)
    3     log(short side / _SHORT_SIDE_UNIT_PIXELS)
    4, 5  cos and sin of twice the heading, so that headings 180° apart are equal
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from sarsynth.core.data.crops import Crop, downsample_image
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, rasterize_box
from sarsynth.core.geometry.nms import Detection, apply_nms
from sarsynth.core.training.device import use_reduced_precision
from sarsynth.core.training.optimizers import MatrixConv

_STRIDE_PIXELS = 4  # side of an output cell
_PRIOR_LOGIT = -4  # an untrained network scores about 0.02
_LOG_GAIN_STD = 0.2  # of the random brightness augmentation
_BOX_LOSS_WEIGHT = 2

_BOX_PARAMETER_COUNT = 6
_OFFSET_UNIT_PIXELS = 8
_LONG_SIDE_UNIT_PIXELS = 40
_SHORT_SIDE_UNIT_PIXELS = 16
_MAX_LOG_SIDE = 5

_MAX_DETECTIONS = 2000  # per tile, before NMS
_NMS_IOU_THRESHOLD = 0.2


class _Targets(NamedTuple):
    """The training targets of one crop. Rows and columns count output cells."""

    heatmap: FloatImage  # (classes, rows, columns); 1 at each box's center
    negative_mask: FloatImage  # (1, rows, columns); the weight of the loss off the centers
    box_parameters: FloatImage  # (6, rows, columns)
    box_weights: FloatImage  # (rows, columns); sums to 1 over each isolated box


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Module:
    """Return a convolution that Muon trains, followed by batch normalization and ReLU."""
    convolution = MatrixConv(in_channels, out_channels, kernel_size, stride)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def build_downsampling_stage(in_channels: int, out_channels: int) -> nn.Module:
    """Return three convolution blocks, of which the first halves the height and width."""
    return nn.Sequential(
        build_conv_block(in_channels, out_channels, kernel_size=2, stride=2),
        build_conv_block(out_channels, out_channels),
        build_conv_block(out_channels, out_channels),
    )


def _build_neck_block(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        build_conv_block(in_channels, in_channels),
        build_conv_block(in_channels, out_channels, kernel_size=1),
    )


class CenterNetDetector(Detector):
    """A top-down neck and one dense head at stride 4. A subclass supplies the backbone.

    Args:
        classes: The class names.
        backbone: Consecutive stages, which map a one-channel image to the feature pyramid.
        pyramid_channels: The channel counts of the pyramid, at strides 4, 8, 16 and 32.
    """

    def __init__(
        self, classes: Sequence[str], backbone: nn.ModuleList, pyramid_channels: Sequence[int]
    ) -> None:
        super().__init__(classes)
        stride_4, stride_8, stride_16, stride_32 = pyramid_channels
        # The attribute names are state dict keys in stored models.
        self.backbone = backbone
        self.neck = nn.ModuleList(
            [
                build_conv_block(stride_32, stride_16, kernel_size=1),
                _build_neck_block(stride_16, stride_8),
                _build_neck_block(stride_8, stride_4),
            ]
        )
        self.head = build_conv_block(stride_4, stride_4)
        # The output projection.
        self.write = nn.Conv2d(stride_4, len(classes) + _BOX_PARAMETER_COUNT, 1)
        # The learned x offset of annotations from their targets, in _OFFSET_UNIT_PIXELS. Flip
        # augmentation negates that offset, which would otherwise turn it into label noise.
        self.lean = nn.Parameter(torch.zeros(()))

    def forward(self, sqrt_amplitude: Tensor) -> tuple[Tensor, Tensor]:
        """Map images `(N, 1, H, W)` to center logits and box parameters.

        Their shapes are `(N, classes, H/4, W/4)` and `(N, 6, H/4, W/4)`.
        """
        with use_reduced_precision(sqrt_amplitude.device):
            pyramid = self._compute_feature_pyramid(sqrt_amplitude)
            features = pyramid.pop()
            for block in self.neck:
                features = pyramid.pop() + functional.interpolate(block(features), scale_factor=2)
            features = self.head(features)
        output = self.write(features.float())
        class_count = len(self.classes)
        return output[:, :class_count] + _PRIOR_LOGIT, output[:, class_count:]

    def _compute_feature_pyramid(self, sqrt_amplitude: Tensor) -> list[Tensor]:
        """Map images `(N, 1, H, W)` to the output of each stage of the backbone."""
        normalized = (sqrt_amplitude - 0.3) * 5
        features = normalized.contiguous(memory_format=torch.channels_last)
        pyramid = []
        for stage in self.backbone:
            features = stage(features)
            pyramid.append(features)
        return pyramid

    def get_neck_and_head(self) -> list[nn.Module]:
        """Return the neck, the head and the output projection."""
        return [self.neck, self.head, self.write]

    def load_parent_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load `weights`, which have these classes, or one class that every class then copies."""
        expanded = dict(weights)
        for name in ("write.weight", "write.bias"):
            logit_rows, box_rows = weights[name].tensor_split([-_BOX_PARAMETER_COUNT])
            logit_rows = logit_rows.expand(len(self.classes), *logit_rows.shape[1:])
            expanded[name] = torch.cat([logit_rows, box_rows])
        super().load_parent_weights(expanded)

    def compute_loss(self, crops: Sequence[Crop]) -> Tensor:
        """Return the focal loss of the centers plus the weighted L1 loss of the box parameters."""
        return self._compute_batch_loss(*self._build_batch(crops, np.ones(len(crops))))

    def build_training_loss(
        self, crops: Sequence[Crop], rng: np.random.Generator
    ) -> Callable[[slice], Tensor]:
        """Return the loss of a range of `crops`, each with a random gain."""
        batch = self._build_batch(crops, rng.lognormal(0, _LOG_GAIN_STD, len(crops)))
        return lambda rows: self._compute_batch_loss(*(tensor[rows] for tensor in batch))

    def _build_batch(self, crops: Sequence[Crop], gains: NDArray[np.float64]) -> list[Tensor]:
        """Return the arguments of `_compute_batch_loss`, on the CPU."""
        images = [crop.sqrt_amplitude[None] * gain for crop, gain in zip(crops, gains, strict=True)]
        flip_signs = [[[-1 if crop.mirrored else 1]] for crop in crops]
        targets = zip(*map(self._build_targets, crops), strict=True)
        return [
            torch.from_numpy(np.array(values, np.float32))
            for values in (images, flip_signs, *targets)
        ]

    def _compute_batch_loss(self, *batch: Tensor) -> Tensor:
        images, flip_signs, heatmaps, negative_masks, box_parameters, box_weights = (
            tensor.to(self.device) for tensor in batch
        )
        logits, predicted_parameters = self(images)
        box_errors = _compute_box_errors(
            predicted_parameters, box_parameters, x_bias=self.lean * flip_signs
        )
        box_loss = (box_errors * box_weights).sum() / box_weights.sum().clamp_min(1)
        return _compute_focal_loss(logits, heatmaps, negative_masks) + _BOX_LOSS_WEIGHT * box_loss

    def detect(self, crop: Crop, min_score: float) -> list[Detection]:
        """Decode the 2,000 highest local maxima of the score map, and apply NMS."""
        scores, parameters = self._predict_maps(crop)

        # Convert the offsets to the coordinates of the box centers.
        _, row_count, column_count = scores.shape
        cell_x = (torch.arange(column_count) + 0.5) * _STRIDE_PIXELS
        cell_y = (torch.arange(row_count) + 0.5) * _STRIDE_PIXELS
        parameters[0] = (parameters[0] + self.lean.cpu()) * _OFFSET_UNIT_PIXELS + cell_x
        parameters[1] = parameters[1] * _OFFSET_UNIT_PIXELS + cell_y[:, None]

        # The 3x3 cells around a peak regress the same box, so their weighted mean has less noise.
        weights = scores.amax(dim=0, keepdim=True) ** 2 + 1e-12
        parameters = functional.avg_pool2d(parameters * weights, 3, stride=1, padding=1)
        parameters /= functional.avg_pool2d(weights, 3, stride=1, padding=1)

        local_maxima = functional.max_pool2d(scores, 3, stride=1, padding=1)
        peak_mask = (scores == local_maxima) & (scores >= min_score)
        peak_scores, order = scores[peak_mask].sort(descending=True, stable=True)
        class_indices, rows, columns = peak_mask.nonzero()[order[:_MAX_DETECTIONS]].T
        detections = [
            Detection(_decode_box(box_parameters, self.classes[class_index]), score)
            for box_parameters, class_index, score in zip(
                parameters[:, rows, columns].T.tolist(),
                class_indices.tolist(),
                peak_scores[:_MAX_DETECTIONS].tolist(),
                strict=True,
            )
        ]
        return apply_nms(detections, _NMS_IOU_THRESHOLD)

    def _predict_maps(self, crop: Crop) -> tuple[Tensor, Tensor]:
        """Return scores `(classes, H/4, W/4)` and box parameters `(6, H/4, W/4)`, on the CPU."""
        logits, parameters = self(self._convert_to_tensor(crop.sqrt_amplitude[None, None]))
        return logits[0].sigmoid().cpu(), parameters[0].cpu()

    def _convert_to_tensor(self, array: FloatImage) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _build_targets(self, crop: Crop) -> _Targets:
        height, width = (side // _STRIDE_PIXELS for side in crop.sqrt_amplitude.shape)
        heatmap = np.zeros((len(self.classes), height, width), np.float32)
        box_parameters = np.zeros((_BOX_PARAMETER_COUNT, height, width), np.float32)
        box_weights = np.zeros((height, width), np.float32)
        negative_mask = downsample_image(crop.annotated_mask * crop.valid_mask, _STRIDE_PIXELS)
        cell_centers = (np.arange(max(height, width), dtype=np.float32) + 0.5) * _STRIDE_PIXELS
        for box in crop.boxes or ():
            grid_box = box.transform(np.eye(2, 3) / _STRIDE_PIXELS)
            (rows, columns), coverage, along, across = rasterize_box(grid_box, width, height)
            if not (0 <= grid_box.cx < width and 0 <= grid_box.cy < height):
                # A target that is centered outside the crop is neither positive nor negative.
                negative_mask[rows, columns] *= 1 - coverage
                continue
            # Sigma is 1/6 of each side, and at least half a cell: 1 / (2 * (1/6)²) = 18.
            squared_distance = (along / max(grid_box.w, 3)) ** 2
            squared_distance = squared_distance + (across / max(grid_box.h, 3)) ** 2
            gaussian = np.exp(-18 * squared_distance)
            gaussian /= gaussian.max()

            # Where boxes overlap, a cell regresses the box with the highest Gaussian.
            is_assigned = gaussian > heatmap[:, rows, columns].max(axis=0)
            offset_x = (box.cx - cell_centers[columns]) / _OFFSET_UNIT_PIXELS
            offset_y = (box.cy - cell_centers[rows, None]) / _OFFSET_UNIT_PIXELS
            encoded = np.broadcast_arrays(offset_x, offset_y, *_encode_size_and_heading(box))
            np.copyto(
                box_parameters[:, rows, columns], np.array(encoded, np.float32), where=is_assigned
            )
            truncated = gaussian * (gaussian > 0.1)
            np.copyto(box_weights[rows, columns], truncated / truncated.sum(), where=is_assigned)
            class_heatmap = heatmap[self.classes.index(box.label), rows, columns]
            np.maximum(class_heatmap, gaussian, out=class_heatmap)
        return _Targets(heatmap, negative_mask[None], box_parameters, box_weights)


def _compute_focal_loss(logits: Tensor, heatmap: Tensor, negative_mask: Tensor) -> Tensor:
    """Return the penalty-reduced focal loss: Zhou et al., equation 1, with alpha 2 and beta 4."""
    is_center = heatmap == 1
    probability = logits.sigmoid()
    positive_loss = -functional.logsigmoid(logits) * (1 - probability) ** 2
    negative_loss = (
        -functional.logsigmoid(-logits) * probability**2 * (1 - heatmap) ** 4 * negative_mask
    )
    return torch.where(is_center, positive_loss, negative_loss).sum() / is_center.sum().clamp_min(1)


def _compute_box_errors(predicted: Tensor, target: Tensor, x_bias: Tensor) -> Tensor:
    """Return each cell's L1 error, with every term scaled by its approximate cost in IoU.

    `predicted` and `target` have shape `(N, 6, rows, columns)`, `x_bias` has `(N, 1, 1)`, and the
    result has `(N, rows, columns)`.
    """
    error = predicted - target
    dx = (error[:, 0] + x_bias) * _OFFSET_UNIT_PIXELS
    dy = error[:, 1] * _OFFSET_UNIT_PIXELS
    long_side = _LONG_SIDE_UNIT_PIXELS * target[:, 2].exp()
    short_side = _SHORT_SIDE_UNIT_PIXELS * target[:, 3].exp()
    heading = torch.atan2(target[:, 5], target[:, 4]) / 2
    along_error = (dx * heading.cos() + dy * heading.sin()).abs() / long_side
    across_error = (dy * heading.cos() - dx * heading.sin()).abs() / short_side
    # A heading error costs an elongated box more IoU than a square one.
    elongation = ((long_side / short_side - short_side / long_side) / 2).clamp(0.2, 3)
    heading_error = elongation * error[:, 4:].abs().sum(dim=1) / 2
    return 2 * (along_error + across_error) + error[:, 2:4].abs().sum(dim=1) + heading_error


def _encode_size_and_heading(box: Box) -> tuple[float, float, float, float]:
    """Return box parameters 2 to 5."""
    return (
        math.log(max(box.w, box.h) / _LONG_SIDE_UNIT_PIXELS),
        math.log(min(box.w, box.h) / _SHORT_SIDE_UNIT_PIXELS),
        math.cos(2 * box.heading_rad),
        math.sin(2 * box.heading_rad),
    )


def _decode_box(parameters: Sequence[float], label: str) -> Box:
    """Return the box of six `parameters`, of which the first two are its center in pixels."""
    cx, cy, log_long_side, log_short_side, cos, sin = parameters
    long_side = _LONG_SIDE_UNIT_PIXELS * math.exp(min(log_long_side, _MAX_LOG_SIDE))
    short_side = _SHORT_SIDE_UNIT_PIXELS * math.exp(min(log_short_side, _MAX_LOG_SIDE))
    angle_deg = math.degrees(math.atan2(sin, cos)) / 2
    return Box(cx, cy, max(long_side, 1), max(short_side, 1), angle_deg, label)

"""A small binary classifier that predicts whether a given box contains a target.

Its input is a chip: the box and its surroundings, rotated to horizontal and resampled to a fixed
size. Classification is easier than localization, so it recognizes targets that a detector misses.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from sarsynth.core.data.crops import to_sqrt_amplitude
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.metrics import select_background_boxes
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage
from sarsynth.core.training.optimizers import (
    MatrixConv,
    compute_wsd_factor,
    create_muon_optimizers,
    set_learning_rate,
)
from sarsynth.core.training.time_budget import TimeBudget

_CHIP_WIDTH = 48  # pixels
_CHIP_HEIGHT = 32  # pixels
_BOX_LONG_SIDE = 26  # chip pixels
_BOX_SHORT_SIDE = 12  # chip pixels
_OUTPUT_STRIDE = 8  # chip pixels per cell of the last feature map

_BATCH_SIZE = 64
_LEARNING_RATE = 3e-3
_LOG_GAIN_STD = 0.2  # of the brightness augmentation

_CHIPS_PER_CLASS = 12_000  # approximately
_MAX_POSITIVES_PER_BOX = 200
_MAX_RANDOM_NEGATIVES_PER_SLICE = 200
_POSITIONS_PER_BRIGHT_NEGATIVE = 10  # the brightest tenth of the sampled positions is used
_NEGATIVES_PER_FALSE_POSITIVE = 4


def extract_chips(sqrt_amplitude: FloatImage, boxes: Sequence[Box]) -> FloatImage:
    """Return one chip per box, (len(boxes), 32, 48), from the (H, W) image `sqrt_amplitude`.

    Each box maps to the central 26 x 12 pixels of its chip, with its long side horizontal.
    """
    chips = np.empty((len(boxes), _CHIP_HEIGHT, _CHIP_WIDTH), np.float32)
    # Supersampling by 2 averages the speckle of large boxes.
    supersampled_size = np.array([2 * _CHIP_WIDTH, 2 * _CHIP_HEIGHT])
    for chip, box in zip(chips, boxes, strict=True):
        cos, sin = math.cos(box.heading_rad), math.sin(box.heading_rad)
        x_scale = max(box.w, box.h) / _BOX_LONG_SIDE / 2
        y_scale = min(box.w, box.h) / _BOX_SHORT_SIDE / 2
        linear_map = np.array([[cos, -sin], [sin, cos]]) * (x_scale, y_scale)
        # OpenCV has pixel centers at integers; boxes have them at half-integers.
        translation = np.array([box.cx, box.cy]) - 0.5 - linear_map @ (supersampled_size - 1) / 2
        supersampled = cv2.warpAffine(
            sqrt_amplitude,
            np.column_stack([linear_map, translation]),
            supersampled_size.tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REFLECT,
        )
        chip[:] = cv2.resize(
            supersampled, (_CHIP_WIDTH, _CHIP_HEIGHT), interpolation=cv2.INTER_AREA
        )
    return chips


class BoxClassifier(nn.Module):
    """A five-layer CNN that classifies chips as target or background. It runs on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        cell_count = _CHIP_WIDTH * _CHIP_HEIGHT // _OUTPUT_STRIDE**2
        self.layers = nn.Sequential(
            *_build_conv_block(1, 16, kernel_size=4, stride=2),
            *_build_conv_block(16, 32, kernel_size=4, stride=2),
            *_build_conv_block(32, 32, kernel_size=3, stride=1),
            *_build_conv_block(32, 64, kernel_size=2, stride=2),
            *_build_conv_block(64, 64, kernel_size=3, stride=1),
            nn.Flatten(),
            nn.Linear(64 * cell_count, 1),
        )

    def forward(self, chips: Tensor) -> Tensor:
        """Map `chips`, (N, 32, 48), to target logits, (N,)."""
        # Subtracting only part of the mean keeps absolute brightness as a feature.
        normalized = (chips - 0.7 * chips.mean(dim=(1, 2), keepdim=True)) * 5
        return self.layers(normalized[:, None])[:, 0]

    @torch.no_grad()
    def predict_probabilities(
        self, sqrt_amplitude: FloatImage, boxes: Sequence[Box]
    ) -> NDArray[np.float32]:
        """Return the probability that each box contains a target, (len(boxes),).

        The logit is the mean over the chip and its vertical and horizontal flips.
        """
        chips = torch.from_numpy(extract_chips(sqrt_amplitude, boxes))
        logits = (self(chips) + self(chips.flip(1)) + self(chips.flip(2))) / 3
        return logits.sigmoid().numpy()

    def fit(
        self,
        slices: Sequence[Slice],
        detected_boxes: Sequence[Sequence[Box]],
        time_budget: TimeBudget,
        step_count: int,
    ) -> None:
        """Train for at most `step_count` steps, in the second half of `time_budget`.

        `detected_boxes[i]` holds a detector's predictions on `slices[i]`. It may cover only the
        first slices. Raises `InputError` if `slices` has no boxes.
        """
        rng = np.random.default_rng(0)
        positives, negatives = _build_training_chips(slices, detected_boxes, rng)
        labels = torch.arange(2.0).repeat_interleave(_BATCH_SIZE // 2)
        smoothed_labels = 0.01 + 0.98 * labels
        optimizers = create_muon_optimizers(self, learning_rate=0)
        self.train()
        for step in time_budget.iterate(range(step_count), 0.5, 1):
            factor = compute_wsd_factor(step, step / step_count)
            set_learning_rate(optimizers, _LEARNING_RATE * factor)
            self.zero_grad()
            logits = self(_sample_batch(negatives, positives, rng))
            functional.binary_cross_entropy_with_logits(logits, smoothed_labels).backward()
            for optimizer in optimizers:
                optimizer.step()
        self.eval()


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, stride: int
) -> list[nn.Module]:
    convolution = MatrixConv(in_channels, out_channels, kernel_size, stride)
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


def _sample_batch(negatives: FloatImage, positives: FloatImage, rng: np.random.Generator) -> Tensor:
    """Return half a batch of negatives, then half of positives, with random flips and gains."""
    batch = np.concatenate(
        [rng.choice(chips, _BATCH_SIZE // 2) for chips in (negatives, positives)]
    )
    flip_axes = tuple(axis for axis in (1, 2) if rng.random() < 0.5)
    gains = np.exp(rng.normal(0, _LOG_GAIN_STD, (_BATCH_SIZE, 1, 1)))
    return torch.tensor(np.flip(batch, flip_axes) * gains, dtype=torch.float32)


def _build_training_chips(
    slices: Sequence[Slice], detected_boxes: Sequence[Sequence[Box]], rng: np.random.Generator
) -> tuple[FloatImage, FloatImage]:
    """Return positive chips, and negative chips at random, bright and false-positive positions."""
    annotations = [box for source in slices for box in source.boxes or ()]
    if not annotations:
        raise InputError(
            "the label audit needs annotated real slices, but no real training box lies in its "
            "image or in a tagged window; check the boxes of the training split"
        )
    positives_per_box = _CHIPS_PER_CLASS / len(annotations)
    random_negative_count = min(
        math.ceil(_CHIPS_PER_CLASS / len(slices) / 2), _MAX_RANDOM_NEGATIVES_PER_SLICE
    )
    positives = []
    # The constant chip keeps the class nonempty when targets cover every slice.
    negatives = [np.full((1, _CHIP_HEIGHT, _CHIP_WIDTH), 0.1, np.float32)]
    for index, source in enumerate(slices):
        sqrt_amplitude = to_sqrt_amplitude(source.pixels)
        positive_boxes = _sample_positive_boxes(source.boxes or (), positives_per_box, rng)
        positives.append(extract_chips(sqrt_amplitude, positive_boxes))

        candidates = _sample_candidate_boxes(
            sqrt_amplitude, annotations, random_negative_count, rng
        )
        if index < len(detected_boxes):
            for box in select_background_boxes(detected_boxes[index], source):
                candidates += [_jitter_box(box, rng) for _ in range(_NEGATIVES_PER_FALSE_POSITIVE)]
        negatives.append(extract_chips(sqrt_amplitude, select_background_boxes(candidates, source)))
    return np.concatenate(positives), np.concatenate(negatives)


def _sample_positive_boxes(
    annotations: Sequence[Box], mean_copy_count: float, rng: np.random.Generator
) -> list[Box]:
    """Return jittered copies of `annotations`. `mean_copy_count` is rounded stochastically."""
    copies = []
    for box in annotations:
        copies += [box] * min(int(mean_copy_count + rng.random()), _MAX_POSITIVES_PER_BOX)
    return [_jitter_box(box, rng) for box in copies]


def _sample_candidate_boxes(
    sqrt_amplitude: FloatImage, annotations: Sequence[Box], count: int, rng: np.random.Generator
) -> list[Box]:
    """Return copies of random annotations at `count` uniform and `count` bright positions."""
    position_count = count * _POSITIONS_PER_BRIGHT_NEGATIVE
    rows, columns = rng.integers(sqrt_amplitude.shape, size=(position_count, 2)).T
    brightness = cv2.blur(sqrt_amplitude, (7, 7))[rows, columns]
    brightest_indices = np.argsort(-brightness)[:count]
    boxes = []
    for index in (*range(count), *brightest_indices):
        template = annotations[int(rng.integers(len(annotations)))]
        boxes.append(replace(template, cx=columns[index] + 0.5, cy=rows[index] + 0.5))
    return boxes


def _jitter_box(box: Box, rng: np.random.Generator) -> Box:
    """Perturb the center, size and angle of `box`, to imitate annotation noise."""
    side_lengths = max(box.w, box.h), min(box.w, box.h)
    long_offset, short_offset = (rng.normal(0, (0.05, 0.1)) * side_lengths).tolist()
    width, height = (np.exp(rng.normal(0, 0.12, 2)) * (box.w, box.h)).tolist()
    cos, sin = math.cos(box.heading_rad), math.sin(box.heading_rad)
    translated = box.translate(
        long_offset * cos - short_offset * sin, long_offset * sin + short_offset * cos
    )
    return replace(translated, w=width, h=height, angle_deg=box.angle_deg + rng.normal(0, 4))

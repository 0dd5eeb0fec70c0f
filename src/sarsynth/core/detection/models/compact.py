"""A small rotated CenterNet that trains from scratch in minutes on a CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sarsynth.core.data.crops import Crop, RandomCropSampler
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.config import Architecture
from sarsynth.core.detection.models.base import INPUT_SIDE_MULTIPLE, compute_crop_size
from sarsynth.core.detection.models.centernet import (
    CenterNetDetector,
    build_conv_block,
    build_downsampling_stage,
)

_MAX_CROP_PIXELS = 192
# A horizontal flip negates two box parameters: the x offset and the sine.
_FLIP_SIGNS = torch.tensor([-1, 1, 1, 1, 1, -1])[:, None, None]


class CompactDetector(CenterNetDetector):
    """The `compact` architecture: a CenterNet with a plain four-stage backbone."""

    def __init__(self, classes: Sequence[str]) -> None:
        stem = nn.Sequential(
            build_conv_block(1, 32, kernel_size=8, stride=4), build_conv_block(32, 32)
        )
        backbone = nn.ModuleList(
            [
                stem,
                build_downsampling_stage(32, 64),
                build_downsampling_stage(64, 96),
                build_downsampling_stage(96, 128),
            ]
        )
        super().__init__(classes, backbone, pyramid_channels=(32, 64, 96, 128))

    def extract_features(self, source: Slice) -> Tensor:
        """Return the backbone's stride-16 features of the padded slice: `(96, H/16, W/16)`."""
        image = torch.from_numpy(Crop.from_slice(source, INPUT_SIDE_MULTIPLE).sqrt_amplitude)
        return self._compute_feature_pyramid(image[None, None].to(self.device))[-2][0]

    def create_crop_sampler(self, slices: Sequence[Slice]) -> RandomCropSampler:
        """Return a sampler of crops of up to 192 pixels, 70% of them rotated and rescaled."""
        size = compute_crop_size(slices, _MAX_CROP_PIXELS)
        return RandomCropSampler(
            slices, size, scale=1, on_target_fraction=0.6, warp_fraction=0.7, max_log_scale=0.4
        )

    def _predict_maps(self, crop: Crop) -> tuple[Tensor, Tensor]:
        """Return scores and box parameters on the CPU, averaged over `crop` and its flip."""
        images = np.stack([crop.sqrt_amplitude, crop.sqrt_amplitude[:, ::-1]])
        outputs = self(self._convert_to_tensor(images[:, None]))
        logits, parameters = (output.cpu() for output in outputs)
        scores = ((logits[0] + logits[1].flip(2)) / 2).sigmoid()
        return scores, (parameters[0] + parameters[1].flip(2) * _FLIP_SIGNS) / 2


def build_model(
    architecture: Architecture, classes: Sequence[str], initialize_weights: bool
) -> CompactDetector:
    """Return a compact detector with random weights. It has no pretrained ones."""
    return CompactDetector(classes)

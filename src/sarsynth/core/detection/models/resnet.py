"""Input preparation and ImageNet initialization for the detectors with a ResNet-50 backbone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sarsynth.core.data.crops import Crop, RandomCropSampler
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.models.base import Detector, compute_crop_size
from sarsynth.core.detection.models.imagenet import fetch_imagenet_weights
from sarsynth.core.geometry.box import Box

_IMAGENET_REPOSITORY = "timm/resnet50.a1_in1k"
_MAX_CROP_PIXELS = 512  # as in SVDDD and in Kim et al.


class ResNetDetector(Detector):
    """The base class of the wrappers for torchvision and mmrotate models."""

    def create_crop_sampler(self, slices: Sequence[Slice]) -> RandomCropSampler:
        """Return a sampler of crops of up to 512 pixels, which are never rotated or rescaled."""
        size = compute_crop_size(slices, _MAX_CROP_PIXELS)
        return RandomCropSampler(slices, size, scale=1, on_target_fraction=0.8, warp_fraction=0)

    def build_input_image(self, crop: Crop) -> Tensor:
        """Return the amplitude of `crop` in [0, 1], with shape `(3, H, W)`.

        These models have no loss mask, so ignore regions are filled with the crop's median.
        """
        sqrt_amplitude = crop.sqrt_amplitude
        if crop.boxes is not None:
            fill_value = np.median(sqrt_amplitude)
            sqrt_amplitude = np.where(crop.annotated_mask > 0, sqrt_amplitude, fill_value)
        return torch.from_numpy(sqrt_amplitude**2).to(self.device).expand(3, -1, -1)

    def select_targets(self, crop: Crop) -> tuple[list[Box], Tensor]:
        """Return the boxes that are centered in `crop`, and their zero-based class indices."""
        height, width = crop.sqrt_amplitude.shape
        boxes = [box for box in crop.boxes or () if box.is_centered_in(width, height)]
        class_indices = [self.classes.index(box.label) for box in boxes]
        return boxes, torch.tensor(class_indices, dtype=torch.int64, device=self.device)


def load_imagenet_weights(backbone: nn.Module) -> None:
    """Load ImageNet weights into a ResNet-50 `backbone`. The first call downloads them."""
    weights = fetch_imagenet_weights(_IMAGENET_REPOSITORY)
    backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})

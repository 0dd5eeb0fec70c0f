"""A rotated CenterNet on an ImageNet-pretrained ResNet-18 (He et al., 2016), in plain torch.

Three changes reduce the cost of a training step on a CPU: the stem reads one channel, the stem and
`layer1` are frozen, and a narrow stage that is trained from scratch replaces `layer4`.
"""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from sarsynth.core.data.crops import RandomCropSampler
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.config import Architecture
from sarsynth.core.detection.models.base import compute_crop_size
from sarsynth.core.detection.models.centernet import (
    CenterNetDetector,
    build_conv_block,
    build_downsampling_stage,
)
from sarsynth.core.detection.models.imagenet import fetch_imagenet_weights

_IMAGENET_REPOSITORY = "timm/resnet18.a1_in1k"
_MAX_CROP_PIXELS = 192
_BACKBONE_CHANNELS = (64, 128, 256, 128)  # at strides 4, 8, 16 and 32
_PYRAMID_CHANNELS = (48, 96, 128, 128)  # at the same strides, after the lateral connections


class _BasicBlock(nn.Module):
    """ResNet's residual block. The attribute names are the keys of the pretrained weights."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 1, stride, bias=False),
                nn.BatchNorm2d(out_channels),
            )

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (residual + self.downsample(features)).relu_()


def _build_layer(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    return nn.Sequential(
        _BasicBlock(in_channels, out_channels, stride), _BasicBlock(out_channels, out_channels, 1)
    )


class ResNet18Detector(CenterNetDetector):
    """The `resnet18` architecture. Its weights are random until `load_imagenet_weights`."""

    def __init__(self, classes: Sequence[str]) -> None:
        frozen_stage = OrderedDict(
            conv1=nn.Conv2d(1, 64, 7, stride=2, padding=3, bias=False),
            bn1=nn.BatchNorm2d(64),
            relu=nn.ReLU(inplace=True),
            maxpool=nn.MaxPool2d(3, stride=2, padding=1),
            layer1=_build_layer(64, 64, stride=1),
        )
        backbone = nn.ModuleList(
            [
                nn.Sequential(frozen_stage).requires_grad_(False),
                nn.Sequential(OrderedDict(layer2=_build_layer(64, 128, stride=2))),
                nn.Sequential(OrderedDict(layer3=_build_layer(128, 256, stride=2))),
                build_downsampling_stage(256, 128),
            ]
        )
        super().__init__(classes, backbone, _PYRAMID_CHANNELS)
        self.laterals = nn.ModuleList(
            build_conv_block(in_channels, out_channels, kernel_size=1)
            for in_channels, out_channels in zip(_BACKBONE_CHANNELS, _PYRAMID_CHANNELS, strict=True)
        )

    def load_imagenet_weights(self) -> None:
        """Load the stem and `layer1` to `layer3`. Raises InputError if the download fails."""
        weights = fetch_imagenet_weights(_IMAGENET_REPOSITORY)
        # A gray image has three equal channels, so the sum of their kernels gives the same output.
        weights["conv1.weight"] = weights["conv1.weight"].sum(dim=1, keepdim=True)
        for stage in self.backbone[:-1]:
            stage.load_state_dict({name: weights[name] for name in stage.state_dict()})

    def create_crop_sampler(self, slices: Sequence[Slice]) -> RandomCropSampler:
        """Return a sampler of crops of up to 192 pixels, 70% of them rescaled by 0.6 to 1.65."""
        size = compute_crop_size(slices, _MAX_CROP_PIXELS)
        return RandomCropSampler(
            slices,
            size,
            scale=1,
            on_target_fraction=0.6,
            warp_fraction=0.7,
            max_log_scale=0.5,
            max_rotation_rad=0,  # as in most users' trainers
        )

    def get_neck_and_head(self) -> list[nn.Module]:
        """Return the lateral connections, the neck, the head and the output projection."""
        return [self.laterals, *super().get_neck_and_head()]

    def _compute_feature_pyramid(self, sqrt_amplitude: Tensor) -> list[Tensor]:
        pyramid = super()._compute_feature_pyramid(sqrt_amplitude)
        return [lateral(features) for lateral, features in zip(self.laterals, pyramid, strict=True)]


def build_model(
    architecture: Architecture, classes: Sequence[str], initialize_weights: bool
) -> ResNet18Detector:
    """Return the detector, with ImageNet weights in its backbone if `initialize_weights`."""
    detector = ResNet18Detector(classes)
    if initialize_weights:
        detector.load_imagenet_weights()
    return detector

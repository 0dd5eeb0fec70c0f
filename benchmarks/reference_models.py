"""Small networks that are trained on real slices only, and are used to evaluate generated ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sarsynth.core.data.crops import RandomCropSampler, downsample_image, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.config import BUILT_IN_ARCHITECTURES, resolve_detector_training_config
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.detection.trainer import DetectorTrainer
from sarsynth.core.training.device import select_device
from sarsynth.core.training.distributed import DistributedGroup

DETECTOR_STEPS = 2500
CLASSIFIER_STEPS = 600
CLASSIFIER_LEARNING_RATE = 3e-3
CLASSIFIER_CROP_PIXELS = 80
CROPS_PER_CLASS = 12  # in one batch


class SceneClassifier(nn.Module):
    """A classifier of slices, which it downsamples by `scale`."""

    def __init__(self, class_count: int, scale: int) -> None:
        super().__init__()
        self._scale = scale
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((1, 16), (16, 32), (32, 32), (32, 32)):
            convolution = nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1)
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(32, class_count, kernel_size=1))

    def forward(self, sqrt_amplitude: torch.Tensor) -> torch.Tensor:
        """Map images, batch x height x width, to logits, batch x class."""
        return self.layers(sqrt_amplitude[:, None]).mean(dim=(2, 3))

    @torch.no_grad()
    def predict_class(self, pixels: GrayImage) -> int:
        """Return the index of the slice's class."""
        image = downsample_image(to_sqrt_amplitude(pixels), self._scale)
        return int(self(torch.from_numpy(image)[None]).argmax())

    def fit(self, slices_by_class: Sequence[Sequence[Slice]]) -> None:
        """Train on balanced batches of random crops."""
        rng = np.random.default_rng(0)
        samplers = [
            RandomCropSampler(
                slices, CLASSIFIER_CROP_PIXELS, self._scale, on_target_fraction=0, warp_fraction=0
            )
            for slices in slices_by_class
        ]
        optimizer = torch.optim.AdamW(self.parameters(), CLASSIFIER_LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, CLASSIFIER_LEARNING_RATE, total_steps=CLASSIFIER_STEPS
        )
        labels = torch.arange(len(samplers)).repeat_interleave(CROPS_PER_CLASS)
        for _ in range(CLASSIFIER_STEPS):
            crops = [
                sampler.sample_crop(rng).sqrt_amplitude
                for sampler in samplers
                for _ in range(CROPS_PER_CLASS)
            ]
            optimizer.zero_grad()
            logits = self(torch.tensor(np.stack(crops)))
            functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            schedule.step()


def load_or_train_detector(
    slices: Sequence[Slice], label: str, cache_path: Path
) -> CompactDetector:
    """Return a detector of `label`, trained on `slices` unless `cache_path` has its weights."""
    torch.manual_seed(0)
    detector = CompactDetector([label]).to(select_device(None))
    if not cache_path.exists():
        architecture = BUILT_IN_ARCHITECTURES["compact"]
        config = resolve_detector_training_config(architecture, "default", None, None)
        list(DetectorTrainer(detector, slices, config, 0, DETECTOR_STEPS).run(DistributedGroup()))
        _save_weights(detector, cache_path)
    detector.load_state_dict(torch.load(cache_path, map_location="cpu"))
    return detector.eval()


def load_or_train_classifier(
    slices_by_class: Sequence[Sequence[Slice]], scale: int, cache_path: Path
) -> SceneClassifier:
    """Return a classifier, trained on the slices unless `cache_path` has its weights."""
    torch.manual_seed(0)
    classifier = SceneClassifier(len(slices_by_class), scale)
    if not cache_path.exists():
        classifier.fit(slices_by_class)
        _save_weights(classifier, cache_path)
    classifier.load_state_dict(torch.load(cache_path, map_location="cpu"))
    return classifier.eval()


def _save_weights(network: nn.Module, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), path)

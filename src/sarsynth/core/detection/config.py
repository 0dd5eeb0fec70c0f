"""Detector architectures and their training hyperparameters. This module imports no torch."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sarsynth.core.errors import InputError

ModelFamily = Literal["compact", "fcos", "resnet18", "mask_rcnn", "mmrotate"]

_STARTERS_DIRECTORY = Path(__file__).parent / "starters"


@dataclass(frozen=True)
class Architecture:
    """A detector architecture, which requests select by `name`."""

    name: str
    family: ModelFamily  # selects the implementation in `detection.models`
    config: Path | None = None  # mmrotate config; a relative path is one that mmrotate ships
    checkpoint: Path | None = None  # pretrained weights for `config`
    needs_gpu: bool = False


def _create_mmrotate_architecture(
    name: str, config_prefix: str, *, needs_gpu: bool = False
) -> Architecture:
    config = Path(f"{config_prefix}_1x_dota.py")
    return Architecture(name=name, family="mmrotate", config=config, needs_gpu=needs_gpu)


BUILT_IN_ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(name="compact", family="compact"),
        Architecture(name="fcos", family="fcos"),
        Architecture(name="resnet18", family="resnet18"),
        Architecture(name="mask-rcnn", family="mask_rcnn"),
        _create_mmrotate_architecture(
            "rotated-faster-rcnn", "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn"
        ),
        _create_mmrotate_architecture(
            "gliding-vertex", "gliding_vertex/gliding-vertex-qbox_r50_fpn"
        ),
        _create_mmrotate_architecture("r3det", "r3det/r3det-oc_r50_fpn"),
        _create_mmrotate_architecture("kld", "kld/r3det-oc_r50_fpn_kld-stable"),
        _create_mmrotate_architecture(
            "oriented-reppoints",
            "oriented_reppoints/oriented-reppoints-qbox_r50_fpn",
            needs_gpu=True,
        ),
    )
}


class ArchitectureRegistry:
    """The built-in architectures, and the mmrotate configs that the operator has registered.

    `directory` contains `NAME.py` and optionally `NAME.pth` for each registered architecture.
    A config is executable Python, so it is never accepted from a request or an uploaded model.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def list_architectures(self) -> dict[str, Architecture]:
        """Return all architectures by name. A registered config cannot replace a built-in one."""
        registered = {}
        for config in sorted(self._directory.glob("*.py")):
            checkpoint = config.with_suffix(".pth")
            # A dangling symlink counts, so that loading fails instead of using random weights.
            has_checkpoint = checkpoint.is_symlink() or checkpoint.exists()
            registered[config.stem] = Architecture(
                name=config.stem,
                family="mmrotate",
                # Symlinks are resolved because a config's `_base_` paths are relative to it.
                config=config.resolve(),
                checkpoint=checkpoint.resolve() if has_checkpoint else None,
            )
        return registered | BUILT_IN_ARCHITECTURES

    def get(self, name: str) -> Architecture:
        """Return the architecture called `name`. Raises InputError if there is none."""
        architectures = self.list_architectures()
        if name not in architectures:
            raise InputError(
                f"{name!r} matches none of {', '.join(architectures)}; choose one of these "
                "architectures, or add an mmrotate config with `sarsynth detectors register`",
                "detector",
            )
        return architectures[name]


def find_starter_detector(generator: str | None, architecture: str) -> Path | None:
    """Return the bundled detector that was trained on the images of the starter `generator`."""
    directories = {path.name: path for path in _STARTERS_DIRECTORY.iterdir()}
    return directories.get(generator) if generator and architecture == "compact" else None


@dataclass(frozen=True, kw_only=True)
class DetectorTrainingConfig:
    """Training hyperparameters. The field names are stored in model cards."""

    optimizer: Literal["muon", "adamw", "sgd"]
    learning_rate: float  # peak of the schedule
    batch_size: int
    epochs: int = 0
    least_steps: int = 0  # minimum number of optimizer steps, regardless of `epochs`

    def compute_step_count(self, slice_count: int) -> int:
        """Return the default number of optimizer steps for `slice_count` training slices."""
        steps_per_epoch = math.ceil(slice_count / self.batch_size)
        return max(self.epochs * steps_per_epoch, self.least_steps)


_SMALL_MODEL_CONFIGS = {
    "compact": DetectorTrainingConfig(
        optimizer="muon", learning_rate=4e-3, batch_size=8, least_steps=6000
    ),
    "fcos": DetectorTrainingConfig(
        optimizer="adamw", learning_rate=3e-3, batch_size=8, least_steps=6000
    ),
    "resnet18": DetectorTrainingConfig(
        optimizer="muon", learning_rate=4e-3, batch_size=8, least_steps=3000
    ),
}
_FINE_TUNING_CONFIG = DetectorTrainingConfig(
    optimizer="adamw", learning_rate=1e-4, batch_size=4, epochs=36, least_steps=1000
)
_SVDDD_CONFIG = DetectorTrainingConfig(
    optimizer="sgd", learning_rate=0.01, batch_size=8, epochs=180
)


def resolve_detector_training_config(
    architecture: Architecture, preset: str, batch_size: int | None, learning_rate: float | None
) -> DetectorTrainingConfig:
    """Return the hyperparameters for `architecture`, with the overrides that are not None.

    The `svddd` preset assumes a ResNet-50, so it does not affect `compact`, `fcos` or `resnet18`.
    """
    pretrained_config = _SVDDD_CONFIG if preset == "svddd" else _FINE_TUNING_CONFIG
    config = _SMALL_MODEL_CONFIGS.get(architecture.family, pretrained_config)
    return replace(
        config,
        batch_size=batch_size or config.batch_size,
        learning_rate=learning_rate or config.learning_rate,
    )

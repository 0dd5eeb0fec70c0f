"""The training step, optimizers and learning rate schedules of detectors."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.config import DetectorTrainingConfig
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.training.optimizers import compute_wsd_factor, create_muon_optimizers
from sarsynth.core.training.trainer import Objective, StageConfig, Trainer

Stage = Literal["detector"]

_MAX_GRADIENT_NORM = 35  # as in mmrotate's schedules
_SVDDD_WARMUP_STEPS = 2000


def compute_svddd_factor(step: int, progress: float) -> float:
    """Return the learning rate multiplier of the SVDDD paper's schedule.

    It rises linearly from 1/3 to 1 over 2,000 steps, and is multiplied by 0.1 once `progress`,
    the completed fraction of the training, reaches 0.5.
    """
    warmup_factor = min((1 + 2 * step / _SVDDD_WARMUP_STEPS) / 3, 1)
    decay_factor = 1 if progress < 0.5 else 0.1
    return warmup_factor * decay_factor


class DetectorTrainer(Trainer[Stage]):
    """Trains `detector` in place on random crops of `slices`, in a single stage.

    Training ends after `steps` or `seconds`, whichever comes first. If neither is given, `config`
    determines the step count. `disable_augmentation` turns off mirroring, rotation and scaling.
    """

    def __init__(
        self,
        detector: Detector,
        slices: Sequence[Slice],
        config: DetectorTrainingConfig,
        seed: int,
        steps: int | None = None,
        seconds: float = math.inf,
        disable_augmentation: bool = False,
    ) -> None:
        default_steps = config.compute_step_count(len(slices)) if seconds == math.inf else math.inf
        stage_config = StageConfig[Stage](
            stage="detector",
            slices=[detector.rescale_slice(source) for source in slices],
            steps=steps or default_steps,
            seconds=seconds,
            fraction=1,
            batch_size=config.batch_size,
            learning_rate=config.learning_rate,
            schedule=compute_svddd_factor if config.optimizer == "sgd" else compute_wsd_factor,
        )
        super().__init__(detector, [stage_config], seed)
        self._detector = detector
        self._optimizer_name = config.optimizer
        self._disable_augmentation = disable_augmentation
        self._crop_sampler = detector.create_crop_sampler(stage_config.slices)

    def _begin_stage(self) -> list[torch.optim.Optimizer]:
        self._detector.train()
        # The base class sets the learning rate before each step.
        if self._optimizer_name == "muon":
            return create_muon_optimizers(self._detector, learning_rate=0)
        parameters = [
            parameter for parameter in self._detector.parameters() if parameter.requires_grad
        ]
        if self._optimizer_name == "sgd":
            return [torch.optim.SGD(parameters, momentum=0.937, weight_decay=5e-4)]
        return [torch.optim.AdamW(parameters, weight_decay=0.05, fused=True)]

    def _build_objectives(self, rng: np.random.Generator) -> list[Objective]:
        crops = [
            self._crop_sampler.sample_crop(rng, self._disable_augmentation)
            for _ in range(self.current_stage.batch_size)
        ]
        compute_loss = self._detector.build_training_loss(crops, rng)
        return [Objective(compute_loss, self._detector, _MAX_GRADIENT_NORM)]

"""Runs a trainer to completion with checkpoints, for generators and detectors alike."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch

from sarsynth.core.training.distributed import launch_process_group
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.trainer import ThrottledTask, Trainer

# Of a training's time budget and progress. The remainder measures the trained model.
TRAINING_FRACTION = 0.97


class CheckpointStore(Protocol):
    """Holds the latest checkpoint of one training."""

    def fetch_checkpoint(self) -> Path | None:
        """Return the directory of the latest checkpoint, or None if there is none."""

    def save_checkpoint(self, write: Callable[[Path], None]) -> None:
        """Call `write` on an empty directory, which then replaces the latest checkpoint."""


@dataclass(frozen=True, kw_only=True)
class TrainingEnvironment:
    """Where a training runs and stores its state. The default is one CPU without checkpoints.

    Attributes:
        device: The device of the main process.
        devices: All device names, if the training is data-parallel.
        work_directory: Scratch space.
        checkpoint_seconds: Minimum interval between two checkpoints.
        checkpoint_interval_ratio: Minimum interval between two checkpoints or two previews, as a
            multiple of the time that the last one took.
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    devices: Sequence[str] = ()
    work_directory: Path = field(default_factory=lambda: Path(tempfile.gettempdir()))
    checkpoints: CheckpointStore | None = None
    checkpoint_seconds: float = math.inf
    checkpoint_interval_ratio: float = 20.0

    def create_periodic_task(self, action: Callable[[], None], interval: float) -> ThrottledTask:
        """Return a task that is first due after `checkpoint_seconds`, then every `interval` s."""
        return ThrottledTask(
            action,
            self.checkpoint_seconds,
            interval,
            min_interval_to_duration_ratio=self.checkpoint_interval_ratio,
        )


def run_trainer(
    trainer: Trainer[Any],
    environment: TrainingEnvironment,
    progress: Progress,
    stage_name: str | None = None,
    on_step: Callable[[], None] | None = None,
) -> None:
    """Resume `trainer` from the latest checkpoint, if any, and run its remaining steps.

    Progress is reported under `stage_name`, or else under the name of the trainer's current stage.
    `on_step` is called after each step, and its duration counts against the time budget.
    """
    checkpoints = environment.checkpoints
    if checkpoints is not None and (checkpoint := checkpoints.fetch_checkpoint()):
        trainer.restore(checkpoint)

    def save_checkpoint() -> None:
        if checkpoints is not None:
            checkpoints.save_checkpoint(trainer.save)

    checkpoint_task = environment.create_periodic_task(
        save_checkpoint, environment.checkpoint_seconds
    )
    with launch_process_group(trainer, environment.devices, environment.work_directory) as group:
        for state in trainer.run(group):
            progress.report(trainer.progress, stage_name or trainer.current_stage.stage, state.loss)
            checkpoint_task.run_if_due()
            if on_step is not None:
                on_step()

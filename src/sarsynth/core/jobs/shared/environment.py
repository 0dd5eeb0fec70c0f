"""Adapts a job's context to the arguments that the libraries take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sarsynth.core.jobs.context import JobContext
from sarsynth.core.training.device import select_device
from sarsynth.core.training.runner import CheckpointStore, TrainingEnvironment


@dataclass(frozen=True)
class _StageCheckpoints:
    """Keeps a training's checkpoints in a subdirectory, so that no other stage resumes them."""

    context: JobContext
    stage: str

    def fetch_checkpoint(self) -> Path | None:
        checkpoint = self.context.fetch_checkpoint()
        return (
            checkpoint / self.stage if checkpoint and (checkpoint / self.stage).exists() else None
        )

    def save_checkpoint(self, write: Callable[[Path], None]) -> None:
        def write_subdirectory(directory: Path) -> None:
            (directory / self.stage).mkdir()
            write(directory / self.stage)

        self.context.save_checkpoint(write_subdirectory)


def create_training_environment(
    context: JobContext, stage: str | None = None
) -> TrainingEnvironment:
    """Return the environment of the job's only training, or of the training in its `stage`."""
    checkpoints: CheckpointStore = context if stage is None else _StageCheckpoints(context, stage)
    return TrainingEnvironment(
        device=select_device(context.device),
        devices=context.devices,
        work_directory=context.work_directory,
        checkpoints=checkpoints,
        checkpoint_seconds=context.checkpoint_seconds,
        checkpoint_interval_ratio=context.checkpoint_interval_ratio,
    )


def create_overlap_callback(context: JobContext) -> Callable[[], None]:
    """Return the `on_image` callback of the searches for overlapping images."""
    return partial(context.report_progress, 0, "checking for overlap")

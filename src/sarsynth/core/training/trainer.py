"""The resumable training loop that generators and detectors share."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from sarsynth.core.data.slices import Slice
from sarsynth.core.errors import ModelError
from sarsynth.core.training.device import is_out_of_memory
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import LearningRateSchedule, set_learning_rate
from sarsynth.core.training.prefetch import Prefetcher

logger = logging.getLogger(__name__)

_CHECKPOINT_FILE = "trainer.pt"
_LOSS_WINDOW_STEP_COUNT = 200
_LOSS_READ_INTERVAL_STEPS = 20
_PREFETCH_STEP_COUNT = 3


class Objective(NamedTuple):
    """The loss of one network on one batch.

    Attributes:
        loss: Maps a slice of batch indices to the scalar mean loss of those samples.
        network: The module whose gradient is clipped.
        max_gradient_norm: The L2 norm at which that gradient is clipped.
    """

    loss: Callable[[slice], torch.Tensor]
    network: torch.nn.Module
    max_gradient_norm: float


@dataclass(frozen=True)
class StageConfig[Name: str]:
    """One training stage, which ends when it reaches `steps` or `seconds`.

    Attributes:
        stage: The name that progress reports show.
        slices: The training data.
        steps: The limit on optimizer steps, or `math.inf`.
        seconds: The limit on wall-clock time, or `math.inf`.
        fraction: The stage's weight in `Trainer.progress`. The weights of all stages sum to 1.
        batch_size: Samples per step, over all devices.
        learning_rate: The peak learning rate.
        schedule: Gives the multiplier of `learning_rate` at each step.
    """

    stage: Name
    slices: Sequence[Slice]
    steps: float
    seconds: float
    fraction: float
    batch_size: int
    learning_rate: float
    schedule: LearningRateSchedule


@dataclass
class TrainingState:
    """The counters of a training run. Checkpoints store them under these field names.

    Attributes:
        stage_index: The index of the current stage.
        step: Steps completed in the current stage.
        seconds: Wall-clock time spent in the current stage.
        total_steps: Steps completed in all stages.
        loss: The moving average of the loss.
    """

    stage_index: int = 0
    step: int = 0
    seconds: float = 0.0
    total_steps: int = 0
    loss: float = 0.0


class Trainer[Name: str](ABC):
    """Trains `network` through `stages`. A subclass supplies the optimizers and the losses.

    If a batch does not fit in memory, its gradient is accumulated over micro-batches.

    Attributes:
        is_asynchronous: Whether to prefetch batches, and to read losses only every few steps, so
            that a GPU does not wait for the CPU. The weights do not depend on it.
    """

    def __init__(
        self, network: torch.nn.Module, stages: Sequence[StageConfig[Name]], seed: int
    ) -> None:
        self.stages = stages
        self.state = TrainingState()
        self.is_asynchronous = next(network.parameters()).device.type != "cpu"
        self._unread_losses: list[torch.Tensor] = []
        self._network = network
        self._seed = seed
        self._optimizers: list[torch.optim.Optimizer] = []
        self._micro_batch_size = max(stage.batch_size for stage in stages)

    @abstractmethod
    def _begin_stage(self) -> list[torch.optim.Optimizer]:
        """Prepare the network for `current_stage`, and return new optimizers for it."""

    @abstractmethod
    def _build_objectives(self, rng: np.random.Generator) -> Iterable[Objective]:
        """Sample the batches of one step. All randomness must derive from `rng`.

        It may run ahead in other threads, so it must not read anything that a step changes.
        """

    def _finish_step(self) -> None:
        """Run after each optimizer step, for example to update a weight average."""
        return

    def _load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Load a checkpoint's state dict into the network, after `_begin_stage`."""
        self._network.load_state_dict(weights)

    @property
    def current_stage(self) -> StageConfig[Name]:
        """The stage in progress. Raises `IndexError` after the last stage has ended."""
        return self.stages[self.state.stage_index]

    @property
    def progress(self) -> float:
        """The completed fraction of the whole run, from 0 to 1."""
        completed_fraction = sum(stage.fraction for stage in self.stages[: self.state.stage_index])
        return completed_fraction + self.current_stage.fraction * self._compute_stage_progress()

    def run(self, group: DistributedGroup) -> Iterator[TrainingState]:
        """Train to the end of the last stage, and yield `state` after each step.

        The caller's time between steps counts toward the stage's `seconds`. Raises `ModelError`
        if the loss is not finite.
        """
        while self.state.stage_index < len(self.stages):
            yield from self._run_stage(group)
            self.state = TrainingState(
                stage_index=self.state.stage_index + 1,
                total_steps=self.state.total_steps,
                loss=self.state.loss,
            )
            self._optimizers = []

    def save(self, directory: Path) -> None:
        """Write a checkpoint of the weights, the optimizers and `state` into `directory`."""
        self._read_losses()  # raises before weights that are NaN replace a valid checkpoint
        checkpoint = {
            "weights": self._network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "position": asdict(self.state),
        }
        # With a path instead of a file object, PyTorch hides the OSError of a failed write.
        with (directory / _CHECKPOINT_FILE).open("wb") as file:
            torch.save(checkpoint, file)

    def restore(self, directory: Path) -> None:
        """Load the checkpoint that `save` wrote into `directory`, so that `run` resumes from it."""
        checkpoint = torch.load(
            directory / _CHECKPOINT_FILE, map_location="cpu", weights_only=True, mmap=True
        )
        self.state = TrainingState(**checkpoint["position"])
        self._optimizers = self._begin_stage()
        self._load_weights(checkpoint["weights"])
        for optimizer, state_dict in zip(self._optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state_dict)

    def _compute_stage_progress(self) -> float:
        stage = self.current_stage
        return min(max(self.state.step / stage.steps, self.state.seconds / stage.seconds), 1.0)

    def _run_stage(self, group: DistributedGroup) -> Iterator[TrainingState]:
        state = self.state
        stage_start_time = time.monotonic() - state.seconds
        if not self._optimizers:  # `restore` has already begun a resumed stage
            torch.manual_seed(self._seed)
            self._optimizers = self._begin_stage()
        depth = _PREFETCH_STEP_COUNT if self.is_asynchronous else 0
        read_interval = _LOSS_READ_INTERVAL_STEPS if self.is_asynchronous else 1
        with closing(Prefetcher(self._build_step_objectives, depth)) as prefetcher:
            while self._compute_stage_progress() < 1:
                loss, state.seconds = self._run_step(group, prefetcher, stage_start_time)
                state.step += 1
                state.total_steps += 1
                self._unread_losses.append(loss)
                if (state.step - 1) % read_interval == 0:
                    self._read_losses()
                self._finish_step()
                yield state
        self._read_losses()

    def _read_losses(self) -> None:
        """Copy the latest steps' losses from the device, and add them to the moving average."""
        if not self._unread_losses:
            return
        state = self.state
        losses = torch.stack(self._unread_losses).tolist()
        self._unread_losses.clear()
        for offset, loss in enumerate(losses, start=1 - len(losses)):
            if not math.isfinite(loss):
                raise ModelError(
                    f"the loss is NaN at step {state.total_steps + offset - 1}; "
                    f"lower `learning_rate` from {self.current_stage.learning_rate:g}"
                )
            state.loss += (loss - state.loss) / min(state.step + offset, _LOSS_WINDOW_STEP_COUNT)

    def _build_step_objectives(self, step: int) -> list[Objective]:
        # A random stream per step makes a resumed run identical to an uninterrupted one.
        rng = np.random.default_rng([self._seed, self.state.stage_index, step])
        return list(self._build_objectives(rng))

    def _run_step(
        self,
        group: DistributedGroup,
        prefetcher: Prefetcher[list[Objective]],
        stage_start_time: float,
    ) -> tuple[torch.Tensor, float]:
        """Apply one optimizer step. Return the loss and the stage's elapsed seconds."""
        stage = self.current_stage
        factor = stage.schedule(self.state.step, self._compute_stage_progress())
        set_learning_rate(self._optimizers, stage.learning_rate * factor)
        indices = group.get_local_indices(stage.batch_size)
        local_loss, objectives = self._compute_gradients(prefetcher, indices)
        loss, elapsed_seconds = group.all_reduce_gradients(
            self._network, local_loss, time.monotonic() - stage_start_time
        )
        for objective in objectives:
            torch.nn.utils.clip_grad_norm_(
                objective.network.parameters(), objective.max_gradient_norm, foreach=True
            )
        for optimizer in self._optimizers:
            optimizer.step()
        return loss, elapsed_seconds

    def _compute_gradients(
        self, prefetcher: Prefetcher[list[Objective]], indices: range
    ) -> tuple[torch.Tensor, list[Objective]]:
        """Call `_accumulate_gradients`, halving the micro-batch size until it fits in memory."""
        while True:
            try:
                self._network.zero_grad()
                objectives = prefetcher.get(self.state.step)
                return self._accumulate_gradients(objectives, indices), objectives
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or self._micro_batch_size == 1:
                    raise
            failed_size = min(self._micro_batch_size, self.current_stage.batch_size)
            self._micro_batch_size = math.ceil(failed_size / 2)
            logger.warning(
                "out of memory; retrying with a micro-batch size of %d", self._micro_batch_size
            )

    def _accumulate_gradients(self, objectives: list[Objective], indices: range) -> torch.Tensor:
        """Backpropagate the samples at `indices`. Return their part of the batch's mean loss."""
        total_loss = torch.zeros((), device=next(self._network.parameters()).device)
        for objective in objectives:
            for start in indices[:: self._micro_batch_size]:
                stop = min(start + self._micro_batch_size, indices.stop)
                batch_fraction = (stop - start) / self.current_stage.batch_size
                loss = objective.loss(slice(start, stop)) * batch_fraction
                loss.backward()
                total_loss += loss.detach().reshape(())
        return total_loss


class ThrottledTask:
    """A periodic task, such as a checkpoint, that is limited to a fraction of the elapsed time.

    Args:
        callback: Runs the task.
        initial_delay_seconds: The time from construction until the first run is due.
        interval_seconds: The minimum time from the end of one run until the next is due.
        min_interval_to_duration_ratio: The interval is also at least this multiple of the last
            run's duration. 0 disables this limit.
    """

    def __init__(
        self,
        callback: Callable[[], None],
        initial_delay_seconds: float,
        interval_seconds: float,
        *,
        min_interval_to_duration_ratio: float = 20,
    ) -> None:
        self._callback = callback
        self._interval_seconds = interval_seconds
        self._min_interval_to_duration_ratio = min_interval_to_duration_ratio
        self._due_time = time.monotonic() + initial_delay_seconds

    def run_if_due(self) -> bool:
        """Run the task if it is due. Return whether it ran."""
        start_time = time.monotonic()
        if start_time < self._due_time:
            return False
        self._callback()
        end_time = time.monotonic()
        throttle_seconds = self._min_interval_to_duration_ratio * (end_time - start_time)
        self._due_time = end_time + max(self._interval_seconds, throttle_seconds)
        return True

"""Prefetched batches and deferred losses, which a GPU uses, give the results of the plain loop."""

import math
import threading

import pytest
import torch

from sarsynth.core.errors import ModelError
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import compute_constant_factor
from sarsynth.core.training.trainer import Objective, StageConfig, Trainer

STEP_COUNT = 27  # per stage; not a multiple of the interval at which losses are read


class RegressionTrainer(Trainer):
    def __init__(self, is_asynchronous):
        torch.manual_seed(0)
        self.network = torch.nn.Linear(3, 1)
        stages = [
            StageConfig(name, [], STEP_COUNT, math.inf, 0.5, 4, 0.05, compute_constant_factor)
            for name in ("first", "second")
        ]
        super().__init__(self.network, stages, seed=0)
        self.is_asynchronous = is_asynchronous
        self.sampling_threads = set()

    def _begin_stage(self):
        return [torch.optim.Adam(self.network.parameters())]

    def _build_objectives(self, rng):
        self.sampling_threads.add(threading.current_thread())
        inputs = torch.tensor(rng.normal(size=(4, 3)), dtype=torch.float32)

        def compute_loss(rows):
            return (self.network(inputs[rows]) - inputs[rows, :1]).square().mean()

        return [Objective(compute_loss, self.network, 1)]


def train_to_the_end(trainer):
    list(trainer.run(DistributedGroup()))
    return trainer.network.weight.tolist(), trainer.state.loss


def test_asynchronous_training_gives_the_same_weights_and_loss():
    trainer = RegressionTrainer(is_asynchronous=True)
    assert train_to_the_end(trainer) == train_to_the_end(RegressionTrainer(is_asynchronous=False))
    background_threads = trainer.sampling_threads - {threading.current_thread()}
    assert background_threads
    assert not any(thread.is_alive() for thread in background_threads)


def test_asynchronous_training_resumes_exactly(tmp_path):
    interrupted = RegressionTrainer(is_asynchronous=True)
    for state in interrupted.run(DistributedGroup()):
        if state.total_steps == STEP_COUNT + 5:
            interrupted.save(tmp_path)
    resumed = RegressionTrainer(is_asynchronous=True)
    resumed.restore(tmp_path)
    assert train_to_the_end(resumed) == train_to_the_end(RegressionTrainer(is_asynchronous=False))


def test_an_unread_nan_loss_prevents_a_checkpoint(tmp_path):
    trainer = RegressionTrainer(is_asynchronous=True)
    steps = trainer.run(DistributedGroup())
    for step in range(6):
        if step == 3:
            torch.nn.init.constant_(trainer.network.weight, math.nan)
        next(steps)
    with pytest.raises(ModelError, match="NaN at step 3;"):
        trainer.save(tmp_path)
    assert not list(tmp_path.iterdir())

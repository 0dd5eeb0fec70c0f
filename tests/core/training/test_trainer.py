"""Out-of-memory recovery in the training loop, and the throttling of periodic tasks."""

import resource
import subprocess
import sys
from types import SimpleNamespace

import pytest

from sarsynth.core.training import trainer
from sarsynth.core.training.trainer import ThrottledTask

# Arguments: a model directory and a dataset directory.
MEMORY_LIMITED_TRAINING_SCRIPT = """
import math, resource, sys
from pathlib import Path

import psutil

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import iter_slices
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.trainer import GeneratorTrainer
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import compute_constant_factor
from sarsynth.core.training.trainer import StageConfig

model = CompactDiffusionModel(GeneratorCard.read(Path(sys.argv[1])))
slices = list(iter_slices(load_dataset(Path(sys.argv[2]))))


def train_one_step(batch_size):
    stage = StageConfig(
        stage="boxes",
        slices=slices,
        steps=1,
        seconds=math.inf,
        fraction=1,
        batch_size=batch_size,
        learning_rate=1e-3,
        schedule=compute_constant_factor,
    )
    (state,) = GeneratorTrainer(model, [stage], 0).run(DistributedGroup())


train_one_step(batch_size=2)  # loads the libraries before the limit applies
limit_bytes = psutil.Process().memory_info().vms + 250 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
train_one_step(batch_size=128)
"""


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's RLIMIT_AS")
def test_trainer_halves_a_batch_that_exceeds_the_memory_limit(toy_model, toy_data):
    command = [sys.executable, "-c", MEMORY_LIMITED_TRAINING_SCRIPT, toy_model, toy_data]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "micro-batch size of 64" in result.stderr


@pytest.mark.parametrize(
    ("interval_seconds", "ratio", "expected_delay_seconds"), [(5, 20, 40), (50, 20, 50), (5, 0, 5)]
)
def test_throttled_task_waits_for_the_longer_of_interval_and_throttle(
    monkeypatch, interval_seconds, ratio, expected_delay_seconds
):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(trainer, "time", clock)

    def advance_two_seconds():
        clock.seconds += 2

    task = ThrottledTask(
        advance_two_seconds,
        initial_delay_seconds=1,
        interval_seconds=interval_seconds,
        min_interval_to_duration_ratio=ratio,
    )
    assert not task.run_if_due()
    clock.seconds += 1
    assert task.run_if_due()
    clock.seconds += expected_delay_seconds - 1
    assert not task.run_if_due()
    clock.seconds += 1
    assert task.run_if_due()

"""Data-parallel training, with real subprocesses."""

import os

import pytest
import torch
from safetensors.torch import load_file

from sarsynth.core.model_card import WEIGHTS_FILE
from sarsynth.core.training.distributed import DistributedGroup
from tests.support.contexts import FakeJobContext, train_toy_generator


def load_flat_weights(model_directory):
    tensors = load_file(model_directory / WEIGHTS_FILE).values()
    return torch.cat([tensor.float().ravel() for tensor in tensors])


@pytest.mark.parametrize(("batch_size", "world_size"), [(5, 1), (5, 2), (2, 3)])
def test_get_local_indices_partitions_the_batch(batch_size, world_size):
    indices = []
    for rank in range(world_size):
        indices += DistributedGroup(rank, world_size).get_local_indices(batch_size)
    assert indices == list(range(batch_size))


def test_two_processes_train_the_same_weights_as_one(tmp_path, toy_data, toy_model):
    def train_weights(devices, **options):
        context = FakeJobContext(tmp_path, data=toy_data, parent=toy_model)
        context.devices = devices
        model_directory = train_toy_generator(context, from_model="parent", batch_size=5, **options)
        return load_flat_weights(model_directory)

    expected = train_weights(devices=())
    other_seed_weights = train_weights(devices=(), seed=1)
    environment = dict(os.environ)
    actual = train_weights(devices=("cpu", "cpu"))

    # bf16 rounding rules out exact equality.
    assert (actual - expected).norm() < 0.25 * (other_seed_weights - expected).norm()
    assert not torch.distributed.is_initialized()
    assert dict(os.environ) == environment

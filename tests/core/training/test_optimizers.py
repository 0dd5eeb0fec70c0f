"""Muon, and the assignment of parameters to optimizers."""

import pytest
import torch

from sarsynth.core.training import optimizers
from sarsynth.core.training.optimizers import MatrixConv, Muon, create_muon_optimizers


@pytest.mark.parametrize("has_bfloat16", [True, False])
@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_pytorch_in_both_precisions(monkeypatch, has_bfloat16, shape):
    monkeypatch.setattr(optimizers, "has_bfloat16", lambda _: has_bfloat16)
    torch.manual_seed(0)
    actual = torch.nn.Parameter(torch.ones(shape))
    expected = torch.nn.Parameter(torch.ones(shape))
    optimizer = Muon([actual], learning_rate=0.1)
    reference = torch.optim.Muon(
        [expected], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(4):
        actual.grad = expected.grad = torch.randn(shape)
        optimizer.step()
        reference.step()
    assert (actual - expected).norm() < 0.04 * (expected - 1).norm()


def test_create_muon_optimizers_partitions_parameters_in_definition_order():
    # Checkpoints identify a parameter by its index in its optimizer.
    network = torch.nn.Sequential(
        MatrixConv(1, 2, 3), torch.nn.Conv2d(2, 2, 1), torch.nn.Sequential(MatrixConv(2, 4, 3))
    )
    names = {parameter: name for name, parameter in network.named_parameters()}
    partition = [
        [names[parameter] for parameter in optimizer.param_groups[0]["params"]]
        for optimizer in create_muon_optimizers(network, learning_rate=0.1)
    ]
    assert partition == [["0.matrix", "2.0.matrix"], ["1.weight", "1.bias"]]

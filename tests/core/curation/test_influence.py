"""Tests of `fit_influence_state`, on a loss whose exact solution is known."""

import pytest
import torch

from sarsynth.core.curation.influence import fit_influence_state
from sarsynth.core.training.time_budget import TimeBudget


class QuadraticDetector(torch.nn.Linear):
    """Takes a curvature c in place of a slice. Its loss is c * w² / 2, at w = 1."""

    def __init__(self):
        super().__init__(1, 1, bias=False)
        torch.nn.init.ones_(self.weight)

    def get_neck_and_head(self):
        return [self]

    def build_loss_function(self, curvature):
        return lambda: curvature * self.weight.square().sum() / 2


def test_lissa_repeats_every_step_after_a_late_divergence():
    # The probes see a curvature of 1, so the scale is 4. The last 10 steps diverge at that scale.
    curvatures = [1.0] * 490 + [25.0] * 10
    state = fit_influence_state(
        QuadraticDetector(), curvatures, [1.0], True, TimeBudget(), lissa_step_count=500
    )
    # The retry has the scale 16. One that ran only the remaining steps would be far lower.
    expected = len(curvatures) / (sum(curvatures) / len(curvatures) + 0.01 * 16)
    assert float(state["direction"]) == pytest.approx(expected, rel=0.35)

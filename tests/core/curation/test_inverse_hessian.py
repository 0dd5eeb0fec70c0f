"""LiSSA and EK-FAC, compared with an exact inverse Hessian."""

import itertools

import pytest
import torch

from sarsynth.core.curation.inverse_hessian import Ekfac, Lissa
from sarsynth.core.errors import ModelError
from tests.support.exact_hessian import (
    TRAINING_SAMPLE_COUNT,
    TwoLevelHead,
    compute_rank_correlation,
)


@pytest.fixture(scope="module")
def head():
    return TwoLevelHead()


def solve_exactly(hessian, vector, damping):
    return torch.linalg.solve(hessian + damping * torch.eye(len(vector)), vector)


def test_lissa_matches_the_damped_inverse_and_restores_the_parameters(head):
    vector = head.training_gradients.sum(dim=0)
    original_kernel = head.kernel.detach().clone()
    indices = list(range(TRAINING_SAMPLE_COUNT)) * 4
    lissa = Lissa(head.parameters, lambda: map(head.build_loss_function, indices), damping=0.005)

    actual = lissa.solve(vector)

    expected = solve_exactly(head.hessian, vector, damping=0.005 * lissa.scale)
    assert (actual - expected).norm() < 0.05 * expected.norm()
    assert torch.equal(head.kernel, original_kernel)


def test_lissa_restarts_with_a_larger_scale_after_divergence(head):
    vector = head.training_gradients[0]
    unstable_scale = float(torch.linalg.eigvalsh(head.hessian).max()) / 4
    indices = range(TRAINING_SAMPLE_COUNT)
    lissa = Lissa(
        head.parameters, lambda: map(head.build_loss_function, indices), scale=unstable_scale
    )

    actual = lissa.solve(vector)

    expected = solve_exactly(head.hessian, vector, damping=0.01 * lissa.scale)
    assert lissa.scale > unstable_scale
    assert torch.cosine_similarity(actual, expected, dim=0) > 0.98


def test_lissa_raises_if_every_attempt_diverges(head):
    loss = head.build_loss_function(0)
    lissa = Lissa(head.parameters, lambda: itertools.repeat(loss, 100), scale=0.01)
    with pytest.raises(ModelError, match="diverged"):
        lissa.solve(head.training_gradients[0])


@pytest.fixture(scope="module")
def ekfac(head):
    gradients = head.training_gradients
    return Ekfac.fit(head.parameters, gradients, gradients, damping=1e-3)


def test_ekfac_solve_ranks_candidates_like_the_exact_inverse(head, ekfac):
    vector = head.training_gradients.sum(dim=0)
    candidates = head.candidate_gradients
    expected = candidates @ torch.linalg.solve(head.hessian, vector)
    assert compute_rank_correlation(candidates @ ekfac.solve(vector), expected) > 0.97
    # Control: the identity in place of the inverse Hessian gives another ranking.
    assert compute_rank_correlation(candidates @ vector, expected) < 0.8


def test_ekfac_squared_norm_matches_the_exact_inverse(head, ekfac):
    expected = head.compute_exact_squared_norms()
    actual = torch.stack(list(map(ekfac.compute_squared_norm, head.candidate_gradients)))
    assert compute_rank_correlation(actual, expected) > 0.95
    torch.testing.assert_close(actual, expected, rtol=0.15, atol=0)

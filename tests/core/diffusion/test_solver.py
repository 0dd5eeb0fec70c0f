"""Tests of the solver on Gaussian data, for which the exact solution is known."""

import math

import numpy as np
import pytest
import torch

from sarsynth.core.diffusion.solver import solve_dpmpp_2m

DATA_STD = 0.5
MAX_SIGMA = 20


def denoise_gaussian(x, sigma):
    return x * DATA_STD**2 / (DATA_STD**2 + sigma**2)


def test_solve_dpmpp_2m_ode_matches_the_exact_solution():
    sigmas = np.geomspace(MAX_SIGMA, 0.01, 30).tolist()
    result = solve_dpmpp_2m(denoise_gaussian, torch.ones(1), sigmas)
    # Along the ODE, x is proportional to sqrt(DATA_STD**2 + sigma**2).
    expected = DATA_STD / math.hypot(DATA_STD, MAX_SIGMA)
    assert result.item() == pytest.approx(expected, rel=0.015)


def test_solve_dpmpp_2m_sde_reaches_the_data_std_independently_of_the_input():
    torch.manual_seed(0)
    sigmas = np.geomspace(MAX_SIGMA, 0.01, 40).tolist()
    x = MAX_SIGMA * torch.randn(50_000)
    result = solve_dpmpp_2m(denoise_gaussian, x, sigmas, lambda: torch.randn_like(x))
    assert result.std().item() == pytest.approx(DATA_STD, rel=0.03)
    assert abs(np.corrcoef(x, result)[0, 1]) < 0.1

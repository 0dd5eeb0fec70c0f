"""A model that is small enough for an exact Hessian, as a reference for the approximate solvers."""

import numpy as np
import torch
from torch.nn import functional

from sarsynth.core.curation.inverse_hessian import FlatParameters

TRAINING_SAMPLE_COUNT = 400
CANDIDATE_COUNT = 60


class TwoLevelHead:
    """One convolution that classifies the cells of two pyramid levels, like a detector's head.

    Attributes:
        hessian: The exact Hessian of the mean training loss, (48, 48).
        training_gradients: Per-sample gradients, (TRAINING_SAMPLE_COUNT, 48).
        candidate_gradients: Per-sample gradients of held-out samples, (CANDIDATE_COUNT, 48).
    """

    def __init__(self):
        sample_count = TRAINING_SAMPLE_COUNT + CANDIDATE_COUNT
        rng = torch.Generator().manual_seed(0)
        # Correlated channels of unequal variance make the Hessian far from the identity.
        rotation = torch.linalg.qr(torch.randn(6, 6, generator=rng)).Q
        mixing_matrix = rotation * torch.logspace(-1, 0.3, 6)
        noise = torch.randn(sample_count, 6, 6, 6, generator=rng)
        features = torch.einsum("ij,njyx->niyx", mixing_matrix, noise)
        self._levels = features, 2 * functional.avg_pool2d(features, 2)
        self.kernel = 0.3 * torch.randn(2, 6, 2, 2, generator=rng)
        self._labels = [
            torch.bernoulli(functional.conv2d(level, self.kernel).sigmoid(), generator=rng)
            for level in self._levels
        ]
        self.parameters = FlatParameters([self.kernel.requires_grad_()])
        self.hessian = torch.autograd.functional.hessian(
            self._compute_mean_training_loss, self.kernel.detach().ravel()
        )
        losses = map(self.build_loss_function, range(sample_count))
        gradients = torch.stack([self.parameters.compute_gradient(loss) for loss in losses])
        self.training_gradients = gradients[:TRAINING_SAMPLE_COUNT]
        self.candidate_gradients = gradients[TRAINING_SAMPLE_COUNT:]

    def build_loss_function(self, index):
        """Return a function that computes the loss of sample `index` at the current kernel."""
        return lambda: self._compute_loss(slice(index, index + 1), self.kernel)

    def compute_exact_squared_norms(self):
        """Return g H⁻¹ g for each candidate gradient g, (CANDIDATE_COUNT,)."""
        solutions = torch.linalg.solve(self.hessian, self.candidate_gradients.T).T
        return (self.candidate_gradients * solutions).sum(dim=1)

    def _compute_mean_training_loss(self, flat_kernel):
        kernel = flat_kernel.view(self.kernel.shape)
        return self._compute_loss(slice(TRAINING_SAMPLE_COUNT), kernel) / TRAINING_SAMPLE_COUNT

    def _compute_loss(self, indices, kernel):
        return sum(
            functional.binary_cross_entropy_with_logits(
                functional.conv2d(level[indices], kernel), labels[indices], reduction="sum"
            )
            for level, labels in zip(self._levels, self._labels, strict=True)
        )


def compute_rank_correlation(first, second):
    """Return Spearman's correlation of two vectors that have no ties."""
    return np.corrcoef(first.argsort().argsort(), second.argsort().argsort())[0, 1]

"""LiSSA and EK-FAC: approximate solvers of H s = v, for the Hessian H of a mean training loss.

Every vector is flat, of shape (P,), where P is the number of elements in a `FlatParameters`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

import torch
from torch import Tensor

from sarsynth.core.errors import ModelError

# Computes the scalar loss of one sample at the current parameter values.
LossFunction = Callable[[], Tensor]

_MIN_DIVISOR = 1e-30

_LISSA_PROBE_SAMPLE_COUNT = 3
_LISSA_POWER_ITERATION_COUNT = 3
_LISSA_SCALE_MULTIPLIER = 4  # over the probed curvature, and again after each divergence
_LISSA_MAX_ATTEMPTS = 4

_EKFAC_MAX_AXIS_LENGTH = 2048  # a longer axis keeps the standard basis
_EIGENVALUES_KEY = "eigenvalues"


class FlatParameters:
    """A list of parameter tensors, treated as one vector of shape (P,)."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)

    def compute_gradient(self, loss: LossFunction) -> Tensor:
        """Return the gradient of `loss`. It is zero for parameters that `loss` does not use."""
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(), self.parameters, materialize_grads=True)
        return torch.cat([gradient.reshape(-1) for gradient in gradients])

    def split(self, vector: Tensor) -> list[Tensor]:
        """Return views of `vector` in the shapes of the parameters."""
        chunks = vector.split([parameter.numel() for parameter in self.parameters])
        return [
            chunk.view(parameter.shape)
            for chunk, parameter in zip(chunks, self.parameters, strict=True)
        ]

    def compute_hvp(self, loss: LossFunction, vector: Tensor, radius: float) -> Tensor:
        """Return the product of the Hessian of `loss` and `vector`.

        It is a central difference of gradients, at perturbations of L2 norm `radius`, because
        mmcv's operators have no second derivative.
        """
        step_size = radius / vector.norm().clamp_min(_MIN_DIVISOR)
        with self._perturb_parameters(step_size * vector):
            forward_gradient = self.compute_gradient(loss)
        with self._perturb_parameters(-step_size * vector):
            backward_gradient = self.compute_gradient(loss)
        return (forward_gradient - backward_gradient) / (2 * step_size)

    @contextmanager
    def _perturb_parameters(self, offset: Tensor) -> Iterator[None]:
        # Subtracting the offset afterwards would leave rounding errors in the parameters.
        original_values = [parameter.data for parameter in self.parameters]
        for parameter, chunk in zip(self.parameters, self.split(offset), strict=True):
            parameter.data = parameter.data + chunk
        try:
            yield
        finally:
            for parameter, value in zip(self.parameters, original_values, strict=True):
                parameter.data = value


class InverseHessianSolver(Protocol):
    """An approximation of the inverse Hessian."""

    def solve(self, vector: Tensor) -> Tensor:
        """Return approximately H⁻¹ `vector`."""


class Lissa:
    """SVDDD's equations 15 and 16, with the damping and scale of Koh and Liang (2017).

    It inverts H + damping * scale * I.

    Args:
        parameters: The parameters with respect to which H is taken.
        iter_losses: Returns one sample's loss for each step of the recursion. Every call must
            start a new pass, because a divergence restarts the recursion.
        damping: The damping, as a fraction of `scale`.
        radius: The L2 norm of the finite-difference perturbation.
        scale: An upper bound on the eigenvalues of one sample's Hessian. With None, `solve`
            estimates it. The attribute `scale` holds the value that `solve` last used.
    """

    def __init__(
        self,
        parameters: FlatParameters,
        iter_losses: Callable[[], Iterable[LossFunction]],
        damping: float = 0.01,
        radius: float = 0.05,
        scale: float | None = None,
    ) -> None:
        self.scale = scale
        self._parameters = parameters
        self._iter_losses = iter_losses
        self._damping = damping
        self._radius = radius

    def solve(self, vector: Tensor) -> Tensor:
        """Return the damped H⁻¹ `vector`. Raises `ModelError` if every attempt diverges."""
        self.scale = self.scale or _LISSA_SCALE_MULTIPLIER * self._estimate_max_curvature(vector)
        # An outlier sample can have a far higher curvature than the probed samples.
        for _ in range(_LISSA_MAX_ATTEMPTS):
            solution = self._run_recursion(vector, self.scale)
            if solution is not None:
                return solution
            self.scale *= _LISSA_SCALE_MULTIPLIER
        raise ModelError(
            f"LiSSA diverged at {_LISSA_MAX_ATTEMPTS} scales; train the detector for longer, "
            "or set `influence_solver` to ekfac"
        )

    def _run_recursion(self, vector: Tensor, scale: float) -> Tensor | None:
        """Return the solution, or None if the recursion diverges."""
        # For a positive semidefinite H, the estimate's norm is at most |vector| / damping.
        max_norm = 10 * vector.norm() / self._damping
        estimate = vector
        average = vector
        for step, loss in enumerate(self._iter_losses(), start=1):
            hvp = self._parameters.compute_hvp(loss, estimate, self._radius)
            estimate = vector + (1 - self._damping) * estimate - hvp / scale
            if not estimate.norm() <= max_norm:  # also true for NaN
                return None
            # Polynomial-decay averaging favors late iterates and reduces the sampling noise.
            average = average.lerp(estimate, 4 / (step + 3))
        return average / scale

    def _estimate_max_curvature(self, initial_vector: Tensor) -> float:
        """Return the largest eigenvalue magnitude that power iteration finds on a few samples."""
        max_curvature = 1e-12
        for loss in islice(self._iter_losses(), _LISSA_PROBE_SAMPLE_COUNT):
            vector = _normalize_vector(initial_vector)
            for _ in range(_LISSA_POWER_ITERATION_COUNT):
                hvp = self._parameters.compute_hvp(loss, vector, self._radius)
                max_curvature = max(max_curvature, float(hvp.norm()))
                vector = _normalize_vector(hvp)
        return max_curvature


class Ekfac:
    """The damped empirical Fisher matrix, approximated as diagonal in a Kronecker eigenbasis.

    This is EK-FAC (George et al., 2018), except that the basis of each tensor axis comes from
    per-sample parameter gradients. It therefore needs no hooks, and supports a head that is shared
    by several pyramid levels.

    `state` maps "{parameter index}.{axis}" to that axis's eigenvectors, as columns, and
    "eigenvalues" to the damped diagonal, (P,).
    """

    def __init__(self, parameters: FlatParameters, state: Mapping[str, Tensor]) -> None:
        self.state = dict(state)
        self._parameters = parameters

    @classmethod
    def fit(
        cls,
        parameters: FlatParameters,
        basis_gradients: Iterable[Tensor],
        eigenvalue_gradients: Iterable[Tensor],
        damping: float = 0.1,
    ) -> Ekfac:
        """Fit the bases, then the eigenvalues, each in one pass over per-sample gradients.

        `damping` is the fraction of a tensor's mean eigenvalue that is added to its eigenvalues.
        """
        ekfac = cls(parameters, _compute_eigenbases(parameters, basis_gradients))
        eigenvalues = torch.zeros(())
        for count, gradient in enumerate(eigenvalue_gradients, start=1):
            eigenvalues = eigenvalues + (ekfac._change_basis(gradient) ** 2 - eigenvalues) / count
        # The lower bound keeps the inverse finite for a tensor whose gradients are all zero.
        min_mean_eigenvalue = eigenvalues.mean() * 1e-4 + _MIN_DIVISOR
        for tensor_eigenvalues in parameters.split(eigenvalues):
            tensor_eigenvalues += damping * tensor_eigenvalues.mean().clamp_min(min_mean_eigenvalue)
        ekfac.state[_EIGENVALUES_KEY] = eigenvalues
        return ekfac

    def solve(self, vector: Tensor) -> Tensor:
        """Return the product of the approximate inverse and `vector`."""
        coefficients = self._change_basis(vector) / self.state[_EIGENVALUES_KEY]
        return self._change_basis(coefficients, inverse=True)

    def compute_squared_norm(self, vector: Tensor) -> Tensor:
        """Return the scalar `vector @ solve(vector)`, with one change of basis instead of two."""
        return (self._change_basis(vector) ** 2 / self.state[_EIGENVALUES_KEY]).sum()

    def _change_basis(self, vector: Tensor, *, inverse: bool = False) -> Tensor:
        """Map `vector` into the eigenbasis, or out of it if `inverse`."""
        chunks = []
        for index, tensor in enumerate(self._parameters.split(vector)):
            for axis in range(tensor.ndim):
                basis = self.state.get(_format_basis_key(index, axis))
                if basis is not None:
                    rotation = basis.T if inverse else basis
                    tensor = (tensor.movedim(axis, -1) @ rotation).movedim(-1, axis)
            chunks.append(tensor.reshape(-1))
        return torch.cat(chunks)


def _compute_eigenbases(
    parameters: FlatParameters, gradients: Iterable[Tensor]
) -> dict[str, Tensor]:
    """Return the eigenvectors of the gradients' second moment along each axis of each tensor."""
    second_moments: dict[str, Tensor] = {}
    for gradient in gradients:
        for index, tensor in enumerate(parameters.split(gradient)):
            for axis, length in enumerate(tensor.shape):
                if 1 < length <= _EKFAC_MAX_AXIS_LENGTH:
                    key = _format_basis_key(index, axis)
                    unfolded = tensor.movedim(axis, 0).reshape(length, -1)
                    second_moments[key] = unfolded @ unfolded.T + second_moments.get(key, 0)
    return {
        key: torch.linalg.eigh(moment.double()).eigenvectors.to(moment.dtype).contiguous()
        for key, moment in second_moments.items()
    }


def _format_basis_key(parameter_index: int, axis: int) -> str:
    return f"{parameter_index}.{axis}"


def _normalize_vector(vector: Tensor) -> Tensor:
    return vector / vector.norm().clamp_min(_MIN_DIVISOR)

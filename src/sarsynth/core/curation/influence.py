"""A slice's influence on a detector's loss (SVDDD, equations 14 to 17). Lower is better.

Adding a slice with gradient g to n training slices changes the parameters by -H⁻¹g / n, where H is
the Hessian of the mean training loss. With v the summed gradient of the n slices, n² times the
change in their mean loss is

    -v H⁻¹ g  +  g H⁻¹ g / 2

The paper's score is the first term. At an exact optimum v is zero and only the second term
remains: the slice's self-influence. In practice v reflects the detector's residual bias, such as
an excess of detections, and the first term favors any slice that opposes it, even a mislabeled one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle, islice

import torch
from torch import Tensor

from sarsynth.core.curation.inverse_hessian import (
    Ekfac,
    FlatParameters,
    InverseHessianSolver,
    Lissa,
    LossFunction,
)
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.training.device import use_full_precision
from sarsynth.core.training.time_budget import TimeBudget

DEFAULT_LISSA_STEP_COUNT = 500

_DIRECTION_KEY = "direction"  # of H⁻¹v in a stored state
_MAX_EKFAC_BASIS_SLICES = 200
_TARGET_GRADIENT_TIME_FRACTION = 0.3  # of the time budget; the solver has the remainder


class InfluenceScorer:
    """Scores slices with `detector` and the `state` that `fit_influence_state` returned for it.

    The constructor puts `detector` in evaluation mode and freezes all but its neck and head.
    """

    def __init__(self, detector: Detector, state: Mapping[str, Tensor]) -> None:
        self._detector = detector
        self._parameters = _prepare_parameters(detector)
        self._state = {name: tensor.to(detector.device) for name, tensor in state.items()}

    @use_full_precision()
    def score(self, source: Slice) -> float:
        """Return -v H⁻¹ g if the state was fitted with target slices, else the self-influence."""
        gradient = self._parameters.compute_gradient(self._detector.build_loss_function(source))
        if _DIRECTION_KEY in self._state:
            return float(-self._state[_DIRECTION_KEY] @ gradient)
        # The loss is a mean over boxes, so many correct boxes would dilute one wrong box.
        box_count = max(len(source.boxes or ()), 1)
        squared_norm = Ekfac(self._parameters, self._state).compute_squared_norm(gradient)
        return box_count * float(squared_norm) / 2


@use_full_precision()
def fit_influence_state(
    detector: Detector,
    training_slices: Sequence[Slice],
    target_slices: Sequence[Slice] | None,
    use_lissa: bool,
    time_budget: TimeBudget,
    *,
    lissa_step_count: int = DEFAULT_LISSA_STEP_COUNT,
) -> dict[str, Tensor]:
    """Compute the tensors that `InfluenceScorer` needs.

    Shuffle both sequences of slices: if `time_budget` runs out, only their first items are used.

    Args:
        detector: A trained detector. Only the parameters of its neck and head are considered.
        training_slices: The slices that define H.
        target_slices: The slices that define v; the result is then H⁻¹v. With None, the result is
            the EK-FAC factors of H, for self-influence.
        use_lissa: Whether to solve for H⁻¹v with LiSSA instead of EK-FAC.
        time_budget: Limits the time and receives the progress.
        lissa_step_count: The depth of LiSSA's recursion.

    Raises:
        ModelError: LiSSA diverged.
    """
    parameters = _prepare_parameters(detector)
    if target_slices is None:
        return _fit_ekfac(detector, parameters, training_slices, time_budget, start=0).state

    solver_start = _TARGET_GRADIENT_TIME_FRACTION
    target_gradients = _iter_gradients(
        detector, parameters, time_budget.iterate(target_slices, 0, solver_start)
    )
    mean_gradient = torch.zeros(())
    for count, gradient in enumerate(target_gradients, start=1):
        mean_gradient = mean_gradient + (gradient - mean_gradient) / count

    solver: InverseHessianSolver
    if use_lissa:
        lissa_slices = list(islice(cycle(training_slices), lissa_step_count))

        def iter_losses() -> Iterator[LossFunction]:
            # Each pass gets the solver's full time: a restart with none left would not converge.
            slices = time_budget.iterate(lissa_slices, solver_start, 1)
            return map(detector.build_loss_function, slices)

        solver = Lissa(parameters, iter_losses)
    else:
        solver = _fit_ekfac(detector, parameters, training_slices, time_budget, solver_start)
    return {_DIRECTION_KEY: solver.solve(mean_gradient * len(training_slices))}


def _fit_ekfac(
    detector: Detector,
    parameters: FlatParameters,
    slices: Sequence[Slice],
    time_budget: TimeBudget,
    start: float,
) -> Ekfac:
    """Fit EK-FAC in the part of `time_budget` after `start`. The bases get a quarter of it."""
    basis_stop = start + (1 - start) / 4
    basis_slices = time_budget.iterate(slices[:_MAX_EKFAC_BASIS_SLICES], start, basis_stop)
    eigenvalue_slices = time_budget.iterate(slices, basis_stop, 1)
    return Ekfac.fit(
        parameters,
        basis_gradients=_iter_gradients(detector, parameters, basis_slices),
        eigenvalue_gradients=_iter_gradients(detector, parameters, eigenvalue_slices),
    )


def _iter_gradients(
    detector: Detector, parameters: FlatParameters, slices: Iterable[Slice]
) -> Iterator[Tensor]:
    for source in slices:
        yield parameters.compute_gradient(detector.build_loss_function(source))


def _prepare_parameters(detector: Detector) -> FlatParameters:
    """Freeze `detector` except for its neck and head, and return their parameters."""
    detector.eval().requires_grad_(False)
    return FlatParameters(
        parameter.requires_grad_()
        for module in detector.get_neck_and_head()
        for parameter in module.parameters()
    )

"""Checks whether the training length and the runs of an evaluation allow a fair comparison."""

from collections.abc import Sequence

from sarsynth.core.evaluation.results import VERDICT_METRIC, ArmResult, RunMetrics, RunsByArm
from sarsynth.core.evaluation.statistics import PairedDifference, compute_paired_difference

_MAX_CONVERGED_IMPROVEMENT = 1.0  # percentage points of AP50:95, from doubling the steps


def compute_improvement(
    runs: Sequence[RunMetrics], half_length_runs: Sequence[RunMetrics]
) -> PairedDifference | None:
    """Return the gain in AP50:95 of `runs` over `half_length_runs`. None if those are empty."""
    if not half_length_runs:
        return None
    return compute_paired_difference(
        [run.all[VERDICT_METRIC] for run in runs],
        [run.all[VERDICT_METRIC] for run in half_length_runs],
    )


def list_warnings(
    arms: Sequence[ArmResult],
    runs: RunsByArm,
    baseline_improvement: PairedDifference | None,
    step_count: int,
) -> list[str]:
    """Return a message for each reason to doubt the gains of `arms`, trained for `step_count`."""
    warnings = []
    if baseline_improvement and baseline_improvement.mean > _MAX_CONVERGED_IMPROVEMENT:
        warnings.append(
            f"The baseline has not stopped improving: its AP50:95 is "
            f"{baseline_improvement.mean:.1f} higher after {step_count} steps than after "
            f"{step_count // 2} (95% interval "
            f"{baseline_improvement.low:+.1f} to {baseline_improvement.high:+.1f}). The gains may "
            "differ at convergence; raise `steps`."
        )
    if any(arm.kind == "ceiling" and arm.verdict != "gain" for arm in arms):
        warnings.append(
            f"The additional real labels of the ceiling give no significant gain at {step_count} "
            "steps, so other added data is unlikely to show one; raise `steps` or `seeds`."
        )
    if len({run.horizontal_boxes for arm_runs in runs.values() for run in arm_runs}) > 1:
        warnings.append(
            "Some stored runs were measured with rotated boxes and others with horizontal boxes; "
            "submit the request again with `resume` set to false."
        )
    return warnings

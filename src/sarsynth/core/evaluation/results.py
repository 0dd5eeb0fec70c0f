"""The result of an evaluation, and its computation from the metrics of each run."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel, Field

from sarsynth.core.evaluation.arms import BASELINE_ARM, CEILING_ARM, Arm
from sarsynth.core.evaluation.statistics import (
    PairedDifference,
    Verdict,
    compute_paired_difference,
)

METRICS = {"ap50": "AP50", "ap75": "AP75", "ap50_95": "AP50:95", "recall": "recall"}
# A verdict rests on one metric, so that each arm is tested once.
VERDICT_METRIC = "ap50_95"

MetricValues = dict[str, float]  # keyed as METRICS


class RunMetrics(BaseModel):
    """The metrics, in percent, of one arm's detector with one seed."""

    image_count: int | None = Field(None, description="Number of measured images.")
    horizontal_boxes: bool = Field(False, description="Whether the detections are axis-aligned.")
    all: MetricValues = Field(description="On all measured images.")
    by_tag: dict[str, MetricValues] = Field(description="On the images with each tag.")
    by_class: dict[str, MetricValues] = Field({}, description="On the targets of each class.")
    by_size: dict[str, MetricValues] = Field({}, description="On the targets of each size.")


RunsByArm = Mapping[str, Sequence[RunMetrics]]  # each arm's runs, in seed order


class MetricSummary(BaseModel):
    """One metric of one arm, in percent."""

    mean: float
    runs: list[float] = Field(description="The value for each seed.")
    gain: PairedDifference | None = Field(description="Over the arm `real`, paired by seed.")
    share_of_ceiling: float | None = Field(
        description="`gain` as a fraction of the ceiling arm's. Null unless that is significant."
    )


class ArmResult(Arm):
    """An arm with its metrics."""

    verdict: Verdict | None = Field(description="Of the gain in AP50:95. Null for the arm `real`.")
    figures: dict[str, MetricSummary] = Field(description="By metric name.")
    by_tag: dict[str, dict[str, MetricSummary]] = Field(description="By tag, then metric name.")
    by_class: dict[str, dict[str, MetricSummary]] = Field(
        {}, description="By class, then metric name."
    )
    by_size: dict[str, dict[str, MetricSummary]] = Field(
        {},
        description="By box area, then metric name: `small` is under 32² pixels, `medium` is "
        "under 96², and `large` is the rest.",
    )
    lead_of_first_set: dict[str, PairedDifference] | None = Field(
        description="The first set's metrics minus this arm's, paired by seed."
    )


class SetQuality(BaseModel):
    """Statistics of a set's images, measured with a detector trained on the real slices."""

    slices: int
    boxes_found: float | None = Field(description="The detector's recall at IoU 0.5, from 0 to 1.")
    false_alarms: float = Field(description="Detections outside the boxes, for each slice.")
    feature_distance: float | None = Field(
        description="Squared Fréchet distance to the training slices, in the detector's features."
    )
    equivalent_looks: float | None = Field(description="Equivalent number of looks of the speckle.")
    spectrum: list[float] | None = Field(description="Radial power spectrum of the speckle, in dB.")
    variety: float | None = Field(description="Median feature distance to the nearest other slice.")
    training_copies: float = Field(description="Fraction of slices that overlap a training image.")
    nearest_training: float | None = Field(
        description="Median of 1 minus the highest correlation with a training patch."
    )
    held_out_shown: int | None = Field(
        None, description="Held-out images that are excluded because this set overlaps them."
    )


class EvaluationSummary(BaseModel):
    """Whether each arm's added slices improve the detector."""

    verdict: str = Field(description="One sentence for each arm, followed by `warnings`.")
    warnings: list[str] = Field([], description="Reasons to doubt the comparison.")
    detector: str
    steps: int
    seeds: int
    split: str
    image_count: int | None = Field(None, description="Images of the split that are measured.")
    horizontal_boxes: bool = Field(
        False, description="Whether IoU is between axis-aligned boxes, as the dataset has them."
    )
    baseline_improvement: PairedDifference | None = Field(
        None, description="AP50:95 of the arm `real` minus that of a training half as long."
    )
    overlap: dict[str, str] = Field({}, description="Which images are excluded, and why.")
    arms: list[ArmResult]
    quality: dict[str, SetQuality]


def summarize_arms(arms: Sequence[Arm], runs: RunsByArm) -> list[ArmResult]:
    """Compare each of `arms` with the baseline."""
    first_set = next((arm.name for arm in arms if arm.kind == "set"), None)
    overall = {name: [run.all for run in arm_runs] for name, arm_runs in runs.items()}
    results = []
    for arm in arms:
        summaries = _summarize_metrics(overall, arm.name)
        first_set_lead = None
        if first_set is not None and arm.name not in (first_set, BASELINE_ARM):
            first_set_lead = {
                metric: compute_paired_difference(
                    [values[metric] for values in overall[first_set]], summaries[metric].runs
                )
                for metric in METRICS
            }
        gain = summaries[VERDICT_METRIC].gain
        results.append(
            ArmResult(
                **arm.model_dump(),
                verdict=gain.verdict if gain else None,
                figures=summaries,
                by_tag=_summarize_subsets(runs, arm.name, lambda run: run.by_tag),
                by_class=_summarize_subsets(runs, arm.name, lambda run: run.by_class),
                by_size=_summarize_subsets(runs, arm.name, lambda run: run.by_size),
                lead_of_first_set=first_set_lead,
            )
        )
    return results


def format_verdict(arms: Sequence[ArmResult], image_count: int, excluded_count: int) -> str:
    """Return a line for each arm's gain, and one for the excluded images if there are any."""
    lines = [
        f"{arm.name}: {gain.verdict}. AP50:95 changes by {gain.mean:+.1f} "
        f"(95% interval {gain.low:+.1f} to {gain.high:+.1f})."
        for arm in arms
        if (gain := arm.figures[VERDICT_METRIC].gain)
    ]
    if excluded_count:
        lines.append(
            f"Measured on {image_count} of {image_count + excluded_count} images: "
            "the rest overlap training data."
        )
    return "\n".join(lines)


def _summarize_subsets(
    runs: RunsByArm, arm_name: str, get_subsets: Callable[[RunMetrics], Mapping[str, MetricValues]]
) -> dict[str, dict[str, MetricSummary]]:
    """Summarize each subset that all runs have. A stored run may lack classes and sizes."""
    return {
        subset: _summarize_metrics(
            {name: [get_subsets(run)[subset] for run in runs[name]] for name in runs}, arm_name
        )
        for subset in get_subsets(runs[BASELINE_ARM][0])
        if all(subset in get_subsets(run) for arm_runs in runs.values() for run in arm_runs)
    }


def _summarize_metrics(
    runs: Mapping[str, Sequence[MetricValues]], arm_name: str
) -> dict[str, MetricSummary]:
    summaries = {}
    for metric in METRICS:
        values = [run[metric] for run in runs[arm_name]]
        gain = ceiling_fraction = None
        if arm_name != BASELINE_ARM:
            baseline = [run[metric] for run in runs[BASELINE_ARM]]
            gain = compute_paired_difference(values, baseline)
            if CEILING_ARM in runs:
                ceiling = [run[metric] for run in runs[CEILING_ARM]]
                ceiling_gain = compute_paired_difference(ceiling, baseline)
                if ceiling_gain.verdict == "gain":
                    ceiling_fraction = gain.mean / ceiling_gain.mean
        summaries[metric] = MetricSummary(
            mean=float(np.mean(values)), runs=values, gain=gain, share_of_ceiling=ceiling_fraction
        )
    return summaries

"""Runs the evaluation job: one shard for each arm and seed, then the comparison."""

from functools import cache

from sarsynth.core.errors import InputError
from sarsynth.core.evaluation.arms import BASELINE_ARM
from sarsynth.core.evaluation.diagnostics import compute_improvement, list_warnings
from sarsynth.core.evaluation.results import (
    EvaluationSummary,
    RunMetrics,
    format_verdict,
    summarize_arms,
)
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.evaluation.held_out import select_held_out
from sarsynth.core.jobs.evaluation.result import QualityResult
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec, QualitySpec, RunSpec
from sarsynth.core.jobs.evaluation.validation import build_arms
from sarsynth.core.jobs.spec import JobSpec


def run_evaluation(spec: EvaluationSpec, context: JobContext) -> JobOutput[EvaluationSummary]:
    """Return each arm's metrics and its gain over the real data."""
    assert spec.steps is not None and spec.split is not None, "validation resolves both"
    arms = build_arms(spec, cache(context.fetch_dataset))
    seeds = range(spec.seed, spec.seed + spec.seeds)
    selection = select_held_out(spec, context)
    excluded = tuple(selection.excluded_indices)
    shards: list[JobSpec] = [
        RunSpec(request=spec, arm=arm, seed=seed, excluded_indices=excluded)
        for arm in arms
        for seed in seeds
    ]
    measures_quality = spec.quality and bool(spec.sets)
    if measures_quality:
        shards.append(QualitySpec(request=spec, excluded_indices=excluded))
    if spec.steps > 1:
        # The learning rate decays to 0, so the midpoint of a run is not comparable with its end.
        # These shards are last because a stored job may lack them.
        half_length = spec.model_copy(update={"steps": spec.steps // 2})
        shards += [
            RunSpec(request=half_length, arm=arms[0], seed=seed, excluded_indices=excluded)
            for seed in seeds
        ]
    results = iter(context.run_shards(lambda: shards, "training detectors"))

    runs = {arm.name: [RunMetrics.model_validate(next(results)) for _ in seeds] for arm in arms}
    image_counts = {run.image_count for arm_runs in runs.values() for run in arm_runs}
    if excluded and image_counts != {selection.image_count}:
        raise InputError(
            f"this job's stored runs were measured with {len(excluded)} {spec.split} images that "
            "overlap training data; submit it again with `resume` set to false",
            "resume",
        )
    quality = QualityResult.model_validate(next(results) if measures_quality else {}).root
    for name, set_quality in quality.items():
        set_quality.held_out_shown = selection.set_overlap_counts.get(name)
    arm_results = summarize_arms(arms, runs)
    half_length_runs = [RunMetrics.model_validate(result) for result in results]
    improvement = compute_improvement(runs[BASELINE_ARM], half_length_runs)
    warnings = list_warnings(arm_results, runs, improvement, spec.steps)
    verdict = format_verdict(arm_results, selection.image_count, len(excluded))
    return JobOutput(
        EvaluationSummary(
            verdict="\n".join([verdict, *warnings]),
            warnings=warnings,
            detector=spec.detector,
            steps=spec.steps,
            seeds=spec.seeds,
            split=spec.split,
            image_count=selection.image_count,
            horizontal_boxes=runs[BASELINE_ARM][0].horizontal_boxes,
            baseline_improvement=improvement,
            overlap=selection.overlap,
            arms=arm_results,
            quality=quality,
        )
    )

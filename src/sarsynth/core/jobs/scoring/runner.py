"""Runs the scoring job, and its shards."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from sarsynth.core.curation.factory import DetectorStepFactory, build_scoring_steps
from sarsynth.core.curation.step import CurationBatch, add_scores
from sarsynth.core.data.dataset import Sample
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.scoring.result import ScoringShardResult, ScoringSummary
from sarsynth.core.jobs.scoring.spec import ScoringShardSpec, ScoringSpec
from sarsynth.core.jobs.shared.detector_setup import (
    create_reference_step_factory,
    prepare_reference_detector,
)
from sarsynth.core.training.progress import Progress

_DETECTOR_STAGE = "judge"  # unfinished jobs store this name

SampleScores = list[dict[str, float]]


def run_scoring(spec: ScoringSpec, context: JobContext) -> JobOutput[ScoringSummary]:
    """Return the dataset with the scores of `spec.steps` added to each sample."""
    dataset = context.fetch_dataset(spec.dataset_id)
    samples = dataset.all_samples
    summary = ScoringSummary(scored=len(dataset))
    new_models = {}
    if spec.resolve_curation_config().needs_detector:
        detector, progress = prepare_reference_detector(spec, context)
        if len(samples) <= context.work_sizes.scoring_shard_size:
            scores = _score_with_detector(spec, samples, detector.directory, context, progress)
        else:
            scores = _score_in_shards(spec, len(samples), detector.directory, context, progress)
        summary.unlabelled = sum(sample.boxes is None for sample in dataset)
        summary.overlap = detector.overlap
        new_models = detector.new_models
    else:
        scores = _score_samples(spec, samples, None, context, Progress(context.report_progress))
    scored = (add_scores(*pair) for pair in zip(samples, scores, strict=True))
    return JobOutput(summary, dataset.with_samples(scored), new_models)


def run_scoring_shard(spec: ScoringShardSpec, context: JobContext) -> JobOutput[ScoringShardResult]:
    """Return the scores of the shard's samples."""
    samples = context.fetch_dataset(spec.request.dataset_id, range(spec.start, spec.stop))
    scores = _score_with_detector(
        spec.request,
        samples.all_samples,
        context.fetch_parent_stage(_DETECTOR_STAGE),
        context,
        Progress(context.report_progress),
    )
    return JobOutput(ScoringShardResult(scores=scores))


def _score_in_shards(
    spec: ScoringSpec,
    sample_count: int,
    detector_directory: Path,
    context: JobContext,
    progress: Progress,
) -> SampleScores:
    def write_detector_stage(directory: Path) -> None:
        # The steps are fitted once and bundled with the detector, so that shards need not refit.
        factory = create_reference_step_factory(
            spec, detector_directory, context, progress.select_range(0, 0.5)
        )
        build_scoring_steps(spec.resolve_curation_config(), factory)
        shutil.copytree(detector_directory, directory, dirs_exist_ok=True)
        factory.cache.bundle_states(directory)

    context.run_cached_stage(_DETECTOR_STAGE, write_detector_stage)
    shard_size = context.work_sizes.scoring_shard_size
    shards = [
        ScoringShardSpec(request=spec, start=start, stop=start + shard_size)
        for start in range(0, sample_count, shard_size)
    ]
    results = map(ScoringShardResult.model_validate, context.run_shards(lambda: shards, "scoring"))
    return [scores for result in results for scores in result.scores]


def _score_with_detector(
    spec: ScoringSpec,
    samples: Sequence[Sample],
    detector_directory: Path,
    context: JobContext,
    progress: Progress,
) -> SampleScores:
    factory = create_reference_step_factory(
        spec, detector_directory, context, progress.select_range(0, 0.5)
    )
    return _score_samples(spec, samples, factory, context, progress.select_range(0.5, 1))


def _score_samples(
    spec: ScoringSpec,
    samples: Sequence[Sample],
    factory: DetectorStepFactory | None,
    context: JobContext,
    progress: Progress,
) -> SampleScores:
    steps = build_scoring_steps(spec.resolve_curation_config(), factory)
    scores = []
    for index, sample in enumerate(samples):
        progress.report(index / len(samples), "scoring")
        scored = sample
        for step in steps if sample.dropped is None else ():
            (scored,) = step.process_batch(CurationBatch([scored], context.work_directory))
        scores.append(scored.scores)
    return scores

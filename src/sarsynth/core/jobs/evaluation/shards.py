"""Runs the shards of an evaluation: one detector for one arm, and the quality of the sets."""

from functools import partial
from pathlib import Path

import numpy as np

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.slices import Slice, iter_slices, iter_tiles
from sarsynth.core.detection.config import resolve_detector_training_config
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.detection.pseudo_labels import (
    apply_pseudo_labels,
    conform_pseudo_labels,
    generate_pseudo_labels,
    read_pseudo_labels,
    write_pseudo_labels,
)
from sarsynth.core.detection.training import DetectorRunConfig, fit_detector, initialize_detector
from sarsynth.core.detection.validation import select_labelled_training
from sarsynth.core.evaluation.arms import BASELINE_ARM, Arm, select_added_samples
from sarsynth.core.evaluation.controls import create_copy_paste_slices, create_flipped_slices
from sarsynth.core.evaluation.detector_metrics import evaluate_detector
from sarsynth.core.evaluation.quality import QualityEvaluator
from sarsynth.core.evaluation.results import RunMetrics
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.evaluation.baseline_cache import BaselineCache
from sarsynth.core.jobs.evaluation.held_out import load_held_out
from sarsynth.core.jobs.evaluation.result import QualityResult
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec, QualitySpec, RunSpec
from sarsynth.core.jobs.shared.environment import create_training_environment
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.time_budget import TimeBudget

_MEASURING_PROGRESS = 0.98
_MAX_QUALITY_DETECTOR_STEPS = 3000
_CONTROLS = {"flip": create_flipped_slices, "copy_paste": create_copy_paste_slices}
_BASELINE = Arm(name=BASELINE_ARM, kind="real")

# Self-training trains the baseline detector, pseudo-labels with it, and trains a second detector.
_PSEUDO_LABELLING_START_PROGRESS = 0.4
_PSEUDO_LABELLING_STOP_PROGRESS = 0.6
_PSEUDO_LABELS_FILE = "pseudo_labels.json"


def run_arm(spec: RunSpec, context: JobContext) -> JobOutput[RunMetrics]:
    """Train the arm's detector with one seed, and return its metrics on the held-out images."""
    if spec.arm.kind == "self_training":
        detector = _run_self_training(spec.request, spec.seed, context)
    else:
        detector = _train_arm_detector(spec.request, spec.arm, spec.seed, context)
    held_out = load_held_out(spec.request, context, spec.excluded_indices)
    on_sample = partial(context.report_progress, _MEASURING_PROGRESS, "measuring")
    return JobOutput(RunMetrics.model_validate(evaluate_detector(detector, held_out, on_sample)))


def run_quality(spec: QualitySpec, context: JobContext) -> JobOutput[QualityResult]:
    """Return the quality of each set, and of the real held-out images for comparison."""
    request = spec.request
    assert request.steps is not None, "validation resolves it"
    steps = min(request.steps, _MAX_QUALITY_DETECTOR_STEPS)
    short_request = request.model_copy(update={"detector": "compact", "steps": steps})
    detector = _train_arm_detector(short_request, _BASELINE, request.seed, context)
    assert isinstance(detector, CompactDetector)
    evaluator = QualityEvaluator(
        detector,
        context.fetch_dataset(request.dataset_id).select_real().select_training(),
        partial(context.report_progress, _MEASURING_PROGRESS, "measuring the sets"),
    )
    held_out = load_held_out(request, context, spec.excluded_indices)
    quality = {f"real {request.split}": evaluator.measure(held_out)}
    for name, dataset_id in request.sets.items():
        added = select_added_samples(context.fetch_dataset(dataset_id))
        # Pseudo-labelled images are real, so they would mask the quality of the generated ones.
        generated = added.with_samples(sample for sample in added if sample.origin)
        quality[name] = evaluator.measure(generated or added)
    return JobOutput(QualityResult(quality))


def _run_self_training(request: EvaluationSpec, seed: int, context: JobContext) -> Detector:
    """Train on the annotations and on the pseudo-labels of the baseline detector of `seed`."""
    real = context.fetch_dataset(request.dataset_id).select_real()
    progress = Progress(context.report_progress)
    start, stop = _PSEUDO_LABELLING_START_PROGRESS, _PSEUDO_LABELLING_STOP_PROGRESS

    def write_stage(directory: Path) -> None:
        teacher = _train_detector(
            request, None, seed, context, progress.select_range(0, start), "teacher"
        )
        report = partial(progress.select_range(start, stop).report, stage="pseudo-labelling")
        labels = generate_pseudo_labels(teacher, real, TimeBudget(report))
        write_pseudo_labels(labels, directory / _PSEUDO_LABELS_FILE)

    stage = context.run_cached_stage(f"pseudo-labels-{seed}", write_stage)
    labels = read_pseudo_labels(stage / _PSEUDO_LABELS_FILE)
    labelled = apply_pseudo_labels(real, conform_pseudo_labels(labels, real))
    slices = list(iter_slices(select_labelled_training(labelled, "dataset_id")))
    return _train_detector(
        request, slices, seed, context, progress.select_range(stop, 1), "student"
    )


def _train_arm_detector(
    request: EvaluationSpec, arm: Arm, seed: int, context: JobContext
) -> Detector:
    training = _fetch_labelled_training(request, context)
    rng = np.random.default_rng(seed)
    slices = None if arm.kind == "real" else _build_arm_slices(arm, training, rng, context)
    return _train_detector(request, slices, seed, context, Progress(context.report_progress))


def _fetch_labelled_training(request: EvaluationSpec, context: JobContext) -> Dataset:
    real = context.fetch_dataset(request.dataset_id).select_real()
    return select_labelled_training(real, "dataset_id")


def _train_detector(
    request: EvaluationSpec,
    slices: list[Slice] | None,
    seed: int,
    context: JobContext,
    progress: Progress,
    checkpoint_stage: str | None = None,
) -> Detector:
    """Train on `slices`. None selects the baseline's, whose weights are cached."""
    architecture = context.architectures.get(request.detector)
    config = DetectorRunConfig(
        architecture=architecture,
        hyperparameters=resolve_detector_training_config(architecture, request.preset, None, None),
        seed=seed,
        steps=request.steps,
        augment=request.ordinary_augmentation,
    )
    environment = create_training_environment(context, checkpoint_stage)
    training = _fetch_labelled_training(request, context)
    # Every arm with this seed starts from the same weights.
    detector = initialize_detector(config, training, environment.device)
    if slices is not None:
        fit_detector(detector, slices, config, environment, progress)
        return detector.eval()
    real_slices = list(iter_slices(training))
    cache = BaselineCache(context.cache_directory, detector, config, real_slices)
    if not cache.load_weights():
        fit_detector(detector, real_slices, config, environment, progress)
        cache.store_weights()
    return detector.eval()


def _build_arm_slices(
    arm: Arm, training: Dataset, rng: np.random.Generator, context: JobContext
) -> list[Slice]:
    if arm.kind == "ceiling" and arm.dataset_id:
        ceiling = context.fetch_dataset(arm.dataset_id).select_real()
        return list(iter_slices(select_labelled_training(ceiling, "ceiling_dataset_id")))
    slices = list(iter_slices(training))
    if arm.kind == "set" and arm.dataset_id:
        added = select_added_samples(context.fetch_dataset(arm.dataset_id)).samples
        indices = sorted(rng.permutation(len(added))[: arm.added])
        slices += iter_slices(added[index] for index in indices)
    elif arm.kind in _CONTROLS:
        slices += _CONTROLS[arm.kind](list(iter_tiles(training)), arm.added, rng)
    return slices

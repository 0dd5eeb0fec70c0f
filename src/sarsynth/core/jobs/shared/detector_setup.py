"""Provides the detector that the audit, the influence step and pseudo-labelling use."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sarsynth.core.curation.factory import DetectorStepFactory
from sarsynth.core.curation.leakage import check_data_leakage
from sarsynth.core.curation.state_cache import ScorerStateCache
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.split_overlap import describe_training_overlaps, find_training_overlaps
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.jobs.context import JobContext, NewModels
from sarsynth.core.jobs.shared.curation_options import (
    DetectorScoringOptions,
    ReferenceDatasetOptions,
)
from sarsynth.core.jobs.shared.environment import create_overlap_callback
from sarsynth.core.jobs.training.runner import train_model
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.training.device import select_device
from sarsynth.core.training.progress import Progress

_TRAINING_PROGRESS_FRACTION = 0.6  # of a scoring or filtering job that trains its detector


@dataclass(frozen=True)
class ResolvedDetector:
    """A trained detector.

    Attributes:
        new_models: The detector as a job output, if this job trained it.
        overlap: Entries for the result's `overlap`.
    """

    directory: Path
    new_models: NewModels = field(default_factory=dict)
    overlap: dict[str, str] = field(default_factory=dict)


def find_or_train_detector(
    spec: DetectorScoringOptions,
    real: Dataset,
    minutes: float | None,
    context: JobContext,
    progress: Progress,
    stage: str = "detector",
    step_count: int | None = None,
    parent_directory: Path | None = None,
) -> ResolvedDetector:
    """Return the stored detector `spec.detector`, or train that architecture on `real`.

    The training is the job's cached stage `stage`, and ends at `minutes` or `step_count`. It
    fine-tunes the detector in `parent_directory`, if there is one. Raises `InputError` if a stored
    detector was trained on held-out images of `real`, unless `spec.allow_overlap`.
    """
    architecture = context.architectures.list_architectures().get(spec.detector)
    if architecture is None:
        detector = ResolvedDetector(context.fetch_model_directory(spec.detector))
    else:
        training_spec = TrainingSpec(
            dataset_id=spec.dataset_id,
            name=f"detector-{context.job_id}",
            kind="detector",
            detector=spec.detector,
            preset=spec.preset,
            minutes=minutes,
            steps=0 if architecture.checkpoint else step_count,
            seed=spec.seed,
        )
        train = partial(train_model, training_spec, real, context, progress, stage)
        directory = context.run_cached_stage(
            stage, partial(train, parent_detector=parent_directory)
        )
        detector = ResolvedDetector(directory, {"detector_id": (training_spec.name, directory)})
        if architecture.checkpoint is None:
            return detector
    overlap = check_data_leakage(
        detector.directory, real, "detector", spec.allow_overlap, create_overlap_callback(context)
    )
    return replace(detector, overlap=overlap)


def create_step_factory(
    detector_directory: Path,
    load_reference: Callable[[], Dataset],
    reference_key: str,
    context: JobContext,
    progress: Progress,
    seconds: float = math.inf,
) -> DetectorStepFactory:
    """Load a detector for the curation steps. `reference_key` identifies the reference data."""
    device = select_device(context.device)
    return DetectorStepFactory(
        detector=load_detector(detector_directory, context.architectures, device),
        load_reference=load_reference,
        cache=ScorerStateCache(context.cache_directory, detector_directory, reference_key),
        progress=progress,
        seconds=seconds,
        classifier_step_count=context.work_sizes.classifier_step_count,
        lissa_step_count=context.work_sizes.lissa_step_count,
    )


def prepare_reference_detector(
    spec: ReferenceDatasetOptions, context: JobContext
) -> tuple[ResolvedDetector, Progress]:
    """Return a scoring or filtering job's detector, and the progress range that remains."""
    real = _fetch_reference(spec, context)
    overlapping = find_training_overlaps(real, create_overlap_callback(context))
    is_trained_here = spec.detector in context.architectures.list_architectures()
    fraction = _TRAINING_PROGRESS_FRACTION if is_trained_here else 0
    progress = Progress(context.report_progress)
    detector = find_or_train_detector(
        spec, real, spec.detector_minutes, context, progress.select_range(0, fraction, "detector")
    )
    overlap = describe_training_overlaps(overlapping) | detector.overlap
    return replace(detector, overlap=overlap), progress.select_range(fraction, 1)


def create_reference_step_factory(
    spec: ReferenceDatasetOptions, detector_directory: Path, context: JobContext, progress: Progress
) -> DetectorStepFactory:
    """Call `create_step_factory` with the reference data that `spec` names."""
    return create_step_factory(
        detector_directory,
        partial(_fetch_reference, spec, context),
        spec.reference_dataset_id or f"{spec.dataset_id}-real",
        context,
        progress,
    )


def _fetch_reference(spec: ReferenceDatasetOptions, context: JobContext) -> Dataset:
    if spec.reference_dataset_id:
        return context.fetch_dataset(spec.reference_dataset_id)
    return context.fetch_dataset(spec.dataset_id).select_real()

"""Trains an augmentation's detector, and pseudo-labels the unlabelled training images."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from sarsynth.core.data.dataset import Annotation, Dataset
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.detection.pseudo_labels import (
    BoxesByIndex,
    apply_pseudo_labels,
    conform_pseudo_labels,
    generate_pseudo_labels,
    read_pseudo_labels,
    write_pseudo_labels,
)
from sarsynth.core.jobs.augmentation.schedule import PhaseSchedule
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.context import JobContext
from sarsynth.core.jobs.shared.detector_setup import ResolvedDetector, find_or_train_detector
from sarsynth.core.training.device import select_device
from sarsynth.core.training.time_budget import TimeBudget

# Fractions of the job's time budget.
_CURATION_DETECTOR_TIME_FRACTION = 0.06  # of a detector that gives no pseudo-labels
_FIRST_DETECTOR_TIME_FRACTION = 0.08
_SECOND_DETECTOR_TIME_FRACTION = 0.16
_PSEUDO_LABEL_TIME_FRACTION = 0.05  # for each pass

# Unfinished jobs store these names.
_FIRST_PASS_STAGE = "first-guesses"
_FINAL_PASS_STAGE = "guesses"
_PSEUDO_LABELS_FILE = "guesses.json"


@dataclass(frozen=True)
class PseudoLabeller:
    """Provides the detector of `spec`, and its pseudo-labels on `dataset`.

    The detector trains on the samples at `working_indices`, or on all real samples if that is None.
    It starts from the weights in `starter_directory`, if there is one.
    """

    spec: AugmentationSpec
    dataset: Dataset
    context: JobContext
    schedule: PhaseSchedule
    working_indices: Collection[int] | None = None
    starter_directory: Path | None = None

    def select_working_set(self, pseudo_labels: BoxesByIndex) -> Dataset:
        """Return the real samples that the job's models use, with `pseudo_labels` as boxes."""
        dataset = apply_pseudo_labels(self.dataset, pseudo_labels)
        if self.working_indices is not None:
            samples = dataset.all_samples
            dataset = dataset.with_samples(samples[index] for index in sorted(self.working_indices))
        return dataset.select_real()

    def prepare_detector(self) -> ResolvedDetector:
        """Return the stored detector, or train one on the annotations."""
        fraction = _CURATION_DETECTOR_TIME_FRACTION if self._trains_detector() else 0
        return self._resolve_detector("detector", fraction, {}, self.starter_directory)

    def label_dataset(self) -> tuple[ResolvedDetector, BoxesByIndex]:
        """Return the detector and its pseudo-labels.

        A detector that this job trains takes two passes: it labels the images, trains further on
        those labels too, and labels them again and more accurately.
        """
        if self._trains_detector():
            first = self._resolve_detector(
                "first-detector", _FIRST_DETECTOR_TIME_FRACTION, {}, self.starter_directory
            )
            first_labels = self._run_pass(first.directory, _FIRST_PASS_STAGE)
            detector = self._resolve_detector(
                "detector", _SECOND_DETECTOR_TIME_FRACTION, first_labels, first.directory
            )
        else:
            detector = self.prepare_detector()
        return detector, self._run_pass(detector.directory, _FINAL_PASS_STAGE)

    def _trains_detector(self) -> bool:
        architecture = self.context.architectures.list_architectures().get(self.spec.detector)
        return architecture is not None and architecture.checkpoint is None

    def _resolve_detector(
        self,
        stage: str,
        time_fraction: float,
        pseudo_labels: BoxesByIndex,
        parent_directory: Path | None,
    ) -> ResolvedDetector:
        phase = self.schedule.allocate_phase(time_fraction, stage)
        return find_or_train_detector(
            self.spec,
            self.select_working_set(pseudo_labels),
            phase.seconds / 60 if 0 < phase.seconds < math.inf else None,
            self.context,
            phase.progress,
            stage,
            self.spec.detector_step_count,
            parent_directory,
        )

    def _run_pass(self, detector_directory: Path, stage: str) -> BoxesByIndex:
        context = self.context
        phase = self.schedule.allocate_phase(_PSEUDO_LABEL_TIME_FRACTION)

        def write_labels(directory: Path) -> None:
            device = select_device(context.device)
            detector = load_detector(detector_directory, context.architectures, device)
            budget = TimeBudget(
                lambda fraction: phase.progress.report(fraction, "pseudo-labelling"), phase.seconds
            )
            labels = generate_pseudo_labels(detector, self.dataset, budget)
            write_pseudo_labels(labels, directory / _PSEUDO_LABELS_FILE)

        path = context.run_cached_stage(stage, write_labels) / _PSEUDO_LABELS_FILE
        return conform_pseudo_labels(read_pseudo_labels(path), self.dataset)


def attach_pseudo_labels(dataset: Dataset, pseudo_labels: BoxesByIndex) -> Dataset:
    """Return `dataset` with `pseudo_labels` on their samples, which are marked as pseudo-labelled.

    Low-confidence boxes become ignore regions, which label files leave out: most trainers would
    take a `difficult` box for a target. An image with only such boxes stays unlabelled, since its
    label file would declare it to be background.
    """
    samples = list(dataset.all_samples)
    for index, boxes in pseudo_labels.items():
        confident = tuple(box for box in boxes if not box.difficult)
        regions = [Annotation.from_box(box).outline for box in boxes if box.difficult]
        if confident or not regions:
            samples[index] = replace(
                samples[index],
                boxes=confident,
                unresolved=(*samples[index].unresolved, *regions),
                pseudo_labelled=True,
            )
    return dataset.with_samples(samples)

"""The checks that the scoring, filtering and augmentation jobs share."""

from collections.abc import Sequence

from sarsynth.core.curation.config import CurationConfig
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.validation import check_classes, select_labelled_training
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.shared.curation_options import ReferenceDatasetOptions

_MAX_INTERACTIVE_SAMPLES = 1000  # in the dataset and its reference together


def validate_curation(
    spec: ReferenceDatasetOptions,
    config: CurationConfig,
    candidates: Sequence[Sample],
    inputs: InputResolver,
) -> ValidatedJob:
    """Check that the steps of `config` can process `candidates`, samples of `spec.dataset_id`."""
    dataset = inputs.load_dataset(spec.dataset_id, "dataset_id")
    reference = None
    if spec.reference_dataset_id is not None:
        reference = inputs.load_dataset(spec.reference_dataset_id, "reference_dataset_id")
    detector_id, detector = inputs.resolve_detector(spec.detector)
    generators = inputs.find_source_generators(dataset)
    if reference is not None:
        if not reference.select_training():
            raise InputError("has no sample outside val and test", "reference_dataset_id")
    elif "hsgagm" in config.steps and not all(
        sample.origin and sample.origin.model in generators for sample in candidates
    ):
        raise InputError(
            "HSGAGM needs real slices to match, and no stored model generated these slices",
            "reference_dataset_id",
        )
    if config.needs_detector:
        if all(sample.boxes is None for sample in candidates):
            raise InputError("has no labels for the audit or influence to score", "dataset_id")
        real = dataset.select_real() if reference is None else reference
        if reference is None and not real.select_training().non_difficult_box_count:
            raise InputError(
                "the audit and influence need real slices with boxes, and the dataset has none",
                "reference_dataset_id",
            )
        check_detector_inputs(config, candidates, real, detector, "reference_dataset_id")
    sample_count = len(dataset) + len(reference or ())
    is_quick = sample_count <= _MAX_INTERACTIVE_SAMPLES and not config.needs_detector
    resolved = spec.model_copy(update={"detector": detector_id})
    return ValidatedJob(resolved, "interactive" if is_quick else "long")


def check_detector_inputs(
    config: CurationConfig,
    candidates: Sequence[Sample],
    real: Dataset,
    detector: DetectorCard | None,
    real_field: str,
) -> None:
    """Raise `InputError` unless a detector can score `candidates` against `real`.

    `detector` is None if one is to be trained on `real`, which the field `real_field` names.
    """
    training = select_labelled_training(real, real_field)
    classes = detector.classes if detector else training.used_classes
    check_classes(training, classes, real_field)
    check_classes(candidates, classes, "dataset_id")
    if "influence" in config.steps and config.influence_score == "validation":
        validation = real.select_split("val")
        if not validation.non_difficult_box_count:
            raise InputError("needs real slices with boxes in a val split", "influence_score")
        check_classes(validation, classes, real_field)

"""The checks of a prediction request."""

from sarsynth.core.errors import InputError
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.prediction.spec import PredictionSpec


def validate_prediction(spec: PredictionSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` unless the dataset has an image and the detector is a stored model."""
    if not inputs.load_dataset(spec.dataset_id, "dataset_id"):
        raise InputError("has no sample that curation kept; choose another dataset", "dataset_id")
    detector_id, card = inputs.resolve_detector(spec.detector)
    if card is None:
        raise InputError(
            f"{spec.detector!r} is an architecture, but a stored detector is expected; train one "
            "with `sarsynth train detector`, and pass its name",
            "detector",
        )
    return ValidatedJob(spec.model_copy(update={"detector": detector_id}))

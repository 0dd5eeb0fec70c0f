"""The checks of a scoring request."""

from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.scoring.spec import ScoringSpec
from sarsynth.core.jobs.shared.curation_validation import validate_curation


def validate_scoring(spec: ScoringSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` unless the steps can score the dataset's samples."""
    dataset = inputs.load_dataset(spec.dataset_id, "dataset_id")
    return validate_curation(spec, spec.resolve_curation_config(), dataset.samples, inputs)

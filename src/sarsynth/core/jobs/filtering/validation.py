"""The checks of a filtering request."""

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.shared.curation_validation import validate_curation


def validate_filtering(spec: FilteringSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` unless the dataset has candidates that the steps can process."""
    dataset = inputs.load_dataset(spec.dataset_id, "dataset_id")
    candidates = [dataset.all_samples[index] for index in find_candidate_indices(dataset)]
    if not candidates:
        raise InputError("has no sample outside the val and test splits", "dataset_id")
    return validate_curation(spec, spec.resolve_curation_config(), candidates, inputs)


def find_candidate_indices(dataset: Dataset) -> list[int]:
    """Return the indices into `dataset.all_samples` of the samples to filter.

    These are the generated training samples, or all training samples if none is generated.
    """
    samples = dataset.all_samples
    training_indices = [
        index
        for index, sample in enumerate(samples)
        if sample.dropped is None and not sample.is_held_out
    ]
    return [index for index in training_indices if samples[index].origin] or training_indices

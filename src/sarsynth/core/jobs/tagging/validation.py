"""The checks of a tagging request."""

from sarsynth.core.data.slices import compute_tile_windows
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.tagging.spec import TaggingSpec


def validate_tagging(spec: TaggingSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` unless the training split has examples of two different tag sets."""
    training = inputs.load_dataset(spec.dataset_id, "dataset_id").select_training()
    tag_sets = {
        frozenset(window.tags)
        for sample in training
        for window in compute_tile_windows(sample)
        if window.tags
    }
    if len(tag_sets) < 2:
        raise InputError(
            "needs training slices with at least two different sets of tags", "dataset_id"
        )
    return ValidatedJob(spec)

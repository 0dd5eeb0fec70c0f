"""The checks of a splitting request."""

from sarsynth.core.errors import InputError
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.splitting.spec import SplittingSpec


def validate_splitting(spec: SplittingSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` if the dataset has fewer real images than there are to be splits."""
    image_count = len(inputs.load_dataset(spec.dataset_id, "dataset_id").select_real())
    split_count = len(spec.to_config().shares)
    if image_count < split_count:
        raise InputError(
            f"{split_count} splits need at least {split_count} real images, got {image_count}",
            "dataset_id",
        )
    return ValidatedJob(spec)

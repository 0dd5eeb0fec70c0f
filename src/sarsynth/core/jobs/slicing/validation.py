"""The checks of a slicing request."""

from sarsynth.core import limits
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.slicing.spec import SlicingSpec


def validate_slicing(spec: SlicingSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` if the job would create no slice, or more than the limit."""
    dataset = inputs.load_dataset(spec.dataset_id, "dataset_id")
    count = sum(map(spec.to_config().count_slices, dataset))
    if not 0 < count <= limits.MAX_SLICES:
        raise InputError(f"gives {count:,} slices; a job makes 1 to {limits.MAX_SLICES:,}", "step")
    return ValidatedJob(spec)

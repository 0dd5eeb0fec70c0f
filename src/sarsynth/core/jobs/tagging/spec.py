"""The request of the tagging job."""

from sarsynth.core.fields import DatasetReference
from sarsynth.core.jobs.spec import JobSpec


class TaggingSpec(JobSpec):
    """Predicts tags for untagged slices from the tagged training slices."""

    job_kind = "tagging"

    dataset_id: DatasetReference

"""The request of the prediction job."""

from pydantic import Field

from sarsynth.core.fields import DatasetReference, ResourceName
from sarsynth.core.jobs.spec import JobSpec


class PredictionSpec(JobSpec):
    """Runs a stored detector over every image of a dataset."""

    job_kind = "prediction"

    dataset_id: DatasetReference = Field(description="Slices or scenes, with or without labels.")
    detector: ResourceName = Field(description="Name or id of a stored detector.")
    min_score: float = Field(
        0.3, ge=0.05, le=1, description="Detections with a lower confidence are discarded."
    )

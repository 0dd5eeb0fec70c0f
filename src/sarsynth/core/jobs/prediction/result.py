"""The result of the prediction job."""

from pydantic import BaseModel, Field

from sarsynth.core.jobs.result import DatasetId


class PredictionSummary(BaseModel):
    """How many targets the detector found."""

    image_count: int
    box_count: int
    boxes_by_class: dict[str, int] = Field(description="In the order of the detector's classes.")


class PredictionResult(PredictionSummary):
    """The dataset of predicted boxes with their confidences, and their counts."""

    dataset_id: DatasetId

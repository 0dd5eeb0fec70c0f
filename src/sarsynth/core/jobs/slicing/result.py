"""The result of the slicing job."""

from pydantic import BaseModel, Field

from sarsynth.core.data.dataset import Split
from sarsynth.core.jobs.result import DatasetId


class SlicingSummary(BaseModel):
    """How many slices were cut."""

    scenes: int
    slices: int
    no_data_slices: int = Field(
        default=0, description="Further slices that were dropped for having nearly no data."
    )
    splits: dict[Split, int] = Field(description="Slices in each split.")


class SlicingResult(SlicingSummary):
    """The dataset of slices, and their counts."""

    dataset_id: DatasetId

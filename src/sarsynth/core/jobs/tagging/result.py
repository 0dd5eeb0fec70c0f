"""The result of the tagging job."""

from pydantic import BaseModel, Field

from sarsynth.core.jobs.result import DatasetId


class TaggingSummary(BaseModel):
    """How many slices were tagged."""

    examples: int = Field(description="Tagged training slices that the model was fitted to.")
    suggested: int = Field(description="Slices that received tags.")


class TaggingResult(TaggingSummary):
    """The tagged dataset, and how many slices were tagged."""

    dataset_id: DatasetId

"""The result fields that the scoring, filtering and augmentation jobs share."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sarsynth.core.jobs.result import OMIT_IF_NONE

DroppedCounts = Annotated[dict[str, int], Field(description="Slices dropped by each step.")]
SheetUrls = Annotated[
    dict[Literal["kept", "dropped"], str], Field(description="URLs of the contact sheets.")
]
TrainedDetectorId = Annotated[
    str | None, OMIT_IF_NONE, Field(description="The detector, if the job trained one.")
]


class DetectorScoringSummary(BaseModel):
    """The fields that are present only if a step used a detector."""

    unlabelled: Annotated[int | None, OMIT_IF_NONE] = Field(
        None, description="Samples without labels, which the detector's steps skipped."
    )
    overlap: Annotated[dict[str, str] | None, OMIT_IF_NONE] = Field(
        None, description="Statements on val and test images that overlap training data."
    )

"""The result of the splitting job."""

from pydantic import BaseModel, Field

from sarsynth.core.data.dataset import Split
from sarsynth.core.jobs.result import DatasetId


class SplittingSummary(BaseModel):
    """The sizes of the new splits, and of the groups of overlapping images."""

    splits: dict[Split, int] = Field(description="Images in each split.")
    boxes: dict[Split, dict[str, int]] = Field(description="Boxes of each class in each split.")
    groups: int = Field(
        description="Groups of overlapping images. An image that overlaps none is its own group."
    )
    largest_group: int = Field(description="Images in the largest group.")
    warnings: list[str] = Field(description="How the splits fall short of the request, if they do.")


class SplittingResult(SplittingSummary):
    """The dataset with its new splits, and their sizes."""

    dataset_id: DatasetId

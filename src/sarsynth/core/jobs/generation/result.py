"""The result of the generation job, and of its shards."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.result import DatasetId


class SliceSummary(BaseModel):
    """One generated slice."""

    id: int = Field(description="Its sample id in the dataset.")
    name: str
    boxes: tuple[Box, ...]
    tags: tuple[str, ...]
    seed: int


class ListedSlice(SliceSummary):
    """One generated slice, with the URL of its PNG image."""

    image_url: str


class GenerationSummary(BaseModel):
    """The generated slices."""

    count: int = Field(description="Number of slices.")
    slices: Sequence[SliceSummary]


class GenerationResult(GenerationSummary):
    """The dataset of generated slices."""

    slices: list[ListedSlice] = Field(description="The first 16 slices.")
    dataset_id: DatasetId


class GenerationShardSummary(BaseModel):
    """A shard's only output is its dataset."""


class GenerationShardResult(GenerationShardSummary):
    """The output of one shard of a generation job."""

    dataset_id: DatasetId

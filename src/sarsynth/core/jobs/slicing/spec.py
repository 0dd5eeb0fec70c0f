"""The request of the slicing job."""

from typing import Self

from pydantic import Field, model_validator

from sarsynth.core import limits
from sarsynth.core.data.slicing import SlicingConfig
from sarsynth.core.fields import DatasetReference, Seed, Side
from sarsynth.core.jobs.spec import JobSpec


class SlicingSpec(JobSpec):
    """Cuts large scenes into overlapping slices with their boxes."""

    job_kind = "slicing"

    dataset_id: DatasetReference
    size: Side = Field(512, description="Side of a slice, in pixels.")
    step: int = Field(
        400, ge=16, le=limits.MAX_SIDE, description="Distance between adjacent slices, in pixels."
    )
    least_visible: float = Field(
        0.7,
        gt=0,
        le=1,
        description="A box with a smaller fraction of its area in a slice is marked difficult.",
    )
    max_no_data_share: float = Field(
        0.9,
        ge=0,
        le=1,
        description="A slice without boxes is dropped if a larger fraction of it has no data "
        "(is entirely black). 1 keeps every slice.",
    )
    val_share: float = Field(
        0.15, ge=0, lt=1, description="Fraction of the scenes for val, if no scene has a split."
    )
    test_share: float = Field(
        0.15, ge=0, lt=1, description="Fraction of the scenes for test, if no scene has a split."
    )
    seed: Seed = Field(0, description="Random seed of the split.")

    @model_validator(mode="after")
    def _check_coverage(self) -> Self:
        if self.step > self.size:
            raise ValueError("`step` is over `size`, so the pixels between slices would be lost")
        if self.val_share + self.test_share >= 1:
            raise ValueError("`val_share` and `test_share` leave nothing for training")
        return self

    def to_config(self) -> SlicingConfig:
        """Return the slicing grid."""
        return SlicingConfig(
            size=self.size, step=self.step, min_visible_fraction=self.least_visible
        )

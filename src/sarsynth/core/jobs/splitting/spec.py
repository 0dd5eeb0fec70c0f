"""The request of the splitting job."""

from typing import Self

from pydantic import Field, model_validator

from sarsynth.core.data.splitting import SplitConfig
from sarsynth.core.fields import DatasetReference, Seed
from sarsynth.core.jobs.spec import JobSpec

_TRIAL_COUNT = 256


class SplittingSpec(JobSpec):
    """Assigns new train, val and test splits, with overlapping images in the same split."""

    job_kind = "splitting"

    dataset_id: DatasetReference
    val_share: float = Field(0.15, ge=0, lt=1, description="Fraction of the images for val.")
    test_share: float = Field(0.15, ge=0, lt=1, description="Fraction of the images for test.")
    seed: Seed = Field(0, description="Random seed of the split.")

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if not 0 < self.val_share + self.test_share < 1:
            raise ValueError(
                "the sum of `val_share` and `test_share` must be above 0 and below 1, "
                f"got {self.val_share:g} and {self.test_share:g}"
            )
        return self

    def to_config(self) -> SplitConfig:
        """Return the target sizes of the splits."""
        return SplitConfig(
            val_share=self.val_share,
            test_share=self.test_share,
            seed=self.seed,
            trial_count=_TRIAL_COUNT,
        )

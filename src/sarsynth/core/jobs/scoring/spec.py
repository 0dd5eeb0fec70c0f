"""The request of the scoring job, and of its shards."""

from typing import Literal

from pydantic import Field

from sarsynth.core.curation.config import CurationConfig
from sarsynth.core.jobs.shared.curation_options import ReferenceDatasetOptions
from sarsynth.core.jobs.spec import JobSpec

ScoreStep = Literal["clarity", "audit", "influence"]


class ScoringSpec(ReferenceDatasetOptions):
    """Adds scores to every sample of a dataset, and drops none."""

    job_kind = "scoring"

    steps: list[ScoreStep] = Field(
        ["clarity", "audit", "influence"], min_length=1, description="Scores to compute."
    )

    def resolve_curation_config(self) -> CurationConfig:
        """Return the preset with this request's overrides."""
        return self.resolve_preset(self.steps)


class ScoringShardSpec(JobSpec):
    """Scores the samples with indices from `start` up to `stop`."""

    job_kind = "scoring_shard"

    request: ScoringSpec
    start: int
    stop: int

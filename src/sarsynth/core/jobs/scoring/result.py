"""The result of the scoring job, and of its shards."""

from pydantic import BaseModel, Field

from sarsynth.core.jobs.result import DatasetId
from sarsynth.core.jobs.shared.curation_result import DetectorScoringSummary, TrainedDetectorId


class ScoringSummary(DetectorScoringSummary):
    """How many samples were scored."""

    scored: int


class ScoringResult(ScoringSummary):
    """The dataset with scores, and how many samples were scored."""

    dataset_id: DatasetId
    detector_id: TrainedDetectorId = None


class ScoringShardResult(BaseModel):
    """The output of one shard of a scoring job."""

    scores: list[dict[str, float]] = Field(description="The scores of each sample, in order.")

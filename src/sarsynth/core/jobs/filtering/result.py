"""The result of the filtering job."""

from pydantic import Field

from sarsynth.core.jobs.result import DatasetId
from sarsynth.core.jobs.shared.curation_result import (
    DetectorScoringSummary,
    DroppedCounts,
    SheetUrls,
    TrainedDetectorId,
)


class FilteringSummary(DetectorScoringSummary):
    """How many slices passed the curation steps."""

    candidates: int = Field(description="Slices that were filtered.")
    kept: int = Field(description="Candidates that no step dropped.")
    dropped: DroppedCounts


class FilteringResult(FilteringSummary):
    """The filtered dataset, and how many slices passed the curation steps."""

    dataset_id: DatasetId
    detector_id: TrainedDetectorId = None
    sheet_urls: SheetUrls

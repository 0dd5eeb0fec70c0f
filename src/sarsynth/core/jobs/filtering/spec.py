"""The request of the filtering job."""

from dataclasses import replace

from pydantic import Field

from sarsynth.core.curation.config import CURATION_PRESETS, CurationConfig, FilterStep
from sarsynth.core.jobs.shared.curation_options import CurationThresholds, ReferenceDatasetOptions


class FilteringSpec(CurationThresholds, ReferenceDatasetOptions):
    """Drops blurry, mislabelled or harmful slices, and matches histograms to real ones."""

    job_kind = "filtering"

    steps: list[FilterStep] = Field(
        ["clarity", "hsgagm"],
        min_length=1,
        description="Curation steps. They run in the order clarity, hsgagm, audit, influence.",
    )

    def resolve_curation_config(self) -> CurationConfig:
        """Return the preset with this request's overrides."""
        config = replace(
            self.resolve_preset(self.steps),
            # The slices may come from any generator, and SVDDD's fraction suits unrealistic ones.
            clarity_drop=CURATION_PRESETS["svddd"].clarity_drop,
            # Without a reference, the histograms are those that the generator was trained on.
            # There is no domain gap to close, and they may mix sensors.
            hsgagm_bounded=self.reference_dataset_id is None and self.preset != "svddd",
        )
        return self.apply_thresholds(config)

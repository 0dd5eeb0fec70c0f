"""The request fields that the scoring, filtering and augmentation jobs share."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from sarsynth.core.curation.config import (
    CURATION_PRESETS,
    STEP_ORDER,
    CurationConfig,
    InfluenceScore,
    InfluenceSolver,
)
from sarsynth.core.fields import (
    DatasetReference,
    Minutes,
    PresetName,
    ResourceName,
    Seed,
    StrictModel,
)
from sarsynth.core.jobs.spec import JobSpec, choose_override

Fraction = Annotated[float, Field(ge=0, lt=1)]


class DetectorScoringOptions(JobSpec):
    """The options of every job that can audit labels or score influence."""

    dataset_id: DatasetReference
    detector: ResourceName = Field(
        "compact", description="A trained detector's name or id, or an architecture to train."
    )
    preset: PresetName = Field("default", description="Supplies the options that are omitted.")
    influence_score: InfluenceScore | None = Field(
        None,
        description="self: self-influence. training or validation: SVDDD's influence on the loss "
        "of that split.",
    )
    influence_solver: InfluenceSolver | None = Field(
        None, description="Inverse Hessian approximation: ekfac, or SVDDD's slower lissa."
    )
    allow_overlap: bool = Field(
        False, description="Accept a model that was trained on this dataset's val or test images."
    )
    seed: Seed = Field(0, description="Random seed of all training and sampling.")

    @model_validator(mode="after")
    def _check_solver(self) -> Self:
        if self.influence_score == "self" and self.influence_solver == "lissa":
            raise ValueError("lissa cannot give self-influence; use ekfac")
        return self

    def resolve_preset(self, steps: Collection[str] | None) -> CurationConfig:
        """Return the preset with the influence options applied, and with `steps` if not None."""
        preset = CURATION_PRESETS[self.preset]
        score = self.influence_score or preset.influence_score
        solver = self.influence_solver or preset.influence_solver
        if score == "self" and solver == "lissa":
            # The request set only one of the two, so the preset's value of the other changes.
            score, solver = ("training", solver) if self.influence_solver else (score, "ekfac")
        step_names = preset.steps if steps is None else steps
        return replace(
            preset,
            steps=tuple(step for step in STEP_ORDER if step in step_names),
            influence_score=score,
            influence_solver=solver,
        )


class ReferenceDatasetOptions(DetectorScoringOptions):
    """The options of the jobs that compare a dataset with real reference slices."""

    reference_dataset_id: DatasetReference | None = Field(
        None,
        description="Real slices to compare with. Default: the dataset's own real slices, or the "
        "histograms stored with its generator.",
    )
    detector_minutes: Minutes = Field(
        4, description="Time budget for training a detector, if `detector` is an architecture."
    )


class CurationThresholds(StrictModel):
    """The options that decide which slices the curation steps drop or change."""

    clarity_drop: Fraction | None = Field(
        None, description="Fraction of slices, those with the lowest clarity, to drop."
    )
    hsgagm_choice: Fraction | None = Field(
        None,
        description="Fraction of the real slices, nearest in mean grey level, among which HSGAGM "
        "picks the most similar histogram.",
    )
    influence_drop: Fraction | None = Field(
        None, description="Fraction of slices, those with the worst influence score, to drop."
    )
    audit_doubt: Fraction | None = Field(
        None, description="The audit drops slices whose label error score exceeds this threshold."
    )

    def apply_thresholds(self, config: CurationConfig) -> CurationConfig:
        """Return `config` with the thresholds that this request sets."""
        return replace(
            config,
            clarity_drop=choose_override(self.clarity_drop, config.clarity_drop),
            hsgagm_choice=choose_override(self.hsgagm_choice, config.hsgagm_choice),
            influence_drop=choose_override(self.influence_drop, config.influence_drop),
            audit_threshold=choose_override(self.audit_doubt, config.audit_threshold),
        )

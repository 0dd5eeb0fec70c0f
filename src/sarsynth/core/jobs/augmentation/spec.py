"""The request of the augmentation job."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from sarsynth.core import limits
from sarsynth.core.curation.config import CurationConfig, FilterStep
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.slice_request import CandidateSource
from sarsynth.core.fields import LayoutKind, Minutes, ResourceName
from sarsynth.core.jobs.shared.curation_options import CurationThresholds, DetectorScoringOptions
from sarsynth.core.jobs.spec import choose_override
from sarsynth.core.jobs.training.spec import TrainingSpec

# The keywords that `from_model` accepts besides a generator's name or id.
AUTO_MODEL = "auto"
NO_MODEL = "none"

_DEFAULT_MINUTES = 55
_DEFAULT_STEP_COUNT = 2000  # of either model, in a job without a time budget

ClassWeight = Annotated[float, Field(gt=0, le=1e6)]
StepCount = Annotated[int, Field(ge=1, le=10**9)]


class AugmentationSpec(CurationThresholds, DetectorScoringOptions):
    """Adds curated synthetic slices to the training split of a dataset."""

    job_kind = "augmentation"
    has_linear_progress = False

    ratio: float | None = Field(
        None, gt=0, le=1e4, description="Synthetic slices for each real training slice."
    )
    count: int | None = Field(
        None, ge=1, le=limits.MAX_SLICES, description="Synthetic slices, in place of `ratio`."
    )
    model: ResourceName | None = Field(
        None, description="A generator to use unchanged. Default: train one on the dataset."
    )
    from_model: ResourceName | None = Field(
        None,
        description="The generator to fine-tune: a name or id, `none` to train from scratch, or "
        "`auto`, the default, for the starter that fits the dataset best.",
    )
    minutes: Minutes | None = Field(
        None,
        description=f"Time budget of the whole job. Default: {_DEFAULT_MINUTES}, or unlimited if a "
        "step count is given.",
    )
    generator_steps: StepCount | None = Field(
        None, description="Training steps of the generator. Without `minutes`, a seed repeats."
    )
    detector_steps: StepCount | None = Field(
        None, description="Training steps of the detector. Without `minutes`, a seed repeats."
    )
    class_weights: dict[str, ClassWeight] | None = Field(
        None,
        max_length=limits.MAX_CLASSES,
        description="Factors on the frequency of classes among the new targets.",
    )
    balance_classes: bool | None = Field(
        None, description="Generate most targets for the classes that have the fewest boxes."
    )
    pseudo_labels: bool | None = Field(
        None,
        description="Give the unlabelled training images their pseudo-labels in the output. "
        "Default: true if the job computes any.",
    )
    layouts: LayoutKind | None = Field(
        None,
        description="training: the dataset's own boxes. fresh: new boxes with their statistics. "
        "filling: new boxes with the headings, sizes and density that the dataset lacks.",
    )
    sources: list[CandidateSource] | None = Field(
        None,
        min_length=1,
        max_length=20,
        fail_fast=True,
        description="How candidates are generated. The sources alternate.",
    )
    guess_boxes: bool | None = Field(
        None, description="Pseudo-label unlabelled images, and train the generator on them too."
    )
    steps: list[FilterStep] | None = Field(
        None,
        fail_fast=True,
        description="Curation steps. May be empty. Default: the audit, and each step for which the "
        "request sets an option. The papers' presets have their own.",
    )
    resume: bool = Field(True, description="Resume an unfinished job that has the same request.")

    @model_validator(mode="after")
    def _check_exclusive_fields(self) -> Self:
        if self.ratio is not None and self.count is not None:
            raise ValueError("give `ratio` or `count`, not both")
        if self.model is not None and (self.from_model or self.generator_steps):
            raise ValueError(
                "`model` is used unchanged, so it takes neither `from_model` nor `generator_steps`"
            )
        if self.pseudo_labels and self.guess_boxes is False:
            raise ValueError("`pseudo_labels` needs `guess_boxes`")
        return self

    @property
    def time_budget_minutes(self) -> float | None:
        """`minutes`, or its default. None if the job has no time limit."""
        has_step_count = self.generator_steps is not None or self.detector_steps is not None
        return self.minutes or (None if has_step_count else _DEFAULT_MINUTES)

    @property
    def time_budget_seconds(self) -> float:
        """The time limit of the whole job, which may be infinite."""
        return (self.time_budget_minutes or math.inf) * 60

    @property
    def detector_step_count(self) -> int | None:
        """The detector's training steps. None if its time budget decides."""
        return self.detector_steps or (None if self.time_budget_minutes else _DEFAULT_STEP_COUNT)

    @property
    def layout_kind(self) -> LayoutKind:
        """`layouts`, or its default."""
        return self.layouts or "training"

    @property
    def uses_pseudo_labels(self) -> bool:
        """`guess_boxes`, or its default. The papers' presets use no pseudo-labels."""
        return choose_override(
            self.guess_boxes, self.preset == "default" or bool(self.pseudo_labels)
        )

    @property
    def parent_model(self) -> str:
        """`from_model`, or its default. No starter has the inputs of the papers' presets."""
        return self.from_model or (AUTO_MODEL if self.preset == "default" else NO_MODEL)

    def resolve_curation_config(self) -> CurationConfig:
        """Return the preset with this request's overrides."""
        steps = self.steps
        if steps is None and self.preset == "default":
            # The other steps judge the whole slice, and have not been measured to improve AP.
            options: dict[FilterStep, tuple[object, ...]] = {
                "clarity": (self.clarity_drop,),
                "hsgagm": (self.hsgagm_choice,),
                "influence": (self.influence_drop, self.influence_score, self.influence_solver),
            }
            steps = ["audit"]
            steps += [
                step for step, values in options.items() if any(v is not None for v in values)
            ]
        return self.apply_thresholds(self.resolve_preset(steps))

    def build_generator_training_spec(
        self, name: str, from_model: str | None, parent: GeneratorCard | None, seconds: float
    ) -> TrainingSpec:
        """Return the training of the generator `name`, within `seconds`, which may be infinite.

        `parent` is the card of `from_model`. The new model has only the dataset's classes and tags,
        unless the parent is an `sd` model, which cannot drop any.
        """
        steps = self.generator_steps or (None if self.time_budget_minutes else _DEFAULT_STEP_COUNT)
        scene_steps = box_steps = None
        if steps is not None:
            # The papers' two stages take equal shares. The default's stage 2 learns scenes too.
            scene_steps = 0 if self.preset == "default" else steps // 2
            box_steps = steps - scene_steps
        return TrainingSpec(
            dataset_id=self.dataset_id,
            name=name,
            preset=self.preset,
            from_model=from_model,
            inherit_labels=False if parent and parent.base == "compact" else None,
            minutes=None if seconds == math.inf else seconds / 60,
            scene_steps=scene_steps,
            box_steps=box_steps,
            seed=self.seed,
        )

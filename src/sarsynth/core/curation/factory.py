"""Builds the curation steps of a `CurationConfig`, fitting those that need a detector."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from sarsynth.core.curation.audit import (
    DEFAULT_CLASSIFIER_STEP_COUNT,
    LabelAuditor,
    train_box_classifier,
)
from sarsynth.core.curation.clarity import ClarityStep, MeasurementStep
from sarsynth.core.curation.config import CurationConfig, FilterStep
from sarsynth.core.curation.detector_steps import AuditStep, InfluenceStep
from sarsynth.core.curation.hsgagm import HsgagmStep, ReferenceHistograms
from sarsynth.core.curation.influence import (
    DEFAULT_LISSA_STEP_COUNT,
    InfluenceScorer,
    fit_influence_state,
)
from sarsynth.core.curation.state_cache import ScorerState, ScorerStateCache
from sarsynth.core.curation.step import CurationStep
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.slices import Slice, iter_tiles
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.time_budget import TimeBudget

_MAX_REFERENCE_SLICES = 1000  # they are held in memory
_LISSA_VERSION = 2  # a solution cached without it may have had too few steps

_StepBuilders = dict[FilterStep, Callable[[CurationConfig], CurationStep]]


@dataclass(kw_only=True)
class DetectorStepFactory:
    """Fits the audit and the influence step to a detector and real reference data.

    Attributes:
        load_reference: Returns the real dataset. It is called only if a state is not cached.
        seconds: The time budget of fitting. Each step gets half of it, and half of `progress`.
    """

    detector: Detector
    load_reference: Callable[[], Dataset]
    cache: ScorerStateCache
    progress: Progress = field(default_factory=Progress)
    seconds: float = math.inf
    classifier_step_count: int = DEFAULT_CLASSIFIER_STEP_COUNT
    lissa_step_count: int = DEFAULT_LISSA_STEP_COUNT

    def build_audit_step(self, config: CurationConfig) -> AuditStep:
        """Return the audit step, with a box classifier trained on the reference."""

        def fit_state(budget: TimeBudget) -> ScorerState:
            return train_box_classifier(
                self.detector, self._training_slices, budget, step_count=self.classifier_step_count
            )

        state = self.cache.load_or_fit("audit", fit_state, self._create_budget("audit", 0, 0.5))
        return AuditStep(LabelAuditor(self.detector, state), config.audit_threshold)

    def build_influence_step(self, config: CurationConfig) -> InfluenceStep:
        """Return the influence step, with an inverse Hessian fitted on the reference."""
        uses_lissa = config.influence_solver == "lissa"

        def fit_state(budget: TimeBudget) -> ScorerState:
            target_slices = None if config.influence_score == "self" else self._training_slices
            if config.influence_score == "validation":
                target_slices = _sample_slices(self.load_reference().select_split("val"))
            return fit_influence_state(
                self.detector,
                self._training_slices,
                target_slices,
                uses_lissa,
                budget,
                lissa_step_count=self.lissa_step_count,
            )

        name = f"influence-{config.influence_score}-{config.influence_solver}"
        name += f"-v{_LISSA_VERSION}" if uses_lissa else ""
        state = self.cache.load_or_fit(name, fit_state, self._create_budget("influence", 0.5, 1))
        return InfluenceStep(InfluenceScorer(self.detector, state), config.influence_drop)

    @cached_property
    def _training_slices(self) -> list[Slice]:
        return _sample_slices(self.load_reference().select_training())

    def _create_budget(self, name: str, start: float, stop: float) -> TimeBudget:
        progress = self.progress.select_range(start, stop, name)
        seconds = self.seconds * (stop - start)
        return TimeBudget(lambda fraction: progress.report(fraction, "preparing"), seconds)


def build_curation_steps(
    config: CurationConfig,
    get_histograms: Callable[[Sample], ReferenceHistograms],
    detector_steps: DetectorStepFactory | None,
) -> list[CurationStep]:
    """Return the steps that `config.steps` names, in order, for a `CurationPipeline`.

    `detector_steps` is required if `config.needs_detector`.
    """
    builders: _StepBuilders = {
        "clarity": lambda config: ClarityStep(config.clarity_drop),
        "hsgagm": lambda config: HsgagmStep(
            get_histograms, config.hsgagm_choice, config.hsgagm_bounded
        ),
    }
    return _build_steps(config, builders, detector_steps)


def build_scoring_steps(
    config: CurationConfig, detector_steps: DetectorStepFactory | None
) -> list[CurationStep]:
    """Return the steps whose `process_batch` computes the scores that `config.steps` names."""
    return _build_steps(config, {"clarity": lambda config: MeasurementStep()}, detector_steps)


def _build_steps(
    config: CurationConfig, builders: _StepBuilders, detector_steps: DetectorStepFactory | None
) -> list[CurationStep]:
    if detector_steps is not None:
        builders = builders | {
            "audit": detector_steps.build_audit_step,
            "influence": detector_steps.build_influence_step,
        }
    return [builders[name](config) for name in config.steps]


def _sample_slices(dataset: Dataset) -> list[Slice]:
    """Return a bounded random sample of the labelled slices that has at least one target."""
    rng = random.Random(0)
    samples = [sample for sample in dataset if sample.boxes is not None]
    rng.shuffle(samples)
    first_with_target = next(
        index
        for index, sample in enumerate(samples)
        if any(not box.difficult for box in sample.boxes or ())
    )
    slices: list[Slice] = []
    for sample in samples[first_with_target:] + samples[:first_with_target]:
        if len(slices) < _MAX_REFERENCE_SLICES:
            slices += iter_tiles([sample])
    rng.shuffle(slices)
    return slices

"""Parameters of the curation steps, and their named presets. Nothing here imports torch."""

from dataclasses import dataclass, replace
from typing import Literal

from sarsynth.core.fields import PresetName

FilterStep = Literal["clarity", "hsgagm", "audit", "influence"]
InfluenceScore = Literal["self", "training", "validation"]
InfluenceSolver = Literal["ekfac", "lissa"]

STEP_ORDER: tuple[FilterStep, ...] = ("clarity", "hsgagm", "audit", "influence")
_DETECTOR_STEPS = frozenset({"audit", "influence"})


@dataclass(frozen=True, kw_only=True)
class CurationConfig:
    """Which steps run, and their parameters.

    Attributes:
        steps: A subsequence of `STEP_ORDER`.
        clarity_drop: Fraction of the slices, those with the lowest clarity, that is dropped.
        hsgagm_choice: Fraction of the reference histograms among which HSGAGM picks the most
            similar one. 0 is the published method.
        hsgagm_bounded: Use `ReferenceHistograms.match_bounded`.
        audit_threshold: A slice with a higher label error score, from 0 to 1, is dropped.
        influence_drop: Fraction of the labelled slices, those with the highest influence score,
            that is dropped.
        influence_score: Self-influence, or influence on the training or the validation loss.
        influence_solver: The approximation of the inverse Hessian.
    """

    steps: tuple[FilterStep, ...]
    clarity_drop: float
    hsgagm_choice: float
    hsgagm_bounded: bool = False
    audit_threshold: float
    influence_drop: float
    influence_score: InfluenceScore
    influence_solver: InfluenceSolver

    @property
    def needs_detector(self) -> bool:
        """Whether any step scores slices with a trained detector."""
        return not _DETECTOR_STEPS.isdisjoint(self.steps)


_DEFAULT = CurationConfig(
    steps=STEP_ORDER,
    clarity_drop=0.05,
    hsgagm_choice=0.25,
    audit_threshold=0.5,
    influence_drop=0.1,
    influence_score="self",
    influence_solver="ekfac",
)
CURATION_PRESETS: dict[PresetName, CurationConfig] = {
    "default": _DEFAULT,
    "svddd": CurationConfig(
        steps=("clarity", "hsgagm", "influence"),
        clarity_drop=0.3,
        hsgagm_choice=0,
        audit_threshold=0.5,
        influence_drop=0.5,
        influence_score="training",
        influence_solver="lissa",
    ),
    "kim": replace(_DEFAULT, steps=()),
}

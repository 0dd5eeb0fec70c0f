"""Every kind of job: its spec, validation, runner and result.

Runners are named by string and imported on first use, so that the API never imports torch.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from sarsynth.core.evaluation.results import RunMetrics
from sarsynth.core.jobs.augmentation.result import AugmentationResult
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.augmentation.validation import validate_augmentation
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.evaluation.result import EvaluationResult, QualityResult
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec, QualitySpec, RunSpec
from sarsynth.core.jobs.evaluation.validation import validate_evaluation
from sarsynth.core.jobs.filtering.result import FilteringResult
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.filtering.validation import validate_filtering
from sarsynth.core.jobs.generation.result import GenerationResult, GenerationShardResult
from sarsynth.core.jobs.generation.spec import GenerationShardSpec, GenerationSpec
from sarsynth.core.jobs.generation.validation import validate_generation
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.prediction.result import PredictionResult
from sarsynth.core.jobs.prediction.spec import PredictionSpec
from sarsynth.core.jobs.prediction.validation import validate_prediction
from sarsynth.core.jobs.scoring.result import ScoringResult, ScoringShardResult
from sarsynth.core.jobs.scoring.spec import ScoringShardSpec, ScoringSpec
from sarsynth.core.jobs.scoring.validation import validate_scoring
from sarsynth.core.jobs.slicing.result import SlicingResult
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from sarsynth.core.jobs.slicing.validation import validate_slicing
from sarsynth.core.jobs.spec import JobSpec
from sarsynth.core.jobs.splitting.result import SplittingResult
from sarsynth.core.jobs.splitting.spec import SplittingSpec
from sarsynth.core.jobs.splitting.validation import validate_splitting
from sarsynth.core.jobs.tagging.result import TaggingResult
from sarsynth.core.jobs.tagging.spec import TaggingSpec
from sarsynth.core.jobs.tagging.validation import validate_tagging
from sarsynth.core.jobs.training.result import TrainingResult
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.jobs.training.validation import validate_training

JobResult = (
    GenerationResult
    | TrainingResult
    | FilteringResult
    | ScoringResult
    | AugmentationResult
    | EvaluationResult
    | PredictionResult
    | SlicingResult
    | SplittingResult
    | TaggingResult
    | GenerationShardResult
    | ScoringShardResult
    | RunMetrics
    | QualityResult
)


@dataclass(frozen=True)
class JobKind:
    """One kind of job.

    Attributes:
        runner: `module:function`, relative to this package.
        validate: The checks of submission. None for a shard, which only its parent job creates.
    """

    spec_type: type[JobSpec]
    result_type: type[JobResult]
    runner: str
    validate: Callable[[Any, InputResolver], ValidatedJob] | None = None


_KINDS = (
    JobKind(
        GenerationSpec, GenerationResult, "generation.runner:run_generation", validate_generation
    ),
    JobKind(TrainingSpec, TrainingResult, "training.runner:run_training", validate_training),
    JobKind(FilteringSpec, FilteringResult, "filtering.runner:run_filtering", validate_filtering),
    JobKind(ScoringSpec, ScoringResult, "scoring.runner:run_scoring", validate_scoring),
    JobKind(
        AugmentationSpec,
        AugmentationResult,
        "augmentation.runner:run_augmentation",
        validate_augmentation,
    ),
    JobKind(
        EvaluationSpec, EvaluationResult, "evaluation.runner:run_evaluation", validate_evaluation
    ),
    JobKind(
        PredictionSpec, PredictionResult, "prediction.runner:run_prediction", validate_prediction
    ),
    JobKind(SlicingSpec, SlicingResult, "slicing.runner:run_slicing", validate_slicing),
    JobKind(SplittingSpec, SplittingResult, "splitting.runner:run_splitting", validate_splitting),
    JobKind(TaggingSpec, TaggingResult, "tagging.runner:run_tagging", validate_tagging),
    JobKind(GenerationShardSpec, GenerationShardResult, "generation.runner:run_generation_shard"),
    JobKind(ScoringShardSpec, ScoringShardResult, "scoring.runner:run_scoring_shard"),
    JobKind(RunSpec, RunMetrics, "evaluation.shards:run_arm"),
    JobKind(QualitySpec, QualityResult, "evaluation.shards:run_quality"),
)
JOB_KINDS = {kind.spec_type.job_kind: kind for kind in _KINDS}


def run_job(kind: str, spec: dict[str, Any], context: JobContext) -> JobOutput[BaseModel]:
    """Run a stored job of this `kind`, and return its output."""
    job_kind = JOB_KINDS[kind]
    runner = pkgutil.resolve_name(f"{__package__}.{job_kind.runner}")
    return runner(job_kind.spec_type.model_validate(spec), context)


def parse_result(kind: str, result: dict[str, Any]) -> JobResult:
    """Return the typed form of a stored `result`, to which the caller has added its URLs."""
    return JOB_KINDS[kind].result_type.model_validate(result)

"""The result of the evaluation job, and of its quality shard."""

from pydantic import Field, RootModel

from sarsynth.core.evaluation.results import EvaluationSummary, SetQuality


class EvaluationResult(EvaluationSummary):
    """Whether each arm's added slices improve the detector, with the URL of the report."""

    report_url: str = Field(description="The same result as a self-contained HTML page.")


class QualityResult(RootModel[dict[str, SetQuality]]):
    """The quality of each set, and of the real held-out images, by name."""

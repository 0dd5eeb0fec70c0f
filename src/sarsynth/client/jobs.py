"""A job with its typed result, and the stream of its states."""

import json
import time
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, Field

from sarsynth.api.schemas import JobState
from sarsynth.client.connection import Connection, Json
from sarsynth.client.errors import ServiceUnavailableError
from sarsynth.core.jobs.augmentation.result import AugmentationResult
from sarsynth.core.jobs.evaluation.result import EvaluationResult
from sarsynth.core.jobs.filtering.result import FilteringResult
from sarsynth.core.jobs.generation.result import GenerationResult
from sarsynth.core.jobs.prediction.result import PredictionResult
from sarsynth.core.jobs.scoring.result import ScoringResult
from sarsynth.core.jobs.slicing.result import SlicingResult
from sarsynth.core.jobs.splitting.result import SplittingResult
from sarsynth.core.jobs.tagging.result import TaggingResult
from sarsynth.core.jobs.training.result import TrainingResult

# The registry has these too, but importing it loads the database libraries.
RESULT_TYPES: dict[str, type[BaseModel]] = {
    "augmentation": AugmentationResult,
    "evaluation": EvaluationResult,
    "filtering": FilteringResult,
    "generation": GenerationResult,
    "prediction": PredictionResult,
    "scoring": ScoringResult,
    "slicing": SlicingResult,
    "splitting": SplittingResult,
    "tagging": TaggingResult,
    "training": TrainingResult,
}
_READ_TIMEOUT_SECONDS = 60  # the service pings an idle event stream every 15 s
_RECONNECT_TIMEOUT_SECONDS = 600
_RECONNECT_INTERVAL_SECONDS = 1


class Job(JobState):
    """The state of a job at one time.

    Attributes:
        result: The result class of its `kind`, such as `AugmentationResult`, once it has succeeded.
        warnings: Its shortfall, and what its result warns of.
    """

    result: Any = None
    warnings: list[str] = Field(default_factory=list)

    @classmethod
    def from_response(cls, body: Json) -> Self:
        """Convert a job as the API returns it."""
        result = body["result"] or {}
        warnings = [f"{field}: {text}" for field, text in result.get("overlap", {}).items()]
        warnings += result.get("warnings", [])
        if body["shortfall"]:
            warnings.append(body["shortfall"])
        job = cls.model_validate(body | {"warnings": warnings})
        if result and job.kind in RESULT_TYPES:
            job.result = RESULT_TYPES[job.kind].model_validate(result)
        return job

    @property
    def is_active(self) -> bool:
        """Whether the job is queued or running."""
        return self.status in ("queued", "running")


def iter_job_states(connection: Connection, job_id: str) -> Iterator[Job]:
    """Yield the job's state at each change, and at least every 15 s, until it ends.

    Reconnects if the service restarts. Raises `ServiceUnavailableError` after 10 minutes without
    a response.
    """
    last_event_time = time.monotonic()
    job = None
    while True:
        try:
            path = f"/v1/jobs/{job_id}/events"
            with connection.stream("GET", path, timeout=_READ_TIMEOUT_SECONDS) as response:
                for line in _iter_lines(response.iter_text()):
                    last_event_time = time.monotonic()
                    if line.startswith("data:"):
                        job = Job.from_response(json.loads(line.removeprefix("data:")))
                    if line and job is not None:
                        yield job
                        if not job.is_active:
                            return
        except ServiceUnavailableError as error:
            if time.monotonic() - last_event_time > _RECONNECT_TIMEOUT_SECONDS:
                raise ServiceUnavailableError(
                    f"{error}; the job may still be running; see `sarsynth jobs wait {job_id}`"
                ) from None
        time.sleep(_RECONNECT_INTERVAL_SECONDS)


def _iter_lines(chunks: Iterator[str]) -> Iterator[str]:
    """httpx's `iter_lines` also splits at U+2028 and others, which JSON strings may contain."""
    pending = ""
    for chunk in chunks:
        *lines, pending = (pending + chunk).split("\n")
        yield from lines

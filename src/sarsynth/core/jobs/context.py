"""The interface between a job and its worker: `run_KIND(spec, context) -> JobOutput`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.jobs.spec import JobSpec

# Each new model's name and directory, by the result field that is to hold its id.
NewModels = dict[str, tuple[str, Path]]


@dataclass(frozen=True, kw_only=True)
class WorkSizes:
    """Amounts of work that requests cannot set. Tests use smaller ones.

    Attributes:
        statistics_slice_count: Slices generated after training for a generator's card.
        classifier_step_count: Training steps of the audit's box classifier.
        lissa_step_count: Iterations of LiSSA.
        scoring_shard_size: Samples in one shard of a scoring job.
    """

    statistics_slice_count: int = 48
    classifier_step_count: int = 1000
    lissa_step_count: int = 500
    scoring_shard_size: int = 200


class JobContext(Protocol):
    """The services that a worker provides to one attempt at a job."""

    @property
    def job_id(self) -> str: ...

    @property
    def architectures(self) -> ArchitectureRegistry: ...

    @property
    def device(self) -> str | None:
        """The name of the torch device to use, or None to choose automatically."""

    @property
    def devices(self) -> Sequence[str]:
        """The devices of a data-parallel training. `device` is the first."""

    @property
    def work_directory(self) -> Path:
        """Scratch space of this attempt. The output's files may be in it."""

    @property
    def cache_directory(self) -> Path:
        """Space that outlives the job, for files that can be computed again."""

    @property
    def checkpoint_seconds(self) -> float:
        """The minimum interval between two checkpoints."""

    @property
    def checkpoint_interval_ratio(self) -> float:
        """The same, as a multiple of the time that the last checkpoint took."""

    @property
    def work_sizes(self) -> WorkSizes: ...

    def report_progress(self, fraction: float, stage: str, loss: float | None = None, /) -> None:
        """Record the job's progress. Raises if the job must stop, so call it often."""

    def fetch_dataset(self, dataset_id: str, indices: range | None = None, /) -> Dataset:
        """Return a stored dataset, or its samples at `indices`, with the images on this machine."""

    def fetch_model_directory(self, model: str, /) -> Path:
        """Return the local directory of the model with this id or name."""

    def find_pretrained_checkpoint(self, name: str, /) -> Path | None:
        """Return the Stable Diffusion checkpoint that the operator stores under `name`."""

    def fetch_checkpoint(self) -> Path | None:
        """Return the directory of the job's latest checkpoint, if any."""

    def save_checkpoint(self, write: Callable[[Path], None], /) -> None:
        """Call `write` on an empty directory, which then replaces the latest checkpoint."""

    def run_cached_stage(self, name: str, write: Callable[[Path], object], /) -> Path:
        """Return the directory of the stage `name`, which is kept until the job succeeds.

        `write` fills the directory, unless an earlier attempt has completed that stage.
        """

    def fetch_parent_stage(self, name: str, /) -> Path:
        """Return, in a shard, the directory of a completed stage of its parent job."""

    def save_preview(self, png: bytes, /) -> None:
        """Add an image to the job's previews."""

    def run_shards(
        self, create_specs: Callable[[], Sequence[JobSpec]], stage: str, /
    ) -> list[dict[str, Any]]:
        """Return the results of the jobs `create_specs()`, in order.

        The first call queues them and ends this attempt. The job runs again when all are done.
        """


@dataclass(frozen=True)
class JobOutput[Summary: BaseModel]:
    """What a runner returns. The worker stores `dataset` and `models`, and adds their ids."""

    summary: Summary
    dataset: Dataset | None = None
    models: NewModels = field(default_factory=dict)

    def serialize_summary(self) -> dict[str, Any]:
        """Return `summary` as JSON values."""
        return self.summary.model_dump(mode="json")

"""The response bodies of the API. Request bodies are the specs in `sarsynth.core.jobs`.

The client parses responses with these classes, so this module imports no server library.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from sarsynth.core.data.dataset import Provenance, Sample, Split, Window
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.geometry.box import Box

if TYPE_CHECKING:
    from sarsynth.core.storage.models import StoredModel
    from sarsynth.core.storage.tables import DatasetRow


def _convert_to_utc(timestamp: datetime) -> datetime:
    # SQLite drops the time zone of the UTC timestamps that it stores.
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC)


JobStatus = Literal["queued", "running", "succeeded", "failed", "canceled"]
UtcDatetime = Annotated[datetime, AfterValidator(_convert_to_utc)]


class Page[T](BaseModel):
    """One page of a list."""

    items: list[T]
    next_cursor: str | None = Field(description="The next page's `cursor`; null on the last page.")


def build_page(items: list[Any], limit: int) -> dict[str, Any]:
    """Return the fields of a `Page`. The cursor of a full page is the `id` of its last item."""
    return {"items": items, "next_cursor": str(items[-1].id) if len(items) == limit else None}


class Progress(BaseModel):
    """The latest progress report of a job."""

    done: float = Field(0, description="Completed fraction of the job, from 0 to 1.")
    stage: str | None = Field(None, description="Name of the current stage.")
    seconds_left: float | None = Field(None, description="Estimated remaining time.")
    is_time_limited: bool = Field(
        False,
        description="Whether `seconds_left` is the rest of the job's time budget. It then never "
        "rises, and the job may end sooner.",
    )
    loss: float | None = Field(None, description="Recent training loss.")


class ResourceReference(BaseModel):
    """A dataset or a model that a job refers to."""

    id: str | None = Field(description="Null for a model whose training has not succeeded.")
    name: str | None = Field(description="Its current name. Null if it has been deleted.")


class JobState(BaseModel):
    """The state of a job, with a result of any kind."""

    id: str
    kind: str
    status: JobStatus
    queue: str
    device: str | None = Field(
        description="The devices of the worker that ran it last, such as `cuda:0 (Tesla T4)`."
    )
    progress: Progress
    preview_urls: list[str] = Field(description="Images generated during training, oldest first.")
    dataset: ResourceReference | None = Field(description="The dataset that the job reads.")
    model: ResourceReference | None = Field(description="The model that it trains or runs.")
    output_dataset: ResourceReference | None = Field(description="The dataset that it created.")
    shortfall: str | None = Field(
        description="Set if the job succeeded, but kept fewer slices than requested, or none."
    )
    # Narrowed by subclasses. Scripts such as examples/generate.sh expect it before `error`.
    result: Any
    error: str | None = Field(description="The reason why the job failed.")
    created_at: UtcDatetime
    started_at: UtcDatetime | None
    ended_at: UtcDatetime | None


def build_image_url(dataset_id: str, sample_id: int) -> str:
    """Return the path of a sample's PNG image."""
    return f"/v1/datasets/{dataset_id}/samples/{sample_id}/image"


class DatasetView(BaseModel):
    """A stored dataset. Only its name can change."""

    id: str
    name: str
    sha256: str | None = Field(description="SHA-256 of the uploaded zip; null if not uploaded.")
    samples: int = Field(description="Number of samples.")
    labelled: int = Field(description="Number of annotated samples, including those with no box.")
    dropped: int = Field(description="Number of rejected samples. The other counts exclude them.")
    boxes: int = Field(description="Number of boxes.")
    splits: dict[Split, int] = Field(description="Number of samples in each split.")
    classes: list[str]
    tags: list[str]
    import_options: dict[str, Any] | None = Field(
        None, description="The options of its upload; null for a job's dataset or an older upload."
    )
    created_at: UtcDatetime

    @classmethod
    def from_row(cls, row: DatasetRow) -> Self:
        """Convert a row, whose `summary` column has the counts, classes and tags."""
        return cls(
            id=row.id, name=row.name, sha256=row.sha256, created_at=row.created_at, **row.summary
        )


class SampleView(BaseModel):
    """One image of a dataset, with its annotations."""

    id: int = Field(description="Index of the sample in its dataset.")
    image_url: str
    unmatched_url: str | None = Field(description="URL of the image before HSGAGM, if stored.")
    name: str
    width: int
    height: int
    boxes: tuple[Box, ...] | None = Field(description="Null if the sample is unlabelled.")
    tags: tuple[str, ...]
    split: Split | None
    windows: tuple[Window, ...]
    scores: dict[str, float]
    confidences: tuple[float, ...] = Field(description="Of each predicted box, or empty.")
    pseudo_labelled: bool = Field(description="Whether an augmentation predicted its boxes.")
    origin: Provenance | None = Field(description="How it was generated; null for a real image.")
    dropped: str | None = Field(description="The step that rejected the sample, if any.")
    white: float | None = Field(
        description="For an image with more than 8 bits, the amplitude that maps to gray level 255."
    )

    @classmethod
    def from_sample(cls, dataset_id: str, sample_id: int, sample: Sample) -> Self:
        """Convert the sample at index `sample_id` of the dataset."""
        image_url = build_image_url(dataset_id, sample_id)
        return cls(
            id=sample_id,
            image_url=image_url,
            unmatched_url=f"{image_url}?unmatched=true" if sample.unmatched else None,
            name=sample.name,
            width=sample.width,
            height=sample.height,
            boxes=sample.boxes,
            tags=sample.tags,
            split=sample.split,
            windows=sample.windows,
            scores=dict(sample.scores),
            confidences=sample.confidences,
            pseudo_labelled=sample.pseudo_labelled,
            origin=sample.origin,
            dropped=sample.dropped,
            white=sample.white,
        )


class DeviceView(BaseModel):
    """A device on which a worker has run a test kernel."""

    name: str = Field(description="The PyTorch device, such as `cpu` or `cuda:0`.")
    model: str | None = Field(description="The product name of a CUDA GPU.")
    memory_bytes: int | None = Field(description="The total memory of a CUDA GPU.")


class WorkerView(BaseModel):
    """A worker process, which runs one job at a time."""

    id: str
    hostname: str
    queue: str = Field(description="The queue that it consumes: `interactive` or `long`.")
    devices: list[DeviceView] = Field(description="A training uses all, any other job the first.")
    error: str | None = Field(
        description="Set if its device is unusable, with what to install. It then takes no jobs."
    )
    started_at: UtcDatetime


class ArchitectureView(BaseModel):
    """A detector architecture, whose `name` a request can pass as `detector`."""

    name: str
    family: str
    needs_gpu: bool
    has_checkpoint: bool = Field(description="Whether it has pretrained weights.")


class ModelView(BaseModel):
    """A stored generator or detector."""

    id: str
    name: str
    starter: bool = Field(description="Whether the model is bundled with the package.")
    created_at: UtcDatetime | None = Field(description="Null for a starter.")
    card: GeneratorCard | DetectorCard = Field(discriminator="kind")

    @classmethod
    def from_model(cls, model: StoredModel) -> Self:
        """Convert `model`. Raises FileNotFoundError if its card has just been deleted."""
        return cls(
            id=model.id,
            name=model.name,
            starter=model.created_at is None,
            created_at=model.created_at,
            card=model.card,
        )

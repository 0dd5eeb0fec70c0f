"""Conversion between samples and their rows and files, and keyset pagination over the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Select, func, select, tuple_

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.storage.file_storage import FileEntries
from sarsynth.core.storage.tables import Json, SampleRow

# The name of a score. A leading "-" sorts in descending order.
SampleOrder = Literal["clarity", "-clarity", "audit", "-audit", "influence", "-influence"]

_SAMPLE_ADAPTER = TypeAdapter(Sample)
# Sorts the samples that lack the score last, in either direction.
_MISSING_SCORE_SORT_KEY = 1e300


def iter_sample_files(dataset: Dataset) -> FileEntries:
    """Yield each image of `dataset`, including dropped samples', with its stored file name."""
    for position, sample in enumerate(dataset.all_samples):
        stored_sample = _assign_stored_paths(position, sample)
        yield str(stored_sample.image), sample.image
        if sample.unmatched:
            yield str(stored_sample.unmatched), sample.unmatched


def iter_sample_rows(dataset_id: str, dataset: Dataset) -> Iterator[dict[str, Any]]:
    """Yield the `SampleRow` values of each sample. Paths are relative to the dataset directory."""
    for position, sample in enumerate(dataset.all_samples):
        stored_sample = _assign_stored_paths(position, sample)
        yield {
            "dataset_id": dataset_id,
            "position": position,
            "dropped": sample.dropped is not None,
            "content": _SAMPLE_ADAPTER.dump_python(stored_sample, mode="json"),
        }


def deserialize_sample(directory: Path, content: Json) -> Sample:
    """Return the sample in a `SampleRow.content`, with its paths resolved under `directory`."""
    return _SAMPLE_ADAPTER.validate_python(content).with_paths(directory.joinpath)


@dataclass(frozen=True)
class SampleQuery:
    """The filter and the order of a sample listing."""

    dropped: bool = False  # True selects only dropped samples, and False only kept ones
    generated: bool | None = None  # True selects synthetic samples, False real ones, None both
    order: SampleOrder | None = None  # None sorts by position, which also breaks ties
    name: str = ""  # text that the name must contain, ignoring case

    def select_after(self, dataset_id: str, position: int) -> Select[int, Json]:
        """Build the query for (position, content) of the samples after `position`; -1 for all."""
        query = select(SampleRow.position, SampleRow.content)
        query = query.filter_by(dataset_id=dataset_id, dropped=self.dropped)
        if self.generated is not None:
            generator = SampleRow.content["origin", "model"].as_string()
            query = query.where(generator.is_not(None) if self.generated else generator.is_(None))
        if self.name:
            sample_name = SampleRow.content["name"].as_string()
            query = query.where(sample_name.icontains(self.name, autoescape=True))
        if self.order is None:
            return query.where(SampleRow.position > position).order_by(SampleRow.position)
        sort_key = _build_sort_key(self.order)
        if position >= 0:
            cursor_key = select(sort_key).filter_by(dataset_id=dataset_id, position=position)
            cursor = tuple_(cursor_key.correlate(None).scalar_subquery(), position)
            query = query.where(tuple_(sort_key, SampleRow.position) > cursor)
        return query.order_by(sort_key, SampleRow.position)


def _assign_stored_paths(position: int, sample: Sample) -> Sample:
    image = Path(f"{position}{sample.image.suffix.lower()}")
    unmatched = None
    if sample.unmatched:
        unmatched = Path(f"{position}.unmatched{sample.unmatched.suffix.lower()}")
    return replace(sample, image=image, unmatched=unmatched)


def _build_sort_key(order: SampleOrder) -> ColumnElement[float]:
    score = SampleRow.content["scores", order.removeprefix("-")].as_float()
    return func.coalesce(-score if order.startswith("-") else score, _MISSING_SCORE_SORT_KEY)

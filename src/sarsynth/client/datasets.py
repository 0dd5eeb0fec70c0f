"""Stored datasets as sequences of samples, whose images are downloaded on access."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, overload

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from sarsynth.api.schemas import DatasetView, SampleView
from sarsynth.client.connection import Connection
from sarsynth.client.files import download_and_extract, lock_directory
from sarsynth.core.data.contact_sheet import ContactSheetCell, render_contact_sheet
from sarsynth.core.data.dataset import Split
from sarsynth.core.data.formats import LabelFormat
from sarsynth.core.data.images import encode_png

if TYPE_CHECKING:
    from sarsynth.core.data.report import DatasetReport

_CONTACT_SHEET_SAMPLE_COUNT = 16


class Sample(SampleView):
    """One image with its annotations. A notebook displays it with its boxes.

    Attributes:
        image: Gray levels, uint8, of shape (height, width).
        boxes: Rotated boxes in pixels. None if the image is unlabelled.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    image: np.ndarray = Field(repr=False, exclude=True)

    @property
    def corners(self) -> NDArray[np.float32]:
        """The (x, y) corners of the boxes in pixels, of shape (box count, 4, 2)."""
        return np.array([box.corners for box in self.boxes or ()], np.float32).reshape(-1, 4, 2)

    @property
    def labels(self) -> list[str]:
        """The class name of each box."""
        return [box.label for box in self.boxes or ()]

    def _repr_png_(self) -> bytes:
        return _render_png([self])


class Samples(Sequence[Sample]):
    """A sequence of samples. Indexing downloads one image, so its client must still be open.

    It can be the `dataset` of a `torch.utils.data.DataLoader`, with any number of workers.
    A notebook displays its first 16 samples.
    """

    def __init__(
        self, connection: Connection, views: Sequence[SampleView], png_by_id: dict[int, bytes]
    ) -> None:
        self._connection = connection
        self._listed_views = views
        self._png_by_id = png_by_id  # the preloaded images

    @property
    def views(self) -> Sequence[SampleView]:
        """The name, size, boxes, tags, split and scores of each sample, without its image."""
        return self._listed_views

    def __len__(self) -> int:
        return len(self.views)

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> Samples: ...

    def __getitem__(self, index: int | slice) -> Sample | Samples:
        if isinstance(index, slice):
            return Samples(self._connection, self.views[index], self._png_by_id)
        return self._load_sample(self.views[index])

    def __iter__(self) -> Iterator[Sample]:
        return map(self._load_sample, self.views)

    def __repr__(self) -> str:
        return f"<{len(self)} samples>"

    def select(
        self,
        *,
        split: Split | None = None,
        generated: bool | None = None,
        labelled: bool | None = None,
    ) -> Samples:
        """Return the samples that match every argument that is not None.

        A sample without a split counts as `train`, as it does in the service's trainings.
        """
        if split not in (None, "train", "val", "test"):
            raise ValueError(f"split must be 'train', 'val' or 'test', got {split!r}")
        views = [
            view
            for view in self.views
            if split in (None, view.split or "train")
            and generated in (None, view.origin is not None)
            and labelled in (None, view.boxes is not None)
        ]
        return Samples(self._connection, views, self._png_by_id)

    def preload(self) -> None:
        """Keep the images in memory, as PNG. They remain readable after the client is closed."""
        for view in self.views:
            self._png_by_id[view.id] = self._fetch_png(view)

    def render_contact_sheet(self) -> bytes:
        """Return a PNG image of the first 16 samples with their boxes. There must be one."""
        return _render_png(self[:_CONTACT_SHEET_SAMPLE_COUNT])

    def _repr_png_(self) -> bytes | None:
        return self.render_contact_sheet() if self else None

    def _fetch_png(self, view: SampleView) -> bytes:
        return self._png_by_id.get(view.id) or self._connection.read_bytes(view.image_url)

    def _load_sample(self, view: SampleView) -> Sample:
        image = cv2.imdecode(np.frombuffer(self._fetch_png(view), np.uint8), cv2.IMREAD_GRAYSCALE)
        return Sample.model_construct(**dict(view), image=np.asarray(image))


class Dataset(Samples):
    """A stored dataset: the sequence of its samples, without those that curation dropped.

    Attributes:
        info: Its name, counts, classes and tags.
    """

    def __init__(self, connection: Connection, info: DatasetView) -> None:
        super().__init__(connection, (), {})
        self.info = info
        self._path = f"/v1/datasets/{info.id}"

    @property
    def id(self) -> str:
        """The id, which never changes."""
        return self.info.id

    @property
    def name(self) -> str:
        """The name, which is accepted wherever the id is."""
        return self.info.name

    @cached_property
    def views(self) -> Sequence[SampleView]:
        """The metadata of each sample, without its image. It is downloaded on first use."""
        items = self._connection.iter_items(f"{self._path}/samples")
        return [SampleView.model_validate(item) for item in items]

    def __len__(self) -> int:
        return self.info.samples

    def __repr__(self) -> str:
        return f"<dataset {self.name!r} ({self.id}): {len(self)} samples, {self.info.boxes} boxes>"

    def get_report(self) -> DatasetReport:
        """Return box statistics, likely annotation errors, overlaps and ignored files."""
        from sarsynth.core.data.report import DatasetReport  # SciPy is slow to import.

        return DatasetReport.model_validate_json(
            self._connection.read_bytes(f"{self._path}/report")
        )

    def export(
        self, output_directory: str | os.PathLike[str], format: LabelFormat = "dota"
    ) -> Path:
        """Write the images, and annotations in `format`, to a new or empty directory; return it."""
        directory = Path(output_directory).expanduser()
        with lock_directory(directory):
            download_and_extract(self._connection, f"{self._path}/export", directory, format=format)
        return directory

    def rename(self, name: str) -> None:
        """Set the name. Raises `RequestError` if it is invalid or another dataset has it."""
        view = self._connection.request_json("PATCH", self._path, json={"name": name})
        self.info = DatasetView.model_validate(view)

    def delete(self) -> None:
        """Delete the dataset. Raises `RequestError` while an unfinished job reads it."""
        self._connection.request_json("DELETE", self._path)


def _render_png(samples: Sequence[Sample]) -> bytes:
    cells = (ContactSheetCell(sample.image, sample.boxes or ()) for sample in samples)
    return encode_png(render_contact_sheet(cells))

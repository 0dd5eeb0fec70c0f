"""Samples and datasets: the input and output of every job.

The fields of `Sample`, and of the dataclasses inside it, are the keys of stored records.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.images import GrayImage, ImageDecoding, read_image
from sarsynth.core.data.import_log import ImportLog
from sarsynth.core.geometry.box import Box

Split = Literal["train", "val", "test"]
SceneUse = Literal["insert", "repaint", "guide"]
Polygon = tuple[tuple[float, float], ...]  # (x, y) vertices in pixels

# The spellings that datasets use for each split.
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_RECTANGLE_TOLERANCE_PIXELS = 2


class Annotation(NamedTuple):
    """A box with the four corners that it was fitted to, which an export writes unchanged."""

    box: Box
    outline: Polygon

    @classmethod
    def from_coordinates(
        cls, coordinates: Sequence[float], name: str, difficult: bool
    ) -> Annotation:
        """Create an annotation of class `name` from a polygon given as x1, y1, x2, y2, ...

        Four points become the `outline`. Any other polygon is replaced by its minimum-area
        bounding rectangle. A last point that repeats the first is dropped.

        Raises:
            ValueError: There are fewer than three points, or they enclose no area.
        """
        if len(coordinates) % 2 or len(coordinates) < 6:
            raise ValueError(
                f"a polygon needs x and y of at least three points, got {len(coordinates)} numbers"
            )
        points = tuple(zip(coordinates[::2], coordinates[1::2], strict=True))
        if len(points) > 4 and points[0] == points[-1]:
            points = points[:-1]
        if len(points) == 4:
            return cls(Box.from_corners(points, name, difficult), points)
        return cls.from_box(Box.from_points(points, name, difficult))

    @classmethod
    def from_box(cls, box: Box) -> Annotation:
        """Create an annotation whose outline is the corners of `box`, rounded to 0.01 pixels."""
        return cls(box, tuple((x, y) for x, y in box.corners.round(2).tolist()))

    @property
    def is_rectangle(self) -> bool:
        """Whether every corner of `box` is within 2 pixels of a point of `outline`."""
        distances = np.linalg.norm(np.array(self.outline)[:, None] - self.box.corners, axis=2)
        return bool(distances.min(axis=0).max() < _RECTANGLE_TOLERANCE_PIXELS)


def parse_tags(text: str) -> tuple[str, ...]:
    """Split `text` at commas, semicolons and whitespace into unique lowercase tags, in order."""
    normalized = unicodedata.normalize("NFC", text).lower()
    return tuple(dict.fromkeys(re.findall(r"[^\s,;\x00]+", normalized)))


@dataclass(frozen=True, slots=True)
class Window:
    """A rectangle of a scene with its own tags. (`x`, `y`) is its top-left corner, in pixels."""

    x: int
    y: int
    width: int
    height: int
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SceneReference:
    """The real image that a generated slice is conditioned on.

    Attributes:
        dataset_id: The id of the dataset that has the image.
        sample: The image's index in `Dataset.all_samples`.
        use: How the generator uses the image.
        x, y: The position of the slice's top-left corner in the image, in pixels.
    """

    dataset_id: str
    sample: int
    use: SceneUse
    x: int = 0
    y: int = 0


@dataclass(frozen=True, slots=True)
class Provenance:
    """The generation parameters that, with a sample's size and boxes, reproduce its pixels."""

    model: str
    tags: tuple[str, ...]
    seed: int
    steps: int
    guidance: float
    scene: SceneReference | None = None
    clutter: int = 0


@dataclass(frozen=True, slots=True)
class Sample:
    """An image file with its annotations and metadata. The pixels are read on demand.

    Attributes:
        name: The name that reports and exports use, without a suffix.
        image: The path of the image file.
        width, height: The image size in pixels.
        boxes: None if the image is unlabeled; empty if it is known to have no target.
        tags: Words that describe the scene, such as `road`.
        split: None if the dataset has no splits.
        windows: The separately tagged rectangles of a large scene.
        unresolved: Ignore regions, which are neither target nor background.
        scores: Curation scores by name.
        origin: How the image was generated. None for a real image.
        dropped: The reason why curation rejected the sample. None if it is kept.
        outlines: The corners of each box as its label file gave them, or empty.
        confidences: A detector's score for each box, from 0 to 1, or empty.
        pseudo_labelled: Whether an augmentation predicted the boxes of this unlabelled image.
        white: The amplitude that maps to gray level 255. None for an 8-bit file.
        unmatched: The path of the image before histogram matching (HSGAGM), if it was matched.
        decoding: The radiometry and band that it was imported with. None for the PNGs that jobs
            write, and for samples that were stored without this field.
    """

    name: str
    image: Path
    width: int
    height: int
    boxes: tuple[Box, ...] | None = None
    tags: tuple[str, ...] = ()
    split: Split | None = None
    windows: tuple[Window, ...] = ()
    unresolved: tuple[Polygon, ...] = ()
    scores: dict[str, float] = field(default_factory=dict)
    origin: Provenance | None = None
    dropped: str | None = None
    outlines: tuple[Polygon, ...] = ()
    confidences: tuple[float, ...] = ()
    pseudo_labelled: bool = False
    white: float | None = None
    unmatched: Path | None = None
    decoding: ImageDecoding | None = None

    @property
    def is_held_out(self) -> bool:
        """Whether the sample is in the val or test split."""
        return self.split in ("val", "test")

    @property
    def split_prefix(self) -> str:
        """The split's directory in an export, such as `train/`. Empty without a split."""
        return f"{self.split}/" if self.split else ""

    @property
    def annotations(self) -> list[Annotation]:
        """The boxes with their outlines. Empty if the sample is unlabeled."""
        if self.outlines:
            pairs = zip(self.boxes or (), self.outlines, strict=True)
            return [Annotation(box, outline) for box, outline in pairs]
        return [Annotation.from_box(box) for box in self.boxes or ()]

    def with_windows(self, windows: Sequence[Window]) -> Sample:
        """Return a copy with `windows`, and with the union of their tags as its own."""
        tags = tuple(dict.fromkeys(tag for window in windows for tag in window.tags))
        return replace(self, windows=tuple(windows), tags=tags)

    def without_pseudo_labels(self) -> Sample:
        """Return the sample as unlabelled if it is pseudo-labelled, or else unchanged."""
        if not self.pseudo_labelled:
            return self
        return replace(self, boxes=None, outlines=(), confidences=(), pseudo_labelled=False)

    def with_paths(self, map_path: Callable[[Path], Path]) -> Sample:
        """Return a copy with `map_path` applied to `image` and `unmatched`."""
        unmatched = map_path(self.unmatched) if self.unmatched else None
        return replace(self, image=map_path(self.image), unmatched=unmatched)

    def read_pixels(self) -> GrayImage:
        """Read the image as 8-bit gray levels, shape `(height, width)`."""
        return read_image(self.image, self.white, self.decoding)


class Dataset:
    """An immutable sequence of samples. Iteration and `len` skip those that curation dropped.

    Attributes:
        all_samples: Every sample, dropped or not. A sample's id is its index here.
        samples: The samples that are not dropped.
        class_table: The classes that the source declared, in its order and with its ids.
        import_log: What `load_dataset` left out. It is stored in the report, not with the samples.
    """

    def __init__(
        self,
        samples: Iterable[Sample],
        class_table: ClassTable | None = None,
        import_log: ImportLog | None = None,
    ) -> None:
        self.import_log = import_log or ImportLog()
        self.class_table = class_table or ClassTable()
        self.all_samples = tuple(samples)
        self.samples = tuple(sample for sample in self.all_samples if sample.dropped is None)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def classes(self) -> list[str]:
        """The declared class names in order, even if unused, then the undeclared ones, sorted."""
        return list(self.get_complete_class_table().get_indices())

    @property
    def used_classes(self) -> list[str]:
        """The sorted names of the classes that have at least one box."""
        return sorted({box.label for sample in self for box in sample.boxes or ()})

    @property
    def tags(self) -> list[str]:
        """The sorted, unique tags of the samples."""
        return sorted({tag for sample in self for tag in sample.tags})

    @property
    def non_difficult_box_count(self) -> int:
        """The number of boxes that are not marked `difficult`."""
        return sum(not box.difficult for sample in self for box in sample.boxes or ())

    def get_complete_class_table(self) -> ClassTable:
        """Return `class_table` with the undeclared classes of the boxes appended."""
        return self.class_table.with_names(self.used_classes)

    def with_samples(self, samples: Iterable[Sample]) -> Dataset:
        """Return a dataset of `samples` with the same class table."""
        return Dataset(samples, self.class_table)

    def select_real(self) -> Dataset:
        """Return the samples that were not generated, without their pseudo-labels."""
        return self.with_samples(
            sample.without_pseudo_labels() for sample in self if sample.origin is None
        )

    def select_training(self) -> Dataset:
        """Return the samples that a model may train on: all but the val and test splits."""
        return self.with_samples(sample for sample in self if not sample.is_held_out)

    def select_split(self, name: Split) -> Dataset:
        """Return the samples of the split `name`."""
        return self.with_samples(sample for sample in self if sample.split == name)

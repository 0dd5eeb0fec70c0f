"""The dataset report: counts, size statistics, suspect boxes and overlaps between splits."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field
from scipy.spatial import KDTree

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.fingerprints import (
    MAX_IMAGES_PER_INDEX,
    DescriptorIndex,
    Descriptors,
    extract_descriptors,
)
from sarsynth.core.data.images import map_in_parallel
from sarsynth.core.data.import_log import IgnoredFile, SkippedBox
from sarsynth.core.geometry.box import Box

_MAX_LISTED_ENTRIES = 200
_MAX_NAMES_PER_OVERLAP = 10
_HEADING_BIN_DEG = 15
_MIN_BOX_SIDE_PIXELS = 2
_MAX_LENGTH_TO_MEDIAN_RATIO = 20
_DUPLICATE_DISTANCE_PIXELS = 1.5


class SummaryStatistics(BaseModel):
    """The range and median of a set of values."""

    least: float = Field(description="The minimum.")
    median: float = Field(description="The median.")
    most: float = Field(description="The maximum.")

    @classmethod
    def from_values(cls, values: Sequence[float]) -> SummaryStatistics:
        """Summarize at least one value, to one decimal place."""
        minimum, median, maximum = np.quantile(values, (0, 0.5, 1)).round(1)
        return cls(least=minimum, median=median, most=maximum)


class SplitCounts(BaseModel):
    """The numbers of images and boxes in one split."""

    images: int = Field(description="All images.")
    labelled: int = Field(description="Images that have annotations, including empty ones.")
    empty: int = Field(description="Images that are annotated as having no target.")
    boxes: dict[str, int] = Field(description="Boxes by class name.")
    difficult: int = Field(description="Boxes that are marked `difficult`.")


class BoxIssue(BaseModel):
    """A box that is probably an annotation error."""

    sample: int = Field(description="The sample's id.")
    name: str = Field(description="The sample's name.")
    box: int = Field(description="Zero-based index into the sample's boxes.")
    fault: str = Field(description="What is wrong with the box.")


class SplitOverlap(BaseModel):
    """A val or test image that shares pixels with images of another split."""

    sample: int = Field(description="The sample's id.")
    name: str = Field(description="The sample's split and name, such as `test/a`.")
    overlaps: list[str] = Field(description="The split and name of up to 10 images it overlaps.")


class DatasetReport(BaseModel):
    """Statistics of a dataset, and its probable errors."""

    warnings: list[str] = Field(description="One line for each kind of problem that was found.")
    splits: dict[str, SplitCounts] = Field(description="By split; `none` for images without one.")
    sizes: dict[str, SummaryStatistics] = Field(
        description="`image_width`, `image_height`, `box_length` and `box_width`, in pixels."
    )
    headings: list[int] = Field(
        description="Histogram of the direction of the boxes' longer side: 12 bins of 15 degrees, "
        "clockwise from horizontal."
    )
    suspect_boxes: int = Field(description="The number of boxes that are probably errors.")
    suspects: list[BoxIssue] = Field(description="The first 200 of those boxes.")
    overlapping_images: int = Field(
        description="The number of val or test images that overlap an image of another split."
    )
    overlaps: list[SplitOverlap] = Field(description="The first 200 of those images.")
    used_file_count: int = Field(
        default=0, description="The number of uploaded files that were read. 0 for a job's dataset."
    )
    ignored_files: list[IgnoredFile] = Field(default=[], description="Every other uploaded file.")
    skipped_boxes: list[SkippedBox] = Field(
        default=[], description="Every invalid box that the import was told to skip."
    )


def build_dataset_report(dataset: Dataset, scratch_directory: Path | None = None) -> DatasetReport:
    """Return the report on `dataset`. If it has several splits, every image is read.

    `scratch_directory` holds a temporary file; None uses the system's temporary directory.
    """
    boxes = [box for sample in dataset for box in sample.boxes or ()]
    sizes: dict[str, list[float]] = {
        "image_width": [sample.width for sample in dataset],
        "image_height": [sample.height for sample in dataset],
        "box_length": [max(box.w, box.h) for box in boxes],
        "box_width": [min(box.w, box.h) for box in boxes],
    }
    issues = list(_iter_box_issues(dataset))
    overlaps = find_split_overlaps(dataset, scratch_directory)
    warnings = dataset.import_log.format_warnings()
    if issues:
        warnings.append(f"boxes that look wrong: {len(issues)}")
    if overlaps:
        warnings.append(
            f"val or test images that overlap another split: {len(overlaps)}; "
            "`sarsynth split` makes splits without overlaps"
        )
    return DatasetReport(
        warnings=warnings,
        splits={
            split or "none": _count_split([sample for sample in dataset if sample.split == split])
            for split in dict.fromkeys(sample.split for sample in dataset)
        },
        sizes={
            name: SummaryStatistics.from_values(values) for name, values in sizes.items() if values
        },
        headings=_compute_heading_histogram(boxes),
        suspect_boxes=len(issues),
        suspects=issues[:_MAX_LISTED_ENTRIES],
        overlapping_images=len(overlaps),
        overlaps=overlaps[:_MAX_LISTED_ENTRIES],
        used_file_count=dataset.import_log.used_file_count,
        ignored_files=list(dataset.import_log.ignored_files),
        skipped_boxes=list(dataset.import_log.skipped_boxes),
    )


def _count_split(samples: Sequence[Sample]) -> SplitCounts:
    boxes = [box for sample in samples for box in sample.boxes or ()]
    return SplitCounts(
        images=len(samples),
        labelled=sum(sample.boxes is not None for sample in samples),
        empty=sum(sample.boxes == () for sample in samples),
        boxes=Counter(box.label for box in boxes),
        difficult=sum(box.difficult for box in boxes),
    )


def _compute_heading_histogram(boxes: Sequence[Box]) -> list[int]:
    # Rounding keeps a heading on a bin's edge from falling into the bin below.
    headings_deg = np.degrees([box.heading_rad for box in boxes]).round(3) % 180
    bins = (headings_deg // _HEADING_BIN_DEG).astype(int)
    return np.bincount(bins, minlength=180 // _HEADING_BIN_DEG).tolist()


def _iter_box_issues(dataset: Dataset) -> Iterator[BoxIssue]:
    lengths_by_class: dict[str, list[float]] = defaultdict(list)
    for sample in dataset:
        for box in sample.boxes or ():
            lengths_by_class[box.label].append(max(box.w, box.h))
    median_lengths = {name: np.median(lengths) for name, lengths in lengths_by_class.items()}
    for sample_id, sample in enumerate(dataset.all_samples):
        if sample.dropped is not None or not sample.boxes:
            continue
        duplicate_indices = _find_duplicate_boxes(sample.boxes)
        for index, box in enumerate(sample.boxes):
            if not box.intersects_image(sample.width, sample.height):
                fault = "lies outside the image"
            elif min(box.w, box.h) < _MIN_BOX_SIDE_PIXELS:
                fault = f"is under {_MIN_BOX_SIDE_PIXELS} pixels wide"
            elif max(box.w, box.h) > _MAX_LENGTH_TO_MEDIAN_RATIO * median_lengths[box.label]:
                fault = f"is over {_MAX_LENGTH_TO_MEDIAN_RATIO} times its class's usual length"
            elif index in duplicate_indices:
                fault = "repeats an earlier box"
            else:
                continue
            yield BoxIssue(sample=sample_id, name=sample.name, box=index, fault=fault)


def _find_duplicate_boxes(boxes: Sequence[Box]) -> set[int]:
    """Return the indices of the boxes whose corners all match those of an earlier box."""
    if len(boxes) < 2:
        return set()
    corners = np.array([box.corners for box in boxes])
    # Equal rectangles can start at any corner, so row 4 * i + k is box i starting at corner k.
    rotations = np.stack([np.roll(corners, k, axis=1) for k in range(4)], axis=1).reshape(-1, 4, 2)
    tree = KDTree(rotations.reshape(-1, 8))
    is_duplicate = np.zeros(len(corners), bool)
    for index, box_corners in enumerate(corners):
        # Only boxes that differ from all earlier queries are queried, so each box is returned a
        # bounded number of times, however many coincide.
        if is_duplicate[index]:
            continue
        rows = tree.query_ball_point(box_corners.ravel(), _DUPLICATE_DISTANCE_PIXELS, p=np.inf)
        if len(rows) > 1:
            distances = np.linalg.norm(rotations[rows] - box_corners, axis=2).max(axis=1)
            matches = np.array(rows)[distances < _DUPLICATE_DISTANCE_PIXELS] // 4
            is_duplicate[matches[matches > index]] = True
            is_duplicate[index] = matches.min() < index
    return set(np.flatnonzero(is_duplicate).tolist())


def iter_descriptors(samples: Sequence[Sample]) -> Iterator[Descriptors]:
    """Yield the speckle descriptors of each sample's image, in order."""
    return map_in_parallel(
        lambda sample: extract_descriptors(sample.read_pixels()),
        samples,
        get_path=lambda sample: sample.image,
    )


def find_split_overlaps(
    dataset: Dataset, scratch_directory: Path | None = None
) -> list[SplitOverlap]:
    """Return every val or test image that overlaps an image of another split, by ascending id.

    A held-out image is compared with the training split, and a test image with val too.
    `scratch_directory` holds a temporary file; None uses the system's temporary directory.
    """
    if len({sample.split if sample.is_held_out else "train" for sample in dataset}) < 2:
        return []
    held_out = {
        sample_id: sample
        for sample_id, sample in enumerate(dataset.all_samples)
        if sample.is_held_out and sample.dropped is None
    }
    references = [sample for sample in dataset if sample.split != "test"]
    names_by_id: dict[int, list[str]] = defaultdict(list)
    # To bound the memory, the held-out descriptors are spooled to a file, and the references are
    # indexed one batch at a time.
    with tempfile.TemporaryFile(dir=scratch_directory) as file:
        for descriptors in iter_descriptors(list(held_out.values())):
            np.save(file, descriptors)
        for batch in batched(references, MAX_IMAGES_PER_INDEX, strict=False):
            index = DescriptorIndex(list(iter_descriptors(batch)))
            file.seek(0)
            for sample_id, sample in held_out.items():
                for match_index in index.find_matches(np.load(file)):
                    match = batch[match_index]
                    if match.split == sample.split:
                        continue
                    if len(names_by_id[sample_id]) < _MAX_NAMES_PER_OVERLAP:
                        names_by_id[sample_id].append(match.split_prefix + match.name)
    return [
        SplitOverlap(
            sample=sample_id,
            name=sample.split_prefix + sample.name,
            overlaps=names_by_id[sample_id],
        )
        for sample_id, sample in held_out.items()
        if sample_id in names_by_id
    ]

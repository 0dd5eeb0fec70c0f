"""Matches label files to images, and chooses among several that label the same image.

A label set is one file that lists images, or the files of one format in one directory. Datasets are
often distributed with several sets for the same objects. Where they agree, the set with the most
precise geometry is used. Where they differ, the import fails, and the user chooses.
"""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sarsynth.core.data.formats import paths
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.label_studio import UPLOAD_PREFIX
from sarsynth.core.data.formats.labels import Geometry, ImageLabels, LabelFile
from sarsynth.core.data.formats.unread_files import describe_missing_image
from sarsynth.core.data.import_options import ImportOptions, InputFormat
from sarsynth.core.geometry.box import Box

_FORMAT_PRIORITY: tuple[InputFormat, ...] = (
    "dota",
    "yolo",
    "coco",
    "label-studio",
    "labelme",
    "cvat",
    "voc",
    "hrsc",
)
# The variants of a published dataset may differ on a few images.
_MAX_CONFLICT_FRACTION = 0.02
_REVISION_TOLERANCE_PIXELS = 0.1
_ROUNDING_TOLERANCE_PIXELS = 2.0
_CORNER_TOLERANCE_LENGTH_FRACTION = 0.1
_CENTER_TOLERANCE_LENGTH_FRACTION = 0.5
_NEIGHBOR_COUNT = 4


@dataclass(eq=False)
class _LabelSet:
    name: str
    format: InputFormat
    declares_classes: bool
    images: list[ImageLabels] = field(default_factory=list)

    @cached_property
    def geometry(self) -> Geometry:
        kinds = {shape.geometry for labels in self.images for shape in labels.shapes}
        if Geometry.POLYGON in kinds:
            return Geometry.POLYGON
        return min(kinds, default=Geometry.HORIZONTAL_BOX)

    @cached_property
    def has_split(self) -> bool:
        return any(labels.split for labels in self.images)

    @cached_property
    def sort_key(self) -> tuple[int | str, ...]:
        """The set with the lowest key is used. A file of one split precedes a combined one."""
        return (
            self.geometry,
            not (self.format == "yolo" and self.declares_classes),
            _FORMAT_PRIORITY.index(self.format),
            not self.has_split,
            -len(self.images),
            self.name,
        )


@dataclass(frozen=True, slots=True)
class LabelMatch:
    """The labels of one image, with their file, their set and the image file that they denote."""

    labels: ImageLabels
    label_file: LabelFile
    label_set: _LabelSet
    image_file: str


class LabelSelector:
    """Matches `label_files` to the images of `index`, and assigns the splits that they state.

    Files of a format that `options.labels` excludes still determine which images are samples and
    in which split, but their errors are not reported.

    Attributes:
        excluded_images: The images that have boxes in an excluded format.
    """

    def __init__(
        self, index: DatasetIndex, label_files: Sequence[LabelFile], options: ImportOptions
    ) -> None:
        self._index = index
        self._inventory = index.inventory
        self._matches: dict[ImageRecord, list[LabelMatch]] = defaultdict(list)
        self._label_sets: dict[tuple[InputFormat, str], _LabelSet] = {}
        self.excluded_images: set[ImageRecord] = set()
        for label_file in label_files:
            if options.labels in ("auto", label_file.format):
                self._add_file(label_file)
            else:
                self._exclude_file(label_file, options)

    def select_labels(
        self, sizes: dict[ImageRecord, tuple[int, int]]
    ) -> dict[ImageRecord, LabelMatch]:
        """Return the labels to use for each labeled image, given its (width, height) in `sizes`.

        Conflicts are added to the inventory's errors, and superseded files to its ignored ones.
        """
        selected: dict[ImageRecord, LabelMatch] = {}
        superseded: list[tuple[LabelMatch, LabelMatch, bool]] = []
        for record, matches in self._matches.items():
            if len(matches) > 1:
                matches.sort(key=lambda match: match.label_set.sort_key)
            best, *others = matches
            selected[record] = best
            for other in others:
                has_conflict = record in sizes and _has_conflict(best, other, sizes[record])
                superseded.append((best, other, has_conflict))
        self._report_superseded(superseded, {match.label_file for match in selected.values()})
        return selected

    def _add_file(self, label_file: LabelFile) -> None:
        self._inventory.errors += label_file.errors
        for labels in label_file.images:
            with collect_errors(self._inventory.errors, labels.location):
                image_file = self._find_image_file(label_file, labels)
                record = self._index.records_by_file[image_file]
                record.is_referenced = True
                if labels.is_labeled:
                    label_set = self._get_label_set(label_file, labels)
                    label_set.images.append(labels)
                    match = LabelMatch(labels, label_file, label_set, image_file)
                    self._matches[record].append(match)
                if labels.reference is None:
                    record.suggest_split(labels.split)
                else:
                    self._index.has_image_list = True
                    if labels.split is not None:
                        record.declare_split(labels.split)

    def _exclude_file(self, label_file: LabelFile, options: ImportOptions) -> None:
        reason = f"{label_file.format} labels, and the option `labels` is {options.labels}"
        self._inventory.ignore(label_file.file, reason)
        for labels in label_file.images:
            with suppress(ValueError):
                record = self._index.records_by_file[self._find_image_file(label_file, labels)]
                record.is_referenced = True
                record.suggest_split(labels.split)
                if labels.shapes:
                    self.excluded_images.add(record)

    def _find_image_file(self, label_file: LabelFile, labels: ImageLabels) -> str:
        if (reference := labels.reference) is not None:
            if label_file.format == "label-studio" and not self._index.get_files_named(reference):
                reference = UPLOAD_PREFIX.sub("", reference)
            return self._index.find_file(reference, label_file.file, labels.split)
        stem = paths.get_stem(label_file.file)
        if not self._index.get_files_named(stem):
            raise ValueError(describe_missing_image(self._inventory, label_file.file))
        image_file = self._index.find_file(stem, label_file.file, labels.split)
        if labels.split and paths.infer_split(image_file) not in (None, labels.split):
            raise ValueError(
                "has no image of the same name in its split; add it or remove the file"
            )
        return image_file

    def _get_label_set(self, label_file: LabelFile, labels: ImageLabels) -> _LabelSet:
        name = label_file.file if labels.reference else posixpath.dirname(label_file.file)
        key = (label_file.format, name)
        if key not in self._label_sets:
            declares_classes = label_file.class_table is not None
            self._label_sets[key] = _LabelSet(name, label_file.format, declares_classes)
        return self._label_sets[key]

    def _report_superseded(
        self, superseded: list[tuple[LabelMatch, LabelMatch, bool]], used_files: set[LabelFile]
    ) -> None:
        image_counts = Counter(other.label_set for _, other, _ in superseded)
        conflict_counts = Counter(
            other.label_set for _, other, has_conflict in superseded if has_conflict
        )
        # Conflicts come last, so that their reason replaces that of the file's other images.
        for best, other, has_conflict in sorted(superseded, key=lambda item: item[2]):
            is_used = other.label_file in used_files
            conflict_fraction = conflict_counts[other.label_set] / image_counts[other.label_set]
            is_tolerated = _is_combined_file(best, other) or (
                conflict_fraction <= _MAX_CONFLICT_FRACTION and not _is_revision(best, other)
            )
            if has_conflict and (is_used or not is_tolerated):
                self._inventory.errors.append(
                    (other.labels.location, _describe_conflict(best, other))
                )
            elif not is_used:
                relation = "differs from" if has_conflict else "repeats"
                reason = f"{relation} the labels in {best.label_set.name or '.'}, which are used"
                self._inventory.ignore(other.label_file.file, reason)


def _describe_conflict(best: LabelMatch, other: LabelMatch) -> str:
    formats = (best.label_file.format, other.label_file.format)
    remedy = "remove one of them"
    if formats[0] != formats[1]:
        remedy = f"choose with `labels` (--labels {formats[0]} or --labels {formats[1]})"
    return f"labels the same image as {best.labels.location}, with other boxes; {remedy}"


def _is_combined_file(best: LabelMatch, other: LabelMatch) -> bool:
    """Whether `other` is from a file across splits, such as HRSID's `train_test2017.json`."""
    return (
        other.labels.reference is not None
        and best.label_set.format == other.label_set.format
        and best.label_set.has_split
        and not other.label_set.has_split
    )


def _is_revision(best: LabelMatch, other: LabelMatch) -> bool:
    """Whether two sets have the same role, so that a difference is an edit and not a conversion."""
    return (
        best.image_file == other.image_file
        and best.label_set.format == other.label_set.format
        and best.label_set.geometry == other.label_set.geometry
        and best.label_set.has_split == other.label_set.has_split
    )


def _has_conflict(best: LabelMatch, other: LabelMatch, size: tuple[int, int]) -> bool:
    """Whether `other` labels different objects than `best`, in an image of `size` pixels."""
    if other.labels.errors:
        # The labels of another copy of the dataset need not be readable.
        return best.image_file == other.image_file
    if best.labels.shapes == other.labels.shapes:
        return False
    boxes, other_boxes = (
        _build_valid_boxes(best.labels, size),
        _build_valid_boxes(other.labels, size),
    )
    if len(boxes) != len(other_boxes):
        return True
    comparison = _BoxComparison(
        is_revision=_is_revision(best, other),
        has_same_geometry=best.label_set.geometry == other.label_set.geometry,
    )
    if all(map(comparison.is_same_object, boxes, other_boxes, strict=True)):
        return False
    return not (comparison.covers(boxes, other_boxes) and comparison.covers(other_boxes, boxes))


def _build_valid_boxes(labels: ImageLabels, size: tuple[int, int]) -> list[Box]:
    boxes = []
    for shape in labels.shapes:
        with suppress(ValueError):
            boxes.append(shape.to_annotation(*size).box)
    return boxes


@dataclass(frozen=True)
class _BoxComparison:
    is_revision: bool
    has_same_geometry: bool

    def covers(self, boxes: list[Box], query_boxes: list[Box]) -> bool:
        """Whether each of `query_boxes` is the same object as one of `boxes`."""
        from scipy.spatial import KDTree  # here, since it would add 0.3 s to every CLI command

        tree = KDTree([(box.cx, box.cy) for box in boxes])
        ranks = list(range(1, min(_NEIGHBOR_COUNT, len(boxes)) + 1))
        _, neighbors = tree.query([(box.cx, box.cy) for box in query_boxes], k=ranks)
        return all(
            any(self.is_same_object(boxes[index], query_box) for index in indices)
            for query_box, indices in zip(query_boxes, neighbors, strict=True)
        )

    def is_same_object(self, first: Box, second: Box) -> bool:
        if self.is_revision:
            is_close = _compute_corner_distance(first, second) <= _REVISION_TOLERANCE_PIXELS
            return is_close and (first.label, first.difficult) == (second.label, second.difficult)
        if not _is_same_class(first.label, second.label):
            return False
        if self.has_same_geometry:
            distance = _compute_corner_distance(first, second)
            length_fraction = _CORNER_TOLERANCE_LENGTH_FRACTION
        else:
            distance = math.dist((first.cx, first.cy), (second.cx, second.cy))
            length_fraction = _CENTER_TOLERANCE_LENGTH_FRACTION
        length = min(max(first.w, first.h), max(second.w, second.h))
        return distance <= max(_ROUNDING_TOLERANCE_PIXELS, length_fraction * length)


def _compute_corner_distance(first: Box, second: Box) -> float:
    """Return the largest distance in pixels from a corner of `first` to the nearest of `second`."""
    distances = np.linalg.norm(first.corners[:, None] - second.corners, axis=2)
    return float(distances.min(axis=1).max())


def _is_same_class(first: str, second: str) -> bool:
    """Formats differ in their separators, and some have only a class id."""
    if first == second or first.isdecimal() != second.isdecimal():
        return True
    return re.sub(r"[\W_]", "", first).casefold() == re.sub(r"[\W_]", "", second).casefold()

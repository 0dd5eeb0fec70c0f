"""Exports in Ultralytics' layout, with horizontal or rotated boxes.

YOLO has no `difficult` flag, and Ultralytics drops an image that has a corner outside it. Such a
box is written as an ordinary, clipped one, and the manifest keeps the original.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely
import yaml
from numpy.typing import NDArray

from sarsynth.core.data.dataset import Annotation, Dataset, Sample, Split
from sarsynth.core.data.formats.export_files import choose_image_suffix, write_images_and_sidecars
from sarsynth.core.data.formats.export_names import assign_file_stems
from sarsynth.core.data.formats.manifest import REAL_CONFIG_FILE, REAL_LIST_FILE, BoxOverride
from sarsynth.core.data.formats.paths import UNLABELED_DIRECTORY
from sarsynth.core.geometry.box import Box

_SPLITS: tuple[Split, ...] = ("train", "val", "test")
_MIN_VISIBLE_AREA_PIXELS = 1
_CORNER_TOLERANCE_PIXELS = 0.01


def write_yolo(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Yield the files of an export with the horizontal box that encloses each box."""
    return _write_export(dataset, is_rotated=False)


def write_yolo_obb(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Yield the files of an export with the four corners of each box."""
    return _write_export(dataset, is_rotated=True)


def _write_export(dataset: Dataset, is_rotated: bool) -> Iterator[tuple[str, bytes]]:
    class_table = dataset.get_complete_class_table()
    class_ids = class_table.get_indices()
    get_directory = partial(_get_directory, has_splits=any(sample.split for sample in dataset))
    samples_by_file = {}
    overrides_by_file = {}
    split_directories: dict[Split, str] = {}
    for stem, sample in assign_file_stems(dataset, get_directory):
        directory = get_directory(sample)
        # Ultralytics takes an image without a label file to have no targets.
        image_root = UNLABELED_DIRECTORY if sample.boxes is None else "images"
        file = f"{image_root}/{directory}{stem}{choose_image_suffix(sample)}"
        samples_by_file[file] = sample
        if sample.boxes is not None:
            text, overrides_by_file[file] = _format_labels(sample, class_ids, is_rotated)
            split_directories[sample.split or "train"] = f"images/{directory}".rstrip("/")
            yield f"labels/{directory}{stem}.txt", text.encode()
    yield "data.yaml", _format_config(split_directories, class_table.names)
    is_real = {
        file: sample.origin is None and not sample.pseudo_labelled
        for file, sample in samples_by_file.items()
        if sample.boxes is not None and not sample.is_held_out
    }
    if any(is_real.values()) and not all(is_real.values()):
        # Ultralytics resolves a line that starts with `./` against the list's directory.
        yield REAL_LIST_FILE, "".join(f"./{file}\n" for file in is_real if is_real[file]).encode()
        real_entries: dict[Split, str] = {**split_directories, "train": REAL_LIST_FILE}
        yield REAL_CONFIG_FILE, _format_config(real_entries, class_table.names)
    yield from write_images_and_sidecars(samples_by_file, dataset, overrides_by_file)


def _get_directory(sample: Sample, has_splits: bool) -> str:
    # Ultralytics searches recursively, so `images` itself can be `train` only without splits.
    return f"{sample.split or 'train'}/" if has_splits else ""


def _format_config(entries: dict[Split, str], class_names: tuple[str, ...]) -> bytes:
    # Ultralytics requires both keys. It selects checkpoints on `val`, so `test` never stands in.
    config: dict[str, object] = dict.fromkeys(("train", "val"), entries.get("train"))
    config |= {split: entries[split] for split in _SPLITS if split in entries}
    config["names"] = dict(enumerate(class_names))
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


def _format_labels(
    sample: Sample, class_ids: dict[str, int], is_rotated: bool
) -> tuple[str, list[BoxOverride]]:
    """Return the label file of `sample`, and the boxes that it does not represent exactly."""
    size = (sample.width, sample.height)
    lines = []
    overrides = []
    for annotation in sample.annotations:
        clip = _clip_rotated_box if is_rotated else _clip_enclosing_box
        corners = clip(annotation, size)
        if corners is None:
            overrides.append(BoxOverride.from_annotation(annotation, written_at=None))
            continue
        center_and_size = np.array([corners.mean(axis=0), np.ptp(corners, axis=0)])
        values = ((corners if is_rotated else center_and_size) / size).ravel()
        class_id = class_ids[annotation.box.label]
        lines.append(f"{class_id} {' '.join(f'{value:.7f}' for value in values)}\n")
        offsets = np.abs(np.array(annotation.outline)[:, None] - corners).max(axis=2)
        if annotation.box.difficult or offsets.min(axis=1).max() > _CORNER_TOLERANCE_PIXELS:
            written_box = Box.from_corners(corners)
            center = (written_box.cx, written_box.cy)
            overrides.append(BoxOverride.from_annotation(annotation, written_at=center))
    return "".join(lines), overrides


def _clip_rotated_box(annotation: Annotation, size: tuple[int, int]) -> NDArray[np.float64] | None:
    """Return the (4, 2) corners of the visible part at the box's angle, or None if it has none."""
    corners = np.array(annotation.outline)
    if ((corners >= 0) & (corners <= size)).all():
        return corners
    if (points := _get_visible_points(annotation, size)) is None:
        return None
    axes = annotation.box.axes
    return (_enclose_points(points @ axes.T) @ axes).clip(0, size)


def _clip_enclosing_box(
    annotation: Annotation, size: tuple[int, int]
) -> NDArray[np.float64] | None:
    """Return the (4, 2) corners of the horizontal box around the visible part, if there is one."""
    corners = np.array(annotation.outline)
    if ((corners >= 0) & (corners <= size)).all():
        return _enclose_points(corners)
    points = _get_visible_points(annotation, size)
    return None if points is None else _enclose_points(points)


def _get_visible_points(
    annotation: Annotation, size: tuple[int, int]
) -> NDArray[np.float64] | None:
    visible_part = shapely.clip_by_rect(shapely.Polygon(annotation.box.corners), 0, 0, *size)
    if visible_part.area < _MIN_VISIBLE_AREA_PIXELS:
        return None
    return shapely.get_coordinates(visible_part)


def _enclose_points(points: NDArray[np.float64]) -> NDArray[np.float64]:
    (xmin, ymin), (xmax, ymax) = points.min(axis=0), points.max(axis=0)
    return np.array([[xmin, ymin], [xmax, ymin], [xmax, ymax], [xmin, ymax]])

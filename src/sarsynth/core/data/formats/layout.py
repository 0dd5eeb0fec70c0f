"""Decides which image files are samples, and which are masks, plots or copies."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection

from sarsynth.core.data.formats import paths
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import FileInventory
from sarsynth.core.data.images import IMAGE_SUFFIXES

MASK_REASON = "a segmentation mask or a rendering of labels"


def ignore_training_outputs(inventory: FileInventory) -> None:
    """Ignore the plots, predictions and configs of training runs, unless all images are there."""
    if not all(map(paths.is_training_output, inventory.list_pending(*IMAGE_SUFFIXES))):
        for file in filter(paths.is_training_output, inventory.list_pending()):
            inventory.ignore(file, "an output of a training run")


def select_samples(
    index: DatasetIndex, configured_images: Collection[ImageRecord]
) -> list[ImageRecord]:
    """Return the images that are samples, and give the inventory a reason for each other one.

    Call it after all label files, image lists and tables have referenced their images. A referenced
    image is a sample. Any other is an unlabeled one, unless the layout gives it another role.
    `configured_images` are those that the directories and lists of a `data.yaml` reach.
    """
    sample_directories = {
        posixpath.dirname(record.file) for record in index.records if record.is_referenced
    }
    parents_of_image_directories = {
        posixpath.dirname(directory)
        for directory in sample_directories
        if posixpath.basename(directory).lower() in paths.IMAGE_DIRECTORIES
    }
    reasons: dict[ImageRecord, str] = {}
    for record in index.records:
        directory = posixpath.dirname(record.file)
        if record.is_referenced:
            continue
        if auxiliary_name := _get_auxiliary_stem_suffix(index, record.file):
            reasons[record] = _describe_auxiliary_image([auxiliary_name])
        elif directory in sample_directories:
            continue
        elif record.is_auxiliary:
            reasons[record] = _describe_auxiliary_image(directory.split("/"))
        elif (
            record in configured_images
            or record.split
            or paths.is_in_unlabeled_directory(record.file)
        ):
            continue
        elif index.has_image_list or directory in parents_of_image_directories:
            reasons[record] = (
                "no label file or image list names an image of its directory; to import it, "
                f"move it to a directory `{paths.UNLABELED_DIRECTORY}`"
            )
    _resolve_name_collisions(index, reasons)
    for file, record in index.records_by_file.items():
        if record in reasons:
            index.inventory.ignore(file, reasons[record])
        elif file != record.file:
            index.inventory.ignore(file, "an identical copy of an image with the same name")
    return [record for record in index.records if record not in reasons]


def _describe_auxiliary_image(names: list[str]) -> str:
    return MASK_REASON if any(map(paths.is_mask_name, names)) else "a plot or a preview"


def _get_auxiliary_stem_suffix(index: DatasetIndex, file: str) -> str | None:
    """Return `mask` for `a_mask.png` if there is an image `a`, and so on; otherwise None."""
    stem = paths.get_stem(file)
    for separator in re.finditer(r"[-_. ](?=[a-zA-Z])", stem):
        suffix = stem[separator.end() :]
        if index.get_files_named(stem[: separator.start()]) and paths.is_auxiliary_name(suffix):
            return suffix
    return None


def _resolve_name_collisions(index: DatasetIndex, reasons: dict[ImageRecord, str]) -> None:
    """Report different images with one stem in one split, or ignore the unreferenced ones."""
    groups = defaultdict(list)
    for record in index.records:
        if record not in reasons and len(index.get_files_named(record.file)) > 1:
            groups[paths.infer_split(record.file), paths.get_stem(record.file)].append(record)
    for group in groups.values():
        first, *others = sorted(group, key=lambda record: not record.is_referenced)
        for record in others:
            directory_name = posixpath.basename(posixpath.dirname(record.file)).lower()
            may_be_sample = directory_name in paths.IMAGE_DIRECTORIES and not index.has_image_list
            if first.is_referenced and not record.is_referenced and not may_be_sample:
                reasons[record] = "another image with the same name is the labeled or listed one"
            else:
                message = f"has the same name as {first.file}; rename one of them"
                index.inventory.errors.append((record.file, message))

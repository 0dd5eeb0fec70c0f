"""Text files that list the images of a split, one on each line."""

import posixpath
from collections.abc import Iterator

from sarsynth.core.data.dataset import SPLIT_NAMES, Split
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.paths import get_stem, infer_split, parse_split_name
from sarsynth.core.data.formats.unread_files import has_box_coordinates


def read_split_lists(index: DatasetIndex) -> None:
    """Assign splits from the pending list files.

    A file such as `val.txt` at the root or under an `ImageSets` directory is always a list.
    Any other text file with a split in its name, such as `splits/val_ids.txt`, is a list if
    one of its first lines names an image.
    """
    inventory = index.inventory
    for file in inventory.list_pending(".txt"):
        split = parse_split_name(get_stem(file))
        if split is None or index.get_files_named(get_stem(file)):
            continue
        lines = inventory.read_first_lines(file)
        if any(map(has_box_coordinates, lines)):
            continue
        if _has_standard_path(file) or any(map(index.get_files_named, lines)):
            index.has_image_list |= split == "train"
            with collect_errors(inventory.errors, file):
                for location, record in read_image_list(index, file, split):
                    with collect_errors(inventory.errors, location):
                        record.declare_split(split)


def read_image_list(
    index: DatasetIndex, file: str, split: Split
) -> Iterator[tuple[str, ImageRecord]]:
    """Yield the location (file and line) and the image of each entry of a list file.

    An entry is a path or a bare name; `split` distinguishes images with the same name. An entry
    that matches no image is added to the inventory's errors.
    """
    index.inventory.mark_used(file)
    for line_number, line in enumerate(index.inventory.read_text(file).splitlines(), start=1):
        if entry := line.strip().replace("\\", "/"):
            location = f"{file}, line {line_number}"
            record = None
            with collect_errors(index.inventory.errors, location):
                record = _reference_entry(index, entry, file, split)
            if record is not None:
                yield location, record


def _reference_entry(index: DatasetIndex, entry: str, file: str, split: Split) -> ImageRecord:
    record = index.reference_image(entry, file, split)
    # The index falls back to the name, but `train/1.png` is no substitute for `val/1.png`.
    entry_split, image_split = infer_split(entry), infer_split(record.file)
    if entry_split and image_split and entry_split != image_split:
        raise ValueError(f"{entry!r} matches no image; add the image or remove the line")
    return record


def _has_standard_path(file: str) -> bool:
    directory = posixpath.dirname(file).lower()
    is_standard_directory = not directory or "imagesets" in directory.split("/")
    return is_standard_directory and get_stem(file).lower() in SPLIT_NAMES

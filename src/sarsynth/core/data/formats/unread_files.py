"""Accounts for the files that no reader used: those that look like labels fail the import."""

import posixpath
import re
from collections.abc import Mapping

from sarsynth.core.data.formats import paths
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import FileInventory
from sarsynth.core.data.formats.layout import MASK_REASON
from sarsynth.core.data.formats.sidecars import ROOT_FILES
from sarsynth.core.data.import_options import ImportOptions

FORMAT_SUFFIXES = {
    "dota": ".txt",
    "yolo": ".txt",
    "coco": ".json",
    "labelme": ".json",
    "label-studio": ".json",
    "voc": ".xml",
    "cvat": ".xml",
    "hrsc": ".xml",
}

_OTHER_IMAGE_SUFFIXES = (".jp2", ".j2k", ".webp", ".gif", ".pgm", ".ntf", ".nitf", ".img", ".h5")
_VECTOR_SUFFIXES = (".geojson", ".shp", ".gpkg")
_TABLE_SUFFIXES = (".csv", ".tsv")
_MARKUP_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml")
_BINARY_TABLE_SUFFIXES = (".xlsx", ".xls", ".ods", ".mat", ".pkl", ".parquet")
_CONTAINER_SUFFIXES = (".kml", ".kmz", ".gml", ".npy", ".npz", ".zip", ".rar", ".7z", ".tar", ".gz")
_LABEL_WORD = re.compile("labels?|annotations?|annos?|anns?|b?boxes|gt|groundtruth")
_LABEL_KEY = re.compile(
    r'FeatureCollection|["<](\w*b?box(es)?|x_?min|shapes|regions|objects?|annotations)["/> ]',
    re.IGNORECASE,
)
# Scene metadata has a footprint too, so these keys indicate labels only together.
_GEOMETRY_KEY = re.compile(
    r'["<](points|polygon|corners|vertices|coordinates|x1?|cx)["/> ]', re.IGNORECASE
)
_CLASS_KEY = re.compile(r"\b(class|label|category)(_?(name|id))?\b", re.IGNORECASE)
_BOX_COLUMN = re.compile(
    r"\w*(x_?min|min_?x|x_?center|center_?x|_cx|box\w*|wkt\w*|shape_attributes|scene_row)"
    r"|x|x[01]|cx|xc|xtl|left|row|col|geometry|polygon|points|segmentation|encodedpixels"
)
_FIELD_SEPARATOR = re.compile(r"""[\s,;()\[\]"']+""")
# Without leading zeros, which image ids have and coordinates do not.
_COORDINATE = re.compile(r"[-+]?(0|[1-9][0-9]*|[0-9]*\.[0-9]+|[0-9]+\.)([eE][-+]?[0-9]+)?")
_MIN_COORDINATE_COUNT = 4
_MAX_ROWS_PER_READ_BOX = 1.02  # a published table may have a few boxes that the label files lack


def has_box_coordinates(line: str) -> bool:
    """Whether `line` has enough numeric fields to describe a box."""
    fields = _FIELD_SEPARATOR.split(line)
    return sum(bool(_COORDINATE.fullmatch(field)) for field in fields) >= _MIN_COORDINATE_COUNT


def describe_missing_image(inventory: FileInventory, label_file: str) -> str:
    """Return the error message for a file that labels one image, which does not exist."""
    base_path = posixpath.splitext(label_file)[0]
    directories = base_path.split("/")[:-1]
    image_parts = [
        "images" if part.lower() in paths.LABEL_DIRECTORIES else part for part in directories
    ]
    for path in (base_path, posixpath.join(*image_parts, paths.get_stem(label_file))):
        for suffix in _OTHER_IMAGE_SUFFIXES:
            if (inventory.root / (path + suffix)).exists(follow_symlinks=False):
                return f"labels {path}{suffix}, which is not PNG, JPEG, BMP or TIFF; convert it"
    return (
        "has no image of the same name; add the image as PNG, JPEG, BMP or TIFF, or rename or "
        "remove this file"
    )


def report_unread_labels(
    inventory: FileInventory, file: str, message: str, options: ImportOptions
) -> None:
    """Add the error `message` for `file`, unless `options.labels` selects another type of file."""
    if options.labels == "auto" or FORMAT_SUFFIXES.get(options.labels) == paths.get_suffix(file):
        inventory.mark_used(file)
        inventory.errors.append((file, message))
    else:
        inventory.ignore(file, f"may hold labels, and the option `labels` is {options.labels}")


def account_for_unread_files(
    index: DatasetIndex, box_counts: Mapping[ImageRecord, int | None], options: ImportOptions
) -> None:
    """Ignore each pending file with a reason, or report it if it looks like labels.

    `box_counts` has the number of boxes that label files give each sample, or None if they have
    no entry for it.
    """
    inventory = index.inventory
    has_labels = any(count is not None for count in box_counts.values())
    message = (
        f"looks like labels, but is in none of the formats {', '.join(FORMAT_SUFFIXES)}; convert "
        "or remove it, or set `labels` (--labels) to the format to read, or to none"
    )
    for file in inventory.list_pending():
        suffix = paths.get_suffix(file)
        if posixpath.basename(file).lower() in ROOT_FILES:
            inventory.ignore(file, "is not at the root of the dataset, or is another tool's file")
        elif not _is_probable_label_file(index, file, has_labels):
            is_image = suffix in _OTHER_IMAGE_SUFFIXES
            reason = "not PNG, JPEG, BMP or TIFF" if is_image else "neither an image nor labels"
            inventory.ignore(file, reason)
        elif suffix in _TABLE_SUFFIXES and _is_redundant_table(index, file, box_counts):
            inventory.ignore(file, "a table of boxes for images that have labels in other files")
        elif suffix == ".txt" and not index.get_files_named(paths.get_stem(file)):
            report_unread_labels(inventory, file, describe_missing_image(inventory, file), options)
        else:
            report_unread_labels(inventory, file, message, options)
    if not has_labels and options.labels == "auto":
        masks = (file for file, reason in inventory.ignored_files.items() if reason == MASK_REASON)
        if mask := next(masks, None):
            inventory.errors.append((mask, message))


def _is_probable_label_file(index: DatasetIndex, file: str, has_labels: bool) -> bool:
    suffix, stem = paths.get_suffix(file), paths.get_stem(file)
    has_image = bool(index.get_files_named(stem))
    is_in_label_directory = paths.is_in_label_directory(file)
    has_label_name = is_in_label_directory or any(
        map(_LABEL_WORD.fullmatch, paths.split_words(stem))
    )
    if suffix in _VECTOR_SUFFIXES:
        return True
    if suffix in _BINARY_TABLE_SUFFIXES:
        return has_label_name or has_image
    if suffix in _CONTAINER_SUFFIXES:
        return has_label_name
    if suffix not in (".txt", *_TABLE_SUFFIXES, *_MARKUP_SUFFIXES):
        return has_image and is_in_label_directory and suffix not in (".cache", ".bak")
    lines = index.inventory.read_first_lines(file)
    if not lines or stem.lower().startswith(("readme", "license")):
        return False
    if suffix in _MARKUP_SUFFIXES:
        text = "\n".join(lines)
        is_stac_item = '"stac_version"' in text  # scene metadata, whose footprint is a `bbox`
        has_shapes = _GEOMETRY_KEY.search(text) and _CLASS_KEY.search(text)
        has_label_key = bool(has_shapes or _LABEL_KEY.search(text)) and not is_stac_item
        return has_label_key or (has_label_name and (has_image or not has_labels))
    if "\x00" in lines[0]:  # UTF-16, whose content cannot be examined
        return has_label_name or has_image
    if suffix in _TABLE_SUFFIXES:
        columns = _FIELD_SEPARATOR.split(lines[0].lower())
        if any(map(_BOX_COLUMN.fullmatch, columns)) or (has_label_name and not has_labels):
            return True
        has_header = not any(map(_COORDINATE.fullmatch, columns))
        if has_header and has_labels and not (has_label_name or _CLASS_KEY.search(lines[0])):
            return False  # numbers without a box or a class column, such as sensor metadata
    elif has_image and not has_labels:
        return True
    box_line_count = sum(
        has_box_coordinates(line) and not all(map(index.get_files_named, line.split()))
        for line in lines
    )
    return 2 * box_line_count >= len(lines)


def _is_redundant_table(
    index: DatasetIndex, file: str, box_counts: Mapping[ImageRecord, int | None]
) -> bool:
    """Whether label files give the images of a table at least as many boxes as it has rows."""
    row_count = 0
    image_files = set(index.get_files_named(paths.get_stem(file)))
    with (index.inventory.root / file).open(encoding="utf-8-sig", errors="replace") as lines:
        for line in filter(has_box_coordinates, lines):
            row_count += 1
            for field in re.split(r'[,;\t"]', line):
                if not _COORDINATE.fullmatch(field.strip()):
                    image_files.update(index.get_files_named(field))
    records = {index.records_by_file[image_file] for image_file in image_files} or box_counts
    counts = [box_counts[record] for record in records if record in box_counts]
    box_count = sum(count or 0 for count in counts)
    return None not in counts and 0 < row_count <= _MAX_ROWS_PER_READ_BOX * box_count

"""Label files with the suffix .txt. Those of one directory are all DOTA or all YOLO."""

import posixpath
from collections import Counter, defaultdict
from dataclasses import dataclass

from sarsynth.core.data.formats import dota, paths, yolo
from sarsynth.core.data.formats.dataset_index import DatasetIndex
from sarsynth.core.data.formats.inventory import FileInventory, collect_errors
from sarsynth.core.data.formats.labels import ImageLabels, LabelFile
from sarsynth.core.data.formats.unread_files import has_box_coordinates
from sarsynth.core.data.formats.yolo_config import YoloClasses
from sarsynth.core.data.import_options import ImportOptions, InputFormat

_MAX_SAMPLED_LINES = 200  # per directory


@dataclass(frozen=True)
class LabelDirectory:
    """The label files in one directory. `has_polygons` is true for YOLO segmentation labels."""

    files: list[str]
    format: InputFormat
    has_polygons: bool


def find_label_directories(index: DatasetIndex, options: ImportOptions) -> list[LabelDirectory]:
    """Group the text files that have an image's stem by directory, and detect each one's format.

    The format is that of most of the first lines, so that a line of the other format is an error.
    A directory whose files hold text but no coordinates, such as scene metadata, is left out.
    """
    inventory = index.inventory
    files_by_directory = defaultdict(list)
    for file in inventory.list_pending(".txt"):
        if index.get_files_named(paths.get_stem(file)):
            files_by_directory[posixpath.dirname(file)].append(file)
    sampled_directories = []
    for files in files_by_directory.values():
        lines = _sample_lines(inventory, files)
        # A NUL character indicates UTF-16, which must be reported and not taken for metadata.
        has_labels = any(has_box_coordinates(line) or "\x00" in line for line in lines)
        # The files in DOTA's `meta` directory have only header lines, like labels without a box.
        is_metadata = paths.get_stem(posixpath.dirname(files[0])).lower() in ("meta", "metadata")
        if has_labels or (not lines and not is_metadata) or paths.is_in_label_directory(files[0]):
            rows = [line.split() for line in lines]
            has_polygons = any(len(row) > yolo.MIN_UNAMBIGUOUS_POLYGON_VALUES for row in rows)
            sampled_directories.append((files, _detect_format(rows), has_polygons))
    formats = Counter(label_format for _, label_format, _ in sampled_directories if label_format)
    default_format: InputFormat = "yolo" if inventory.list_pending(".yaml", ".yml") else "dota"
    if options.labels in ("dota", "yolo"):
        default_format = options.labels
    elif formats:
        ((default_format, _),) = formats.most_common(1)
    return [
        LabelDirectory(files, label_format or default_format, has_polygons)
        for files, label_format, has_polygons in sampled_directories
    ]


def _sample_lines(inventory: FileInventory, files: list[str]) -> list[str]:
    lines: list[str] = []
    for file in files:
        lines += (
            line for line in inventory.read_first_lines(file) if not dota.is_dota_header(line)
        )
        if len(lines) >= _MAX_SAMPLED_LINES:
            break
    return lines


def _detect_format(rows: list[list[str]]) -> InputFormat | None:
    if not rows:
        return None
    return "yolo" if 2 * sum(map(yolo.is_yolo_line, rows)) > len(rows) else "dota"


def read_txt_labels(
    inventory: FileInventory, directories: list[LabelDirectory], classes: YoloClasses
) -> list[LabelFile]:
    """Parse every file of `directories`. Errors are stored in the results."""
    declared_table = classes.build_class_table() if classes.names else None
    declared_names = set(classes.names.values())
    label_files = []
    for directory in directories:
        is_yolo = directory.format == "yolo"
        for file in directory.files:
            inventory.mark_used(file)
            labels = ImageLabels(location=file, split=paths.infer_split(file))
            for location, fields in _read_rows(inventory, file, labels):
                with collect_errors(labels.errors, f"{file}, {location}"):
                    labels.shapes.append(
                        yolo.parse_yolo_line(fields, location, classes, directory.has_polygons)
                        if is_yolo
                        else dota.parse_dota_line(fields, location, declared_names)
                    )
            class_table = declared_table if is_yolo else None
            label_files.append(LabelFile(file, directory.format, [labels], class_table))
    return label_files


def _read_rows(
    inventory: FileInventory, file: str, labels: ImageLabels
) -> list[tuple[str, list[str]]]:
    """Return the location and the fields of each line with a box."""
    with collect_errors(labels.errors, file):
        return [
            (f"line {line_number}", line.split())
            for line_number, line in enumerate(inventory.read_text(file).splitlines(), start=1)
            if line.strip() and not dota.is_dota_header(line)
        ]
    return []

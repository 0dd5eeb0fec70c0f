"""Imports a dataset from a directory.

The label files, image lists and tables are parsed first, since they determine which images are
samples. Only those images are decoded. In the end every file is either used, or ignored for a
reason that the dataset's import log records.
"""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from sarsynth.core.data.angle_conventions import apply_angle_convention
from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.formats import txt_labels, yolo_config
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import FileInventory
from sarsynth.core.data.formats.label_selection import LabelMatch, LabelSelector
from sarsynth.core.data.formats.labels import LabelFile
from sarsynth.core.data.formats.layout import ignore_training_outputs, select_samples
from sarsynth.core.data.formats.manifest import Manifest, read_manifest
from sarsynth.core.data.formats.paths import is_in_unlabeled_directory
from sarsynth.core.data.formats.readers import read_structured_labels
from sarsynth.core.data.formats.sample_builder import SampleBuilder
from sarsynth.core.data.formats.sidecars import read_sidecars
from sarsynth.core.data.formats.split_lists import read_split_lists
from sarsynth.core.data.formats.unread_files import account_for_unread_files
from sarsynth.core.data.images import ImageDecoding, ImageInfo, inspect_image, map_in_parallel
from sarsynth.core.data.import_log import IgnoredFile, ImportLog
from sarsynth.core.data.import_options import ImportOptions
from sarsynth.core.data.white_levels import assign_white_levels
from sarsynth.core.errors import ErrorCollector, InputError

# Commands write these beside a dataset. They are no part of it.
CONTACT_SHEET_FILE = "contact_sheet.png"
DROPPED_SHEET_FILE = "contact_sheet_dropped.png"
REPORT_FILE = "report.json"
# Increase it when the same files give a different dataset, so that uploads are imported again.
IMPORTER_VERSION = 2


def load_dataset(root: Path, options: ImportOptions | None = None) -> Dataset:
    """Import the images and labels under `root`, in any supported format and layout.

    Raises:
        InputError: One error that lists every problem, each with its file and line.
    """
    options = options or ImportOptions()
    inventory = FileInventory(root, (CONTACT_SHEET_FILE, DROPPED_SHEET_FILE, REPORT_FILE))
    ignore_training_outputs(inventory)
    manifest = read_manifest(inventory)
    index = _build_index(inventory, manifest)

    label_directories = txt_labels.find_label_directories(index, options)
    has_yolo_files = any(directory.format == "yolo" for directory in label_directories)
    reads_yolo = has_yolo_files and options.labels in ("auto", "yolo")
    configs = yolo_config.read_configs(inventory, reads_yolo)
    classes = yolo_config.YoloClasses(inventory, configs, reads_yolo)
    label_files = txt_labels.read_txt_labels(inventory, label_directories, classes)
    label_files += read_structured_labels(inventory, options)
    _check_format_exists(inventory, label_files, options)
    selector = LabelSelector(index, label_files, options)
    configured_images = yolo_config.assign_splits(index, configs)
    read_sidecars(index)
    read_split_lists(index)
    records = select_samples(index, configured_images)

    decoding = ImageDecoding(radiometry=options.radiometry, band=options.band)
    image_infos = _inspect_images(inventory, records, decoding)
    sizes = {record: (info.width, info.height) for record, info in image_infos.items()}
    matches = selector.select_labels(sizes)
    box_counts = dict.fromkeys(records) | {
        record: len(match.labels.shapes) for record, match in matches.items()
    }
    account_for_unread_files(index, box_counts, options)
    backgrounds = (
        _find_backgrounds(configured_images or records, matches) - selector.excluded_images
    )
    builder = SampleBuilder(inventory, manifest, options.skip_invalid_boxes)
    samples = [
        builder.build_sample(record, size, matches.get(record), record in backgrounds)
        for record, size in sizes.items()
    ]
    _raise_errors(inventory)

    samples, warnings = assign_white_levels(samples, list(image_infos.values()), decoding)
    samples = apply_angle_convention(samples, options.angle_convention)
    uses_yolo = any(match.label_file.format == "yolo" for match in matches.values())
    # Beside labels of another format, the names of unused YOLO labels would duplicate classes.
    declares_classes = uses_yolo or (bool(configs) and not has_yolo_files)
    config_table = classes.build_class_table() if declares_classes else ClassTable()
    import_log = ImportLog(
        used_file_count=inventory.file_count - len(inventory.ignored_files),
        ignored_files=[
            IgnoredFile(path=file, reason=reason)
            for file, reason in sorted(inventory.ignored_files.items())
        ],
        skipped_boxes=builder.skipped_boxes,
        warnings=warnings,
    )
    class_table = _merge_class_tables(config_table, label_files, inventory, manifest)
    return Dataset(samples, class_table, import_log=import_log)


def _build_index(inventory: FileInventory, manifest: Manifest | None) -> DatasetIndex:
    exported_files = {entry.file for entry in manifest.samples if entry.file} if manifest else set()
    index = DatasetIndex(inventory, distinct_files=exported_files)
    if not index.records:
        raise InputError("found no PNG, JPEG, BMP or TIFF image in the dataset", field="file")
    for file in exported_files:
        if file in index.records_by_file:
            index.records_by_file[file].is_referenced = True
        elif not index.get_files_named(file):
            index.deleted_images.add(file)
    return index


def _check_format_exists(
    inventory: FileInventory, label_files: Sequence[LabelFile], options: ImportOptions
) -> None:
    formats = {label_file.format for label_file in label_files}
    if options.labels not in ("auto", "none", *formats):
        _raise_errors(inventory)  # a file of that format may have failed to parse
        raise InputError(
            f"`labels` (--labels) is {options.labels}, but the dataset has no labels in that "
            f"format; it has {', '.join(sorted(formats)) or 'none'}",
            field="labels",
        )


def _inspect_images(
    inventory: FileInventory, records: Sequence[ImageRecord], decoding: ImageDecoding
) -> dict[ImageRecord, ImageInfo]:
    """Decode every image. One that fails is added to the errors and left out of the result."""

    def get_path(record: ImageRecord) -> Path:
        return inventory.root / record.file

    def inspect_record(record: ImageRecord) -> ImageInfo | str:
        try:
            return inspect_image(get_path(record), decoding)
        except ValueError as error:
            return str(error)

    image_infos = {}
    results = map_in_parallel(inspect_record, records, get_path)
    for record, result in zip(records, results, strict=True):
        if isinstance(result, str):
            inventory.errors.append((record.file, result))
        else:
            image_infos[record] = result
    return image_infos


def _find_backgrounds(
    records: Collection[ImageRecord], matches: dict[ImageRecord, LabelMatch]
) -> set[ImageRecord]:
    """Return the images that have no targets by YOLO's rule: those without a label file."""
    # A split without a single label file is more likely unlabeled than empty.
    labeled_splits = {
        record.split for record, match in matches.items() if match.label_file.format == "yolo"
    }
    return {
        record
        for record in records
        if record not in matches
        and record.split in labeled_splits
        and not is_in_unlabeled_directory(record.file)
    }


def _merge_class_tables(
    config_table: ClassTable,
    label_files: Iterable[LabelFile],
    inventory: FileInventory,
    manifest: Manifest | None,
) -> ClassTable:
    """Merge in order of priority: YOLO's names, the training labels, other labels, the manifest."""
    declaring_files = [
        label_file
        for label_file in label_files
        if label_file.format != "yolo" and label_file.file not in inventory.ignored_files
    ]
    declaring_files.sort(key=lambda file: all(labels.split != "train" for labels in file.images))
    tables = (label_file.class_table for label_file in declaring_files if label_file.class_table)
    table = ClassTable.merge([config_table, *tables])
    return manifest.complete_class_table(table) if manifest else table


def _raise_errors(inventory: FileInventory) -> None:
    collector = ErrorCollector()
    for location, message in inventory.errors:
        collector.add(location, message)
    collector.raise_if_any()

"""The class names and splits that a dataset declares in `data.yaml` or in a Darknet name file."""

import posixpath
from bisect import bisect_left
from pathlib import PurePosixPath
from typing import Annotated

import yaml
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Split
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import FileInventory, collect_errors
from sarsynth.core.data.formats.labels import is_valid_class_name, normalize_class_name
from sarsynth.core.data.formats.paths import get_suffix, is_in_unlabeled_directory, parse_split_name
from sarsynth.core.data.formats.split_lists import read_image_list
from sarsynth.core.data.formats.unread_files import has_box_coordinates

MAX_CLASS_ID = 9_999  # every lower id gets a name, so this bounds the size of a class table
_STANDARD_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_OTHER_NAME_FILES = ("_classes.txt", "labels.txt", "class_names.txt", "names.txt")
_NAME_FILE_SUFFIXES = (".names", ".labels")
_MAX_PATH_DEPTH = 32  # trailing components of a path that are compared with the dataset
_HELD_OUT_SPLITS: tuple[Split, ...] = ("val", "test")


class DataConfig(BaseModel):
    """The keys of an Ultralytics `data.yaml`. A split is a directory, a list file or several."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    names: list[str] | dict[Annotated[int, Field(ge=0)], str] = []
    nc: int = Field(0, ge=0, le=MAX_CLASS_ID + 1)
    kpt_shape: list[int] | None = None
    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = Field(
        None, validation_alias=AliasChoices("val", "valid", "validation")
    )
    test: str | list[str] | None = None

    def get_entries(self, split: Split) -> list[str]:
        """Return the paths under the key `split`."""
        value = {"train": self.train, "val": self.val, "test": self.test}[split] or []
        return [value] if isinstance(value, str) else value


def read_configs(inventory: FileInventory, has_yolo_labels: bool) -> dict[str, DataConfig]:
    """Return each YAML file that describes the dataset. Those of other tools stay pending.

    Without `has_yolo_labels`, only a well-formed file with the key `names` counts.
    """
    configs = {}
    for file in inventory.list_pending(".yaml", ".yml"):
        with collect_errors(inventory.errors if has_yolo_labels else [], file):
            try:
                content = yaml.safe_load(inventory.read_text(file))
            except yaml.YAMLError as error:
                raise ValueError(f"is not YAML: {' '.join(str(error).split())}") from None
            if not isinstance(content, dict):
                continue
            has_splits = any(isinstance(content.get(key), str | list) for key in ("train", "val"))
            if "names" in content or (has_yolo_labels and has_splits):
                configs[file] = DataConfig.model_validate(content)
                inventory.mark_used(file)
                if configs[file].kpt_shape:
                    raise ValueError("`kpt_shape` declares keypoint columns; export only the boxes")
    return configs


class YoloClasses:
    """The class names of a dataset's text labels. As in Ultralytics, `data.yaml` has priority.

    Attributes:
        names: The declared name of each class id. If it is empty, an id's digits are its name.
    """

    def __init__(
        self, inventory: FileInventory, configs: dict[str, DataConfig], has_yolo_labels: bool
    ) -> None:
        self.names = _read_class_names(inventory, configs, has_yolo_labels)
        self._first_ids = {
            name: class_id for class_id, name in sorted(self.names.items(), reverse=True)
        }
        self._class_count = max(self.names, default=-1) + 1
        if not self.names:
            self._class_count = max((config.nc for config in configs.values()), default=0)

    def get_name(self, class_id: int) -> str:
        """Return the name of `class_id`. Raises ValueError if it has none, or no unique one."""
        if not self.names:
            _check_class_id(class_id)
            self._class_count = max(self._class_count, class_id + 1)
            return str(class_id)
        if (name := self.names.get(class_id)) is None:
            raise ValueError(f"class {class_id} is not among the dataset's {len(self.names)} names")
        if (first_id := self._first_ids[name]) != class_id:
            raise ValueError(
                f"classes {first_id} and {class_id} are both named {name!r}; rename one of them"
            )
        return name

    def build_class_table(self) -> ClassTable:
        """Return a table with every id so far at its index.

        An id whose name is missing, invalid or a repetition is named by its digits.
        """
        names = []
        for class_id in range(self._class_count):
            name = self.names.get(class_id, "")
            if not is_valid_class_name(name) or self._first_ids[name] != class_id:
                name = str(class_id)
                while name in self._first_ids:
                    name = f"_{name}"
            names.append(name)
        return ClassTable.from_names(names)


def _read_class_names(
    inventory: FileInventory, configs: dict[str, DataConfig], has_yolo_labels: bool
) -> dict[int, str]:
    # A stray name file does not affect labels that name their classes themselves.
    errors = inventory.errors if has_yolo_labels else []
    declarations = {file: config.names for file, config in configs.items() if config.names}
    has_config_names = bool(declarations)
    for file in _find_name_files(inventory):
        if has_config_names:
            inventory.ignore(file, "the class names of the YAML file have priority")
            continue
        inventory.mark_used(file)
        with collect_errors(errors, file):
            declarations[file] = inventory.read_text(file).strip().splitlines()
    names: dict[int, str] = {}
    source_file = None
    for file, declared in declarations.items():
        items = declared.items() if isinstance(declared, dict) else enumerate(declared)
        file_names = {class_id: normalize_class_name(name) for class_id, name in items}
        with collect_errors(errors, file):
            _check_class_id(max(file_names, default=0))
            if names and file_names and file_names != names:
                raise ValueError(f"names other classes than {source_file}; remove one")
            if file_names:
                names, source_file = file_names, file
    return names


def _find_name_files(inventory: FileInventory) -> list[str]:
    """Return the files with a standard name, or else the others that may list class names."""
    standard_files = []
    other_files = []
    for file in inventory.list_pending(".txt", *_NAME_FILE_SUFFIXES):
        name = posixpath.basename(file).lower()
        if name in _STANDARD_NAME_FILES:
            standard_files.append(file)
        elif name in _OTHER_NAME_FILES or get_suffix(name) in _NAME_FILE_SUFFIXES:
            other_files.append(file)
    return standard_files or [
        file
        for file in other_files
        if not any(map(has_box_coordinates, inventory.read_first_lines(file)))
    ]


def _check_class_id(class_id: int) -> None:
    if class_id > MAX_CLASS_ID:
        raise ValueError(f"class {class_id} exceeds the limit of {MAX_CLASS_ID}; renumber it")


def assign_splits(index: DatasetIndex, configs: dict[str, DataConfig]) -> set[ImageRecord]:
    """Assign the splits that `configs` declare, and return all images that they reach.

    An entry that matches no image is an error. An image that any file or directory name holds out
    stays held out, with one exception: Ultralytics requires `val`, so a held-out key that covers
    all of `train` does not hold it out.
    """
    # `data.yaml` describes labeled images, and an export may have none.
    if not configs or all(is_in_unlabeled_directory(record.file) for record in index.records):
        return set()
    resolver = _EntryResolver(index)
    reached_images: set[ImageRecord] = set()
    for file, config in configs.items():
        training_images = resolver.find_images(file, config, "train").keys()
        index.has_image_list |= bool(training_images)
        reached_images |= training_images
        repeated_images = set()
        for key in _HELD_OUT_SPLITS:
            splits = resolver.find_images(file, config, key)
            reached_images |= splits.keys()
            repeats_training = training_images <= splits.keys()
            for record, split in splits.items():
                if repeats_training and record in training_images:
                    repeated_images.add(record)
                elif not record.is_held_out:
                    record.split = split
        for record in training_images - repeated_images:
            record.split = record.split or "train"
    return reached_images


class _EntryResolver:
    """Finds the images that the entries of a `data.yaml` reach."""

    def __init__(self, index: DatasetIndex) -> None:
        self._index = index
        self._image_files = sorted(index.records_by_file)
        self._list_files = set(index.inventory.list_pending(".txt"))

    def find_images(self, file: str, config: DataConfig, key: Split) -> dict[ImageRecord, Split]:
        """Return the split of each image under `key`: `key`, but `val: test.txt` gives `test`."""
        splits: dict[ImageRecord, Split] = {}
        for entry in dict.fromkeys(config.get_entries(key)):
            with collect_errors(self._index.inventory.errors, file):
                records = self._resolve_entry(
                    posixpath.dirname(file), config.path or "", entry, key
                )
                if not records:
                    raise ValueError(
                        f"`{key}: {entry}` matches no image; give a directory or a .txt list of "
                        f"images relative to {posixpath.basename(file)}, or remove the entry"
                    )
                is_test_list = posixpath.basename(entry) == "test.txt"
                splits |= dict.fromkeys(records, "test" if is_test_list else key)
        return splits

    def _resolve_entry(
        self, config_directory: str, base_path: str, entry: str, split: Split
    ) -> list[ImageRecord]:
        base_path, entry = base_path.replace("\\", "/"), entry.replace("\\", "/")
        for candidate in _list_candidate_paths(base_path, entry):
            for directory in (config_directory, ""):
                path = posixpath.normpath(directory / candidate)
                if path in self._list_files:
                    return [record for _, record in read_image_list(self._index, path, split)]
                if files := self._list_directory(path):
                    return [self._index.records_by_file[file] for file in files]
        return []

    def _list_directory(self, directory: str) -> list[str]:
        """Ultralytics searches a directory recursively."""
        if directory == ".":
            return self._image_files
        # "0" is the character after "/", so this range holds the paths with the prefix.
        start, stop = (bisect_left(self._image_files, directory + end) for end in "/0")
        return self._image_files[start:stop]


def _list_candidate_paths(base_path: str, entry: str) -> list[PurePosixPath]:
    """Return the paths that `entry` under `path: base_path` may mean, the most specific first.

    Leading directories may be those of another machine, so they are dropped one by one.
    """
    path = PurePosixPath(base_path, entry)
    parts = path.parts[-_MAX_PATH_DEPTH:]
    suffixes = [PurePosixPath(*parts[start:]) for start in range(1, len(parts))]
    if len(parts) > 1 and parse_split_name(parts[-2]) and not parse_split_name(parts[-1]):
        suffixes.pop()  # `images` is no substitute for a missing `val/images`.
    return [path, *suffixes, PurePosixPath(entry)]

"""The image files of a dataset, indexed by the paths and names that its other files use."""

import hashlib
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from unicodedata import normalize

from sarsynth.core.data.dataset import Polygon, Split, Window
from sarsynth.core.data.formats import paths
from sarsynth.core.data.formats.inventory import FileInventory
from sarsynth.core.data.images import IMAGE_SUFFIXES
from sarsynth.core.errors import InputError

# Each reference to a name is compared with every image of that name, so this bounds the time.
MAX_IMAGES_WITH_ONE_NAME = 256


@dataclass(slots=True, eq=False)
class ImageRecord:
    """One image, and what the dataset's other files state about it.

    Attributes:
        file: Its path; of several identical copies, the first.
        is_auxiliary: Its directory is named like one of masks, plots or previews.
        is_referenced: A label file, an image list or a table names it.
        is_split_declared: `split` comes from such a file, and not only from a directory name.
        windows: Each tagged window, with the location of its table row.
    """

    file: str
    split: Split | None
    is_auxiliary: bool
    is_referenced: bool = False
    is_split_declared: bool = False
    tags: tuple[str, ...] = ()
    windows: list[tuple[str, Window]] = field(default_factory=list)
    unresolved: tuple[Polygon, ...] = ()

    @property
    def is_held_out(self) -> bool:
        """Whether the image is in the val or the test split."""
        return self.split in ("val", "test")

    def declare_split(self, split: Split) -> None:
        """Set the split. Raises ValueError if the image is in another one.

        A `train` directory does not conflict, since val is often a listed subset of it.
        """
        if self.split not in (None, split) and (self.is_split_declared or self.is_held_out):
            raise ValueError(
                f"{self.file!r} is in both {self.split} and {split}; remove it from one"
            )
        self.split = split
        self.is_split_declared = True

    def suggest_split(self, split: Split | None) -> None:
        """Set the split, unless the image is held out or has a declared split."""
        if split is not None and not (self.is_split_declared or self.is_held_out):
            self.split = split


class DatasetIndex:
    """Takes the image files of `inventory`, and merges identical copies with the same stem.

    Args:
        distinct_files: Files that are separate samples even if they are identical.

    Attributes:
        records: One for each distinct image, sorted by path.
        records_by_file: The record of each image file. Identical copies share one.
        deleted_images: Files that the manifest of an export lists and the user has removed.
        has_image_list: A file enumerates the images of the dataset.

    Raises:
        InputError: More than `MAX_IMAGES_WITH_ONE_NAME` images have the same stem.
    """

    def __init__(self, inventory: FileInventory, distinct_files: Collection[str] = ()) -> None:
        self.inventory = inventory
        self.deleted_images: set[str] = set()
        self.has_image_list = False
        files = inventory.list_pending(*IMAGE_SUFFIXES)
        self._auxiliary_directories = _find_auxiliary_directories(files)
        self._files_by_stem: dict[str, list[str]] = {}
        self.records_by_file: dict[str, ImageRecord] = {}
        for file in files:
            inventory.mark_used(file)
            self._files_by_stem.setdefault(normalize("NFC", paths.get_stem(file)), []).append(file)
            self.records_by_file[file] = ImageRecord(
                file=file, split=paths.infer_split(file), is_auxiliary=self._is_auxiliary(file)
            )
        for stem, same_stem_files in self._files_by_stem.items():
            if len(same_stem_files) > MAX_IMAGES_WITH_ONE_NAME:
                raise InputError(
                    f"{len(same_stem_files):,} images have the same name {stem!r}, such as "
                    f"{same_stem_files[0]}; give each image a name of its own",
                    field="file",
                )
            if len(same_stem_files) > 1:
                self._merge_copies([file for file in same_stem_files if file not in distinct_files])
        self.records = [
            record for file, record in self.records_by_file.items() if record.file == file
        ]

    def get_files_named(self, reference: str) -> Sequence[str]:
        """Return the images with the stem of `reference`: a path or a name, suffix optional."""
        name = normalize("NFC", posixpath.basename(_normalize_reference(reference)))
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() in IMAGE_SUFFIXES and stem in self._files_by_stem:
            return self._files_by_stem[stem]
        return self._files_by_stem.get(name, ())

    def find_file(self, reference: str, source_file: str, split: Split | None = None) -> str:
        """Return the image file that `reference`, a path or a name in `source_file`, denotes.

        Among images with the same stem, one in `split` and near `source_file` is preferred.

        Raises:
            ValueError: No image matches, or several different ones match equally well.
        """
        path = _normalize_reference(reference)
        candidates = self.get_files_named(path)
        if not candidates:
            raise ValueError(f"no image is named {reference!r}; add it or remove the entry")
        if len(candidates) == 1:
            return candidates[0]
        source_directory = posixpath.dirname(source_file)
        for exact_path in (posixpath.join(source_directory, path), path):
            file = posixpath.normpath(exact_path)
            if file in candidates and ("/" in path or not self._is_auxiliary(file)):
                return file
        split = paths.infer_split(path) or split
        scores = [self._score_match(file, path, source_directory, split) for file in candidates]
        best_score = max(scores)
        matches = [
            file for file, score in zip(candidates, scores, strict=True) if score == best_score
        ]
        if len({self.records_by_file[file] for file in matches}) > 1:
            raise ValueError(
                f"{posixpath.basename(path)!r} could be any of {', '.join(matches)}, which have "
                "the same name; rename all but one, or give the path"
            )
        return matches[0]

    def reference_image(
        self, reference: str, source_file: str, split: Split | None = None
    ) -> ImageRecord:
        """Return the record for `find_file`'s result, marked as referenced."""
        record = self.records_by_file[self.find_file(reference, source_file, split)]
        record.is_referenced = True
        return record

    def _is_auxiliary(self, file: str) -> bool:
        return posixpath.dirname(file) in self._auxiliary_directories

    def _score_match(
        self, file: str, reference: str, source_directory: str, split: Split | None
    ) -> tuple[int, ...]:
        """Return the criteria for choosing among images with one stem, the strongest first."""
        parts = file.split("/")
        directories, source_directories = parts[:-1], source_directory.split("/")
        return (
            not self._is_auxiliary(file),
            paths.infer_split(file) == split,
            _count_common_prefix(parts[::-1], reference.split("/")[::-1]),
            _count_common_prefix(directories or [""], source_directories),
            _count_common_prefix(directories[::-1], source_directories[::-1]),
            not paths.IMAGE_DIRECTORIES.isdisjoint(map(str.lower, directories)),
        )

    def _merge_copies(self, files: Sequence[str]) -> None:
        """Give identical `files` one record. Copies in two splits stay separate samples."""
        sizes = {file: (self.inventory.root / file).stat().st_size for file in files}
        size_counts = Counter(sizes.values())
        files_by_digest = defaultdict(list)
        for file in files:
            if size_counts[sizes[file]] > 1:
                with (self.inventory.root / file).open("rb") as stream:
                    files_by_digest[hashlib.file_digest(stream, "sha256").digest()].append(file)
        for copies in files_by_digest.values():
            default_split = next(filter(None, map(paths.infer_split, copies)), None)
            records_by_split: dict[Split | None, ImageRecord] = {}
            for file in sorted(copies, key=self._is_auxiliary):
                split = paths.infer_split(file) or default_split
                record = records_by_split.setdefault(split, self.records_by_file[file])
                record.split = split
                self.records_by_file[file] = record


def _normalize_reference(reference: str) -> str:
    return reference.strip().replace("\\", "/")


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _find_auxiliary_directories(image_files: Sequence[str]) -> set[str]:
    """Return the directories named like those of masks or plots, unless all are named so."""
    directories = {posixpath.dirname(file) for file in image_files}
    # The name of a directory that holds all images says nothing about any one of them.
    prefix_length = len(posixpath.commonpath(directories)) if directories else 0
    auxiliary_directories = {
        directory
        for directory in directories
        if any(map(paths.is_auxiliary_name, directory[prefix_length:].split("/")))
    }
    return set() if auxiliary_directories == directories else auxiliary_directories

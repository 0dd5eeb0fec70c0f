"""The files of a dataset, and whether the import used or ignored each of them."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from sarsynth.core.data.dataset import SPLIT_NAMES
from sarsynth.core.data.formats.paths import IMAGE_DIRECTORIES, LABEL_DIRECTORIES

# Pairs of a location (a file, and a line or an object in it) and a message.
type ErrorList = list[tuple[str, str]]

_SAMPLE_CHARACTERS = 16_384
_LAYOUT_DIRECTORIES = LABEL_DIRECTORIES | IMAGE_DIRECTORIES | {"imagesets", *SPLIT_NAMES}


@contextmanager
def collect_errors(errors: ErrorList, location: str) -> Iterator[None]:
    """Append a parsing error of the block to `errors`, and continue after the block."""
    try:
        yield
    except UnicodeDecodeError:
        errors.append((location, "is not UTF-8 text; save it as UTF-8"))
    except RecursionError:
        errors.append((location, "is nested too deeply to parse; fix or remove it"))
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        errors.append((location, f"{field}: {first_error['msg']}".removeprefix(": ")))
    except ValueError as error:
        errors.append((location, str(error)))


class FileInventory:
    """Every file under `directory`. Each is pending until a step of the import uses or ignores it.

    Args:
        generated_names: The names of files that sarsynth writes beside a dataset.

    Attributes:
        root: `directory`, or the single directory in it that a zip usually wraps a dataset in.
            Files are identified by their path relative to it.
        ignored_files: The reason for each file that was ignored.
        errors: What is wrong with the dataset so far.
    """

    def __init__(self, directory: Path, generated_names: Collection[str] = ()) -> None:
        self.errors: ErrorList = []
        files = []
        ignored_files = {}
        for file, is_regular_file in _walk_directory(directory):
            names = file.split("/")
            if any(name.startswith(".") or name == "__MACOSX" for name in names):
                ignored_files[file] = "a hidden file"
            elif names[-1] in generated_names:
                ignored_files[file] = "a report or a contact sheet of an export"
            elif not is_regular_file:
                ignored_files[file] = "not a regular file"
            else:
                files.append(file)
        prefix = _find_wrapper_prefix(files)
        self.root = directory / prefix
        self.file_count = len(files) + len(ignored_files)
        self.ignored_files = {
            file.removeprefix(prefix): reason for file, reason in ignored_files.items()
        }
        self._pending_files = dict.fromkeys(file.removeprefix(prefix) for file in files)

    def list_pending(self, *suffixes: str) -> list[str]:
        """Return the pending files with one of the lower-case `suffixes`, or else all, sorted."""
        return [file for file in self._pending_files if file.lower().endswith(suffixes or "")]

    def mark_used(self, file: str) -> None:
        """Record that `file` is part of the dataset."""
        self._pending_files.pop(file, None)

    def ignore(self, file: str, reason: str) -> None:
        """Record that `file` is not part of the dataset. `reason` is shown to the user."""
        self._pending_files.pop(file, None)
        self.ignored_files[file] = reason

    def read_text(self, file: str) -> str:
        """Return the UTF-8 text of `file`. Raises UnicodeDecodeError for other encodings."""
        return (self.root / file).read_text("utf-8-sig")

    def read_first_lines(self, file: str) -> list[str]:
        """Return the non-blank lines at the start of `file`, to detect its type. Never raises."""
        with (self.root / file).open(encoding="utf-8-sig", errors="replace") as stream:
            return [line for line in stream.read(_SAMPLE_CHARACTERS).splitlines() if line.strip()]


def _walk_directory(directory: Path, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Yield the path of each non-directory in sorted order, and whether it is a regular file."""
    with os.scandir(directory / prefix) as iterator:
        entries = sorted(iterator, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk_directory(directory, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.is_file()


def _find_wrapper_prefix(sorted_files: Sequence[str]) -> str:
    """Return the leading directories that all files share and whose names have no meaning."""
    prefix = ""
    for name in sorted_files[0].split("/")[:-1] if sorted_files else ():
        if name.lower() in _LAYOUT_DIRECTORIES or not sorted_files[-1].startswith(
            f"{prefix}{name}/"
        ):
            break
        prefix += f"{name}/"
    return prefix

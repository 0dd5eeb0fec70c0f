"""Zip archives: validated extraction, and reproducible creation."""

import errno
import shutil
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from sarsynth.core import limits
from sarsynth.core.errors import InputError, TooLargeError

# Caused by a member's name or offset, not by the state of the disk.
_MEMBER_ERRNOS = (
    errno.ENAMETOOLONG,
    errno.EILSEQ,
    errno.EINVAL,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
)
_MEMBER_MODE = stat.S_IFREG | 0o644


def extract_zip(
    source: IO[bytes] | Path,
    output_directory: Path,
    check_size: Callable[[int], None] = lambda byte_count: None,
) -> None:
    """Validate all members of the zip `source`, then extract them into `output_directory`.

    Args:
        check_size: Called with the total uncompressed size in bytes before anything is written.
            It may raise to cancel the extraction.

    Raises:
        InputError: The zip is corrupt, or a member is a symlink, a duplicate or has an unsafe path.
        TooLargeError: The member count or the uncompressed size exceeds its limit.
    """
    try:
        with zipfile.ZipFile(source) as archive:
            members = _validate_members(archive)
            check_size(sum(member.file_size for member in members))
            for member in members:
                _extract_member(archive, member, output_directory)
    except UnicodeDecodeError as error:
        raise InputError(
            f"the zip declares the file name {error.object!r} as UTF-8, but it is not; "
            "rename the file and create the zip again",
            field="file",
        ) from None
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"not a zip that can be unpacked: {error}", field="file") from None


def _extract_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, output_directory: Path
) -> None:
    # Each decompressor has its own exception type. Only file system errors have an errno.
    try:
        archive.extract(member, output_directory)
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            if error.errno not in _MEMBER_ERRNOS:
                raise
            raise zipfile.BadZipFile(f"{member.filename}: {error.strerror}") from None
        raise zipfile.BadZipFile(f"{member.filename}: {error}") from None


def _validate_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the members of `archive`, with backslashes in their names replaced by slashes."""
    members = archive.infolist()
    if len(members) > limits.MAX_ZIP_MEMBERS:
        raise TooLargeError(f"the zip has more than {limits.MAX_ZIP_MEMBERS:,} files")
    if sum(member.file_size for member in members) > limits.MAX_UNPACKED_BYTES:
        raise TooLargeError(f"the zip unpacks to over {limits.MAX_UNPACKED_BYTES >> 30} GiB")
    member_paths = set()
    for member in members:
        member.filename = member.filename.replace("\\", "/")
        path = PurePosixPath(member.filename)
        if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{path} is a link, or leads outside the zip", field="file")
        _check_path_length(path)
        if str(path) in member_paths and not member.is_dir():
            raise InputError(f"{path} is in the zip twice", field="file")
        member_paths.add(str(path))
    return members


def _check_path_length(path: PurePosixPath) -> None:
    if len(path.parts) > limits.MAX_ZIP_PATH_DEPTH:
        raise InputError(
            f"{path} has {len(path.parts):,} path components; the limit is "
            f"{limits.MAX_ZIP_PATH_DEPTH}, so move the file up",
            field="file",
        )
    for name in path.parts:
        if (byte_count := len(name.encode())) > limits.MAX_FILE_NAME_BYTES:
            raise InputError(
                f"{path} has a name of {byte_count:,} bytes in UTF-8; the limit is "
                f"{limits.MAX_FILE_NAME_BYTES}, so shorten it",
                field="file",
            )


def write_zip(files: Iterable[tuple[str, bytes | Path]], target: IO[bytes] | Path) -> None:
    """Write `files`, pairs of a member name and its content or source path, to the zip `target`.

    Members are not compressed, since images and weights are incompressible. They have a fixed
    timestamp, so that the same files give a byte-identical zip.
    """
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in files:
            member = zipfile.ZipInfo(name)
            member.external_attr = _MEMBER_MODE << 16
            if isinstance(content, bytes):
                archive.writestr(member, content)
                continue
            member.file_size = content.stat().st_size
            with content.open("rb") as source, archive.open(member, "w") as destination:
                shutil.copyfileobj(source, destination)


def iter_files(directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative and the full path of each non-hidden file under `directory`, sorted.

    Symlinks to directories are followed, except those to an ancestor, which would form a cycle.
    """
    for name in sorted(entry.name for entry in directory.iterdir()):
        path = directory / name
        if name.startswith("."):
            continue
        if not path.is_dir():
            yield name, path
        elif not (path.is_symlink() and directory.resolve().is_relative_to(path.resolve())):
            for relative_path, file in iter_files(path):
                yield f"{name}/{relative_path}", file

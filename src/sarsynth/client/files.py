"""The client's local files: zips to upload, and output directories to download into."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sarsynth.client.connection import Connection
from sarsynth.client.errors import ClientError
from sarsynth.core.data.archive import extract_zip, iter_files, write_zip
from sarsynth.core.errors import is_disk_full

# Hidden files, so that those of a killed process do not make the directory count as used.
_LOCK_FILE = ".sarsynth.lock"
_DOWNLOAD_FILE = ".sarsynth.download"


@contextmanager
def open_as_zip(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, or a temporary zip of it if it is a directory."""
    if not path.exists():
        raise ClientError(f"{path} is not a directory or a zip file")
    if not path.is_dir():
        yield path
        return
    remedy = f"{path} is zipped there for the upload; free space or set TMPDIR to another directory"
    with ExitStack() as stack:
        with _explain_full_disk(Path(tempfile.gettempdir()), remedy):
            archive = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "upload.zip"
            write_zip(iter_files(path), archive)
        yield archive


@contextmanager
def lock_directory(output_directory: Path) -> Iterator[None]:
    """Create `output_directory`, and lock it against other writers during the block.

    The operating system releases the lock of a process that is killed. Directories that this call
    created are removed if they stay empty.

    Raises:
        ClientError: `output_directory` holds files, or another writer has locked it.
    """
    _check_directory_empty(output_directory)
    created_directories = [
        path for path in (output_directory, *output_directory.parents) if not path.exists()
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(output_directory / _LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ClientError(
            f"another sarsynth command is writing to {output_directory}; "
            "choose another output directory"
        ) from None
    try:
        # Another writer may have finished since the first check.
        _check_directory_empty(output_directory)
        yield
    finally:
        (output_directory / _LOCK_FILE).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # The directory is not empty.
            for directory in created_directories:
                directory.rmdir()


def download_and_extract(
    connection: Connection,
    path: str,
    output_directory: Path,
    remedy: str = "free space or choose another output directory",
    **query: str,
) -> None:
    """Extract the zip at the API's `path` into the locked `output_directory`.

    Raises `ClientError` with `remedy` if the disk is full.
    """
    archive = output_directory / _DOWNLOAD_FILE  # TMPDIR is often too small for a result.
    try:
        with _explain_full_disk(output_directory, remedy):
            connection.download(path, archive, **query)
            extract_zip(archive, output_directory)
    finally:
        archive.unlink(missing_ok=True)


def _check_directory_empty(output_directory: Path) -> None:
    """Two datasets in one directory would mix their annotations or overwrite each other."""
    if output_directory.exists() and (
        not output_directory.is_dir() or any(iter_files(output_directory))
    ):
        raise ClientError(
            f"{output_directory} is not an empty directory; choose another output directory"
        )


@contextmanager
def _explain_full_disk(directory: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise ClientError(f"cannot write to {directory} ({error.strerror}): {remedy}") from None

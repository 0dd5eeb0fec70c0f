"""Stored files, in the home directory or in object storage with a local cache.

A storage key is a relative POSIX path, such as `datasets/ID`, that names a file or a directory.
A stored file is never modified, so a cached copy is never stale.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sarsynth.core.errors import DeletionDeniedError
from sarsynth.core.settings import Settings

# Pairs of a path relative to a storage key, and the local file that has its content.
FileEntries = Iterable[tuple[str, Path]]

_MAX_SCRATCH_AGE_SECONDS = 24 * 3600
_RESOURCE_DIRECTORIES = ("datasets", "models", "jobs")


class FileStorage:
    """Stores, downloads and deletes files by storage key.

    A method that reaches object storage raises `StorageError` if the request fails.
    """

    def __init__(self, settings: Settings) -> None:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._object_storage = None
        self._local_root = settings.home
        if settings.storage_url:
            from sarsynth.core.storage.object_storage import ObjectStorage

            self._object_storage = ObjectStorage(settings.storage_url)
            self._local_root = settings.home / "cache"
        self._scratch_root = settings.home / "scratch"
        for directory in (*map(self.get_path, _RESOURCE_DIRECTORIES), self._scratch_root):
            directory.mkdir(parents=True, exist_ok=True)

    def get_path(self, storage_key: str) -> Path:
        """Return the local path of `storage_key`. With object storage, it exists once fetched."""
        return self._local_root / storage_key

    def ping(self) -> None:
        """Check that the object storage, if there is one, accepts writes."""
        if self._object_storage:
            self._object_storage.ping()

    def store_files(self, storage_key: str, files: FileEntries) -> int:
        """Store `files` durably under `storage_key`, and return their size in bytes.

        A source may be the path of a stored dataset's file that was not fetched: the object
        storage then copies it on the server.
        """
        total_bytes = 0
        upload_paths: dict[str, Path] = {}  # by target key
        copy_source_keys: dict[str, str] = {}  # by target key
        created_directories: set[Path] = set()
        for name, source in files:
            target = self.get_path(storage_key) / name
            if self._object_storage and source.is_relative_to(self.get_path("datasets")):
                copy_source_keys[self._get_storage_key(target)] = self._get_storage_key(source)
                if not source.exists():
                    continue
            elif self._object_storage:
                upload_paths[self._get_storage_key(target)] = source
            if target.parent not in created_directories:
                target.parent.mkdir(parents=True, exist_ok=True)
                created_directories.add(target.parent)
            _link_or_copy(source, target)
            _sync_to_disk(target)
            total_bytes += target.stat().st_size
        if self._object_storage:
            self._object_storage.upload_files(upload_paths)
            self._object_storage.copy_objects(copy_source_keys)
            return sum(self._object_storage.list_sizes(storage_key).values())
        for directory in {*created_directories, self.get_path(storage_key).parent}:
            _sync_to_disk(directory)
        return total_bytes

    def fetch(self, paths: Iterable[Path]) -> None:
        """Download those of `paths`, from `get_path`, that are not cached. Each appears atomically.

        Raises `FileNotFoundError` if the object storage lacks one.
        """
        if not self._object_storage:
            return
        missing_paths = [path for path in set(paths) if not path.exists()]
        if not missing_paths:
            return
        with self.open_scratch_directory() as scratch_directory:
            temporary_paths = {
                path: scratch_directory / str(index) for index, path in enumerate(missing_paths)
            }
            self._object_storage.download_files(
                {temporary_paths[path]: self._get_storage_key(path) for path in missing_paths}
            )
            for path, temporary_path in temporary_paths.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                _sync_to_disk(temporary_path)
                temporary_path.replace(path)

    def fetch_all(self, storage_key: str) -> Path:
        """Download every file at or under `storage_key`, and return its local path."""
        if self._object_storage:
            self.fetch(map(self.get_path, self._object_storage.list_sizes(storage_key)))
        return self.get_path(storage_key)

    def delete_files(self, storage_key: str) -> None:
        """Delete every file at or under `storage_key`, or raise `DeletionDeniedError`."""
        if self._object_storage:
            self._object_storage.delete_objects(storage_key)
        path = self.get_path(storage_key)
        with suppress(PermissionError):
            remove_path(path)
        if path.exists():
            raise DeletionDeniedError(f"could not delete {path}; check its permissions")

    def list_cached(self, storage_key: str) -> list[Path]:
        """Return the local cache's entries directly under `storage_key`; none without a cache."""
        return list(self.get_path(storage_key).iterdir()) if self._object_storage else []

    def create_scratch_directory(self) -> Path:
        """Create a temporary directory, which the caller deletes.

        It is on the file system of the stored files, so storing a file from it is a hard link.
        """
        return Path(tempfile.mkdtemp(dir=self._scratch_root))

    @contextmanager
    def open_scratch_directory(self) -> Iterator[Path]:
        """Yield a new scratch directory, and delete it when the block ends."""
        directory = self.create_scratch_directory()
        try:
            yield directory
        finally:
            remove_path(directory)

    def delete_stale_scratch_directories(self) -> None:
        """Delete scratch directories unmodified for 24 hours, which killed processes leave."""
        delete_stale_paths(self._scratch_root.iterdir(), _MAX_SCRATCH_AGE_SECONDS)

    def _get_storage_key(self, path: Path) -> str:
        return path.relative_to(self._local_root).as_posix()


def list_file_entries(directory: Path) -> FileEntries:
    """Return every file under `directory`, each with its path relative to `directory`."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return [(path.relative_to(directory).as_posix(), path) for path in paths]


def remove_path(path: Path) -> None:
    """Delete a file or a directory tree, if it exists. Errors within a tree are ignored."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def delete_stale_paths(paths: Iterable[Path], max_age_seconds: float) -> None:
    """Delete those of `paths` that were last modified more than `max_age_seconds` ago."""
    for path in paths:
        with suppress(FileNotFoundError):  # Another process has deleted it.
            if path.stat().st_mtime < time.time() - max_age_seconds:
                remove_path(path)


def _link_or_copy(source: Path, target: Path) -> None:
    """Hard links let datasets share a file, and let each dataset be deleted independently."""
    try:
        os.link(source, target)
    except FileExistsError:
        return
    except OSError:
        shutil.copyfile(source, target)


def _sync_to_disk(path: Path) -> None:
    """Fsync a file or directory, so that no committed row refers to data that a crash loses."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

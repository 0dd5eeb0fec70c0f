"""Object storage through fsspec: an S3 bucket or a shared directory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from sarsynth.core.errors import DeletionDeniedError, InputError, StorageError

_MAX_CONCURRENT_TRANSFERS = 16
_OPTIONS_BY_SCHEME: dict[str, dict[str, Any]] = {
    "s3": {"use_listings_cache": False},
    "file": {"auto_mkdir": True},
}


class ObjectStorage:
    """The objects under `url`, addressed by storage keys relative to it.

    Raises `InputError` for a scheme other than s3:// and file://. A method raises
    `FileNotFoundError` for a missing source, and `StorageError` for any other failure.
    """

    def __init__(self, url: str) -> None:
        scheme = url.partition("://")[0]
        if scheme not in _OPTIONS_BY_SCHEME:
            raise InputError("SARSYNTH_STORAGE_URL must start with s3:// or file://")
        self._file_system, self._root = fsspec.url_to_fs(url, **_OPTIONS_BY_SCHEME[scheme])

    def ping(self) -> None:
        """Write an empty object, to check that the storage is reachable and writable."""
        with _translate_errors():
            self._file_system.pipe_file(self._resolve_key("ping"), b"")

    def upload_files(self, paths_by_key: Mapping[str, Path]) -> None:
        """Upload each local file to its storage key."""
        _transfer_files(
            self._file_system.put,
            sources=map(str, paths_by_key.values()),
            targets=map(self._resolve_key, paths_by_key),
        )

    def copy_objects(self, source_keys_by_target: Mapping[str, str]) -> None:
        """Copy objects on the server, without downloading them."""
        _transfer_files(
            self._file_system.copy,
            sources=map(self._resolve_key, source_keys_by_target.values()),
            targets=map(self._resolve_key, source_keys_by_target),
        )

    def download_files(self, keys_by_path: Mapping[Path, str]) -> None:
        """Download each storage key to its local path."""
        _transfer_files(
            self._file_system.get,
            sources=map(self._resolve_key, keys_by_path.values()),
            targets=map(str, keys_by_path),
        )

    def list_sizes(self, storage_key: str) -> dict[str, int]:
        """Return the size in bytes of each file at or under `storage_key`, by its storage key."""
        with _translate_errors():
            entries = self._file_system.find(self._resolve_key(storage_key), detail=True)
        # S3 consoles and sync tools store a directory as an empty object: `NAME/`, or `NAME`.
        directories = {str(parent) for name in entries for parent in PurePosixPath(name).parents}
        return {
            name.removeprefix(f"{self._root}/"): entry["size"]
            for name, entry in entries.items()
            if entry["type"] == "file" and not name.endswith("/") and name not in directories
        }

    def delete_objects(self, storage_key: str) -> None:
        """Delete every object at or under `storage_key`, or raise `DeletionDeniedError`."""
        remote_path = self._resolve_key(storage_key)
        with _translate_errors():
            with suppress(FileNotFoundError, PermissionError):
                self._file_system.rm(remote_path, recursive=True)
            # S3 answers a bulk delete with 200 and a list of errors, which s3fs discards.
            remaining_names = self._file_system.find(remote_path)
        if remaining_names:
            raise DeletionDeniedError(
                f"the storage did not delete {len(remaining_names)} objects under "
                f"{remote_path}; grant the service s3:DeleteObject or write permission there"
            )

    def _resolve_key(self, storage_key: str) -> str:
        return f"{self._root}/{storage_key}"


def _transfer_files(
    transfer: Callable[..., object], sources: Iterable[str], targets: Iterable[str]
) -> None:
    if source_paths := list(sources):
        with _translate_errors():
            transfer(source_paths, list(targets), batch_size=_MAX_CONCURRENT_TRANSFERS)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:  # The fsspec backends share no exception base class.
        raise StorageError(f"the storage failed: {error}") from error

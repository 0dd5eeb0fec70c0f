"""Responses that send a stored file or a zip archive."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from sarsynth.api.deletion import detect_deletion
from sarsynth.core.data.archive import write_zip
from sarsynth.core.storage import Store
from sarsynth.core.storage.file_storage import remove_path

ZIP_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": FileResponse,
    "responses": {200: {"content": {"application/zip": {}}}},
}
FILE_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": FileResponse,
    "responses": {200: {"content": {"application/octet-stream": {}}}},
}
PNG_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": FileResponse,
    "responses": {200: {"content": {"image/png": {}}}},
}


class StoredFileResponse(FileResponse):
    """A stored file whose dataset or job may be deleted before the response opens it.

    `check_exists` raises NotFoundError if that has happened, which gives a 404. Once the file is
    open, a delete does not affect the transfer.
    """

    def __init__(
        self,
        path: Path,
        check_exists: Callable[[], object],
        media_type: str,
        filename: str | None = None,
    ) -> None:
        super().__init__(path, media_type=media_type, filename=filename)
        self._check_exists = check_exists

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except RuntimeError:  # Starlette's error for a missing file.
            await run_in_threadpool(self._check_exists)
            raise


class _TemporaryFileResponse(FileResponse):
    """Removes the file's directory however the response ends.

    A background task would be skipped after an invalid `Range` header or a failed transfer.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(remove_path, Path(self.path).parent)


def create_zip_response(
    store: Store,
    list_files: Callable[[], Iterable[tuple[str, bytes | Path]]],
    name: str,
    check_exists: Callable[[], object],
) -> FileResponse:
    """Return a response that sends the files from `list_files()` as `name`.zip.

    The archive is complete before the response starts, so a failure gives an error status and
    never a truncated file. `check_exists` raises NotFoundError if the resource has been deleted.
    """
    scratch_directory = store.files.create_scratch_directory()
    try:
        with detect_deletion(check_exists):
            write_zip(list_files(), scratch_directory / "export.zip")
        check_exists()  # Files deleted before they were listed are omitted without an error.
    except BaseException:
        remove_path(scratch_directory)
        raise
    return _TemporaryFileResponse(scratch_directory / "export.zip", filename=f"{name}.zip")

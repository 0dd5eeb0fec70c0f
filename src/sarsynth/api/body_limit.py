"""Rejects request bodies that exceed the size limit or the owner's storage quota."""

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sarsynth.api.errors import build_problem_response
from sarsynth.core import limits

_UPLOAD_PATHS = ("/v1/datasets", "/v1/models")


class BodyLimitMiddleware:
    """Responds 413 based on `Content-Length`, or as soon as a chunked body passes the limit.

    It must run after `AuthMiddleware`, whose store it uses for the quota check.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_upload = scope["path"] in _UPLOAD_PATHS
        max_bytes = limits.MAX_UPLOAD_BYTES if is_upload else limits.MAX_JSON_BYTES
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            _check_body_size(received_bytes, max_bytes)
            return message

        try:
            declared_bytes = int(Headers(scope=scope).get("content-length", 0))
            _check_body_size(declared_bytes, max_bytes)
            if is_upload and declared_bytes:
                owner_scope = scope["state"]["store"].scope
                await run_in_threadpool(owner_scope.check_storage_quota, declared_bytes)
        except Exception as error:
            return await build_problem_response(error)(scope, receive, send)
        return await self._app(scope, receive_within_limit, send)


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(
            413,
            f"the body is over the limit of {max_bytes >> 20:,} MiB; "
            "split it into several requests",
        )

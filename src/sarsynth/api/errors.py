"""Converts exceptions to RFC 9457 problem responses."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from sarsynth.core import limits
from sarsynth.core.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    QueueFullError,
    TooLargeError,
    is_disk_full,
)
from sarsynth.core.storage.database import TRANSIENT_ERRORS, is_transient_error

_MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
}
_BODY_ERRORS = (RequestValidationError, InputError, TooLargeError, OSError, MemoryError)
_RETRY_AFTER_HEADERS = {"Retry-After": "5"}

logger = logging.getLogger(__name__)


class FieldError(BaseModel):
    """One invalid field of a request. `field` is a path such as `boxes[2].cx`, or `body`."""

    field: str
    message: str


class Problem(BaseModel):
    """The body of every error response (RFC 9457). `errors` is empty unless `status` is 422."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        "model": Problem,
    }
    for status, description in (
        ("4XX", "The request was rejected"),
        ("5XX", "A dependency is unavailable, a disk is full, or the service failed"),
    )
}


def install_error_handlers(app: FastAPI) -> None:
    """Make `app` respond to every exception with a `Problem`."""
    # Starlette re-raises what only the handler of `Exception` catches, and the server logs it.
    for error_type in (
        RequestValidationError,
        InputError,
        HTTPException,
        QueueFullError,
        *_STATUS_BY_ERROR_TYPE,
        *TRANSIENT_ERRORS,
        OSError,
        MemoryError,
        Exception,
    ):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    return build_problem_response(error)


def build_problem_response(error: Exception) -> JSONResponse:
    """Return the response for `error`. A server-side error is logged, and its text is not sent."""
    # FastAPI wraps every error in reading a body in a 400 that omits the cause.
    if isinstance(error, HTTPException) and isinstance(error.__cause__, _BODY_ERRORS):
        return _build_body_error_response(error.__cause__)
    if isinstance(error, RequestValidationError):
        details = error.errors()[: limits.MAX_VALIDATION_ERRORS]
        return _build_validation_response([_convert_pydantic_error(detail) for detail in details])
    if isinstance(error, InputError):
        field_error = FieldError(field=error.field or "body", message=str(error))
        return _build_validation_response([field_error])
    if isinstance(error, HTTPException):
        return _build_response(error.status_code, error.detail, headers=error.headers)
    if type(error) in _STATUS_BY_ERROR_TYPE:
        return _build_response(_STATUS_BY_ERROR_TYPE[type(error)], str(error))
    if isinstance(error, QueueFullError):
        return _build_response(429, str(error), headers=_RETRY_AFTER_HEADERS)
    return _build_server_error_response(error)


def _build_server_error_response(error: Exception) -> JSONResponse:
    is_transient = is_transient_error(error)
    logger.warning("a request failed: %s", error, exc_info=None if is_transient else error)
    if is_disk_full(error):
        return _build_response(507, "the service's disk is full, and nothing was stored")
    if is_transient:
        detail = "the database or the storage is unavailable; retry later"
        return _build_response(503, detail, headers=_RETRY_AFTER_HEADERS)
    if isinstance(error, MemoryError):
        detail = "the service is out of memory; retry later"
        return _build_response(503, detail, headers=_RETRY_AFTER_HEADERS)
    return _build_response(500, "internal error; the service's log has the traceback")


def _build_body_error_response(cause: Exception) -> JSONResponse:
    """Return the response for an error that occurred while the request body was being read."""
    if isinstance(cause, OSError) and is_disk_full(cause):
        logger.warning("cannot buffer an upload in %s: %s", tempfile.gettempdir(), cause)
        return _build_response(
            507,
            "the service's temporary directory, which buffers uploads, is full, and nothing was "
            "stored; free space in it, or set TMPDIR to a directory on a larger disk",
        )
    return build_problem_response(cause)


def _convert_pydantic_error(error: Mapping[str, Any]) -> FieldError:
    if error["type"] == "json_invalid":
        message = f"is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}"
        return FieldError(field="body", message=message)
    if isinstance(error.get("input"), bytes):
        return FieldError(field="body", message="send it with Content-Type: application/json")
    # The first element of `loc` is the source: body, query, path or header.
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error["loc"][1:])
    message = "is not a known field" if error["type"] == "extra_forbidden" else error["msg"]
    return FieldError(
        field=path.lstrip(".") or "body", message=message.removeprefix("Value error, ")
    )


def _build_validation_response(errors: Sequence[FieldError]) -> JSONResponse:
    detail = "\n".join(f"{error.field}: {error.message}" for error in errors)
    return _build_response(422, detail, errors)


def _build_response(
    status: int,
    detail: str,
    errors: Sequence[FieldError] = (),
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=[*errors])
    return JSONResponse(body.model_dump(), status, headers, _MEDIA_TYPE)

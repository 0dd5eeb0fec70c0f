"""Parses and validates JSON request bodies in a worker thread, in bounded time and memory."""

import json
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any

from fastapi import HTTPException, Request, Response, params
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from sarsynth.core import limits
from sarsynth.core.errors import InputError, TooLargeError


class JsonBodyRoute(APIRoute):
    """A route whose JSON body is validated by `parse_body` instead of on the event loop.

    The endpoint declares its body as an ordinary model parameter, so OpenAPI describes it.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()
        if self.body_field is None or isinstance(self.body_field.field_info, params.Form):
            return handle_request
        model = self.body_field.field_info.annotation
        assert isinstance(model, type) and issubclass(model, BaseModel)

        async def handle_json_request(request: Request) -> Response:
            request = _ValidatingRequest(request, model)
            try:
                byte_count = len(await request.body())
            except ClientDisconnect:
                raise HTTPException(400, "the client disconnected during the upload") from None
            if byte_count <= limits.LARGE_JSON_BYTES:
                return await handle_request(request)
            # Held until the handler returns, because the parsed body is in memory until then.
            async with request.app.state.large_request_semaphore:
                return await handle_request(request)

        return handle_json_request


class _ValidatingRequest(Request):
    """`json` returns a model instance, whose fields FastAPI does not validate again."""

    def __init__(self, request: Request, model: type[BaseModel]) -> None:
        super().__init__(request.scope, request.receive)
        self._model = model

    async def json(self) -> BaseModel:
        return await run_in_threadpool(parse_body, await self.body(), self._model)


def parse_body[M: BaseModel](body: bytes, model: type[M]) -> M:
    """Return the JSON document `body` as an instance of `model`.

    Raises TooLargeError for over `MAX_JSON_VALUES` values, JSONDecodeError or InputError if the
    body cannot be decoded, and RequestValidationError if it does not match the model.
    """
    document = _decode_json(body)
    if isinstance(document, dict):
        for name in model.model_fields:
            items = document.get(name)
            if isinstance(items, list) and len(items) > limits.MAX_VALIDATION_ERRORS:
                _validate_items(items, model, name)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise RequestValidationError(
            [detail | {"loc": ("body", *detail["loc"])} for detail in error.errors()]
        ) from None


def _decode_json(body: bytes) -> Any:
    # Every value but the root follows a comma or an opening bracket. A decoded value takes up to
    # 30 times the memory of its text, so the byte limit alone is not enough.
    value_count = sum(map(body.count, (b",", b"[", b"{")))
    if value_count > limits.MAX_JSON_VALUES:
        raise TooLargeError(
            f"the body has {value_count:,} JSON values, counted by commas and opening brackets; "
            f"the limit is {limits.MAX_JSON_VALUES:,}, so split it into several requests"
        )
    try:
        # A Python hook also lets the decoder release the GIL between objects.
        return json.loads(body, object_hook=_check_key_count)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise InputError("is not valid JSON: it is nested too deeply") from None
    except ValueError as error:  # Invalid UTF-8, or an integer with thousands of digits.
        raise InputError(f"is not valid JSON: {error}") from None


def _check_key_count(json_object: dict[str, Any]) -> dict[str, Any]:
    """Pydantic reports every unknown key as an error, with no limit on their number."""
    if len(json_object) > limits.MAX_JSON_OBJECT_KEYS:
        raise InputError(
            f"has an object with {len(json_object):,} keys; "
            f"the limit is {limits.MAX_JSON_OBJECT_KEYS}, so remove the unknown fields"
        )
    return json_object


def _validate_items(items: list[Any], model: type[BaseModel], field_name: str) -> None:
    """Replace each item of a list field with its validated value, up to the error limit.

    In one call, pydantic would hold the GIL throughout and collect the errors of every item.
    """
    adapter = _get_field_adapter(model, field_name)
    errors: list[Any] = []
    for index, item in enumerate(items):
        try:
            (items[index],) = adapter.validate_python([item])
        except ValidationError as error:
            details = error.errors()
            if not all(detail["loc"][:1] == (0,) for detail in details):
                return  # The field is not a list, which validating the model reports.
            errors += (d | {"loc": ("body", field_name, index, *d["loc"][1:])} for d in details)
            if len(errors) >= limits.MAX_VALIDATION_ERRORS:
                break
    if errors:
        raise RequestValidationError(errors)


@cache
def _get_field_adapter(model: type[BaseModel], field_name: str) -> TypeAdapter[Any]:
    annotation: Any = model.model_fields[field_name].annotation
    # The union with None lets TypeAdapter accept a config for a field that is itself a model.
    return TypeAdapter(annotation | None, config=model.model_config)

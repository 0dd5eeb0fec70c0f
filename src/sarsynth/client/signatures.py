"""Derives the keyword arguments and the documentation of a client method from a spec."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel


def document_options[Method: Callable[..., Any]](
    spec_type: type[BaseModel], *excluded_fields: str
) -> Callable[[Method], Method]:
    """Return a decorator that lists the fields of `spec_type` in place of `**options`.

    `help`, `inspect.signature` and a notebook's completion then show each option with its type,
    default and description. The service validates the values.
    """

    def decorate(method: Method) -> Method:
        signature = inspect.signature(method)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.getdoc(method) or "", "", "Options:"]
        for name, field in spec_type.model_fields.items():
            if name in ("dataset_id", *excluded_fields):
                continue
            default = None if field.default_factory else field.default
            parameter = inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else default,
                annotation=field.annotation,
            )
            parameters.append(parameter)
            lines.append(f"    {name}: {field.description or ''}".rstrip(": "))
        method.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        method.__doc__ = "\n".join(lines)
        return method

    return decorate

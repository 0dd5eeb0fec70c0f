"""Replaces the dataset names in a request by ids, so that renaming affects no stored job."""

from collections.abc import Callable
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from sarsynth.core.errors import ConflictError, InputError, NotFoundError


def is_dataset_field(field_name: str) -> bool:
    """Return whether a spec's field holds a dataset, or (`sets`) a dictionary of datasets."""
    return field_name.endswith("dataset_id") or field_name == "sets"


def resolve_dataset_references[Spec: BaseModel](
    spec: Spec, resolve_id: Callable[[str], str], path_prefix: str = ""
) -> Spec:
    """Return `spec` with `resolve_id` applied to each dataset field, nested ones included.

    Raises `InputError` on the field for which `resolve_id` raises `NotFoundError` or
    `ConflictError`.
    """
    updates = {}
    for field_name in _list_referring_fields(type(spec)):
        value = getattr(spec, field_name)
        resolved_value = _resolve_value(value, resolve_id, path_prefix + field_name)
        if resolved_value is not value and resolved_value != value:
            updates[field_name] = resolved_value
    return spec.model_copy(update=updates) if updates else spec


def _resolve_value(value: Any, resolve_id: Callable[[str], str], path: str) -> Any:
    match value:
        case str():
            try:
                return resolve_id(value)
            except (NotFoundError, ConflictError) as error:
                raise InputError(str(error), path) from None
        case BaseModel():
            return resolve_dataset_references(value, resolve_id, f"{path}.")
        case list():
            return [
                _resolve_value(item, resolve_id, f"{path}[{index}]")
                for index, item in enumerate(value)
            ]
        case dict():
            return {key: _resolve_value(item, resolve_id, path) for key, item in value.items()}
    return value


@cache
def _list_referring_fields(model: type[BaseModel]) -> list[str]:
    """Return the fields that can contain a dataset field, so that boxes are never traversed."""
    return [
        name
        for name, field in model.model_fields.items()
        if is_dataset_field(name) or _contains_dataset_field(field.annotation)
    ]


def _contains_dataset_field(annotation: Any) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return bool(_list_referring_fields(annotation))
    return any(map(_contains_dataset_field, get_args(annotation)))

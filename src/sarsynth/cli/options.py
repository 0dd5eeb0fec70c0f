"""Arguments and options that several commands share, and options derived from a spec."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sarsynth.cli.errors import CommandError
from sarsynth.core.data.formats import LabelFormat
from sarsynth.core.data.import_options import ImportOptions

Command = Callable[..., None]

DatasetArgument = Annotated[
    str, typer.Argument(help="A directory, a zip file, or a stored dataset's id or name.")
]
OutputOption = Annotated[Path, typer.Option(help="Output directory. It must be new or empty.")]
FormatOption = Annotated[LabelFormat, typer.Option(help="Annotation format of the output.")]

_SCALAR_TYPES = (str, int, float, bool)


def add_spec_options(
    spec: type[BaseModel], *excluded_fields: str, keyword: str = "options"
) -> Callable[[Command], Command]:
    """Return a decorator that adds a flag for each field of `spec` to a Typer command.

    The command receives the flags that differ from their defaults in its keyword argument
    `keyword`, as a dict that is keyed by field name. A list flag takes `A,B` and a dict flag takes
    `KEY=VALUE,KEY=VALUE`; both can be repeated. A flag of any other compound type takes JSON.
    """
    fields = {
        name: field for name, field in spec.model_fields.items() if name not in excluded_fields
    }
    flags = [_create_flag(name, field) for name, field in fields.items()]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            options = {
                flag.name: _parse_flag(flag.name, fields[flag.name], value)
                for flag in flags
                if (value := arguments.pop(flag.name)) != flag.default
            }
            command(**arguments, **{keyword: options})

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.name != keyword] + flags
        # Typer builds the command from these two attributes.
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return run_command

    return decorate


def add_import_options(command: Command) -> Command:
    """Add the flags of `ImportOptions`, which the command receives as `import_options`."""
    return add_spec_options(ImportOptions, keyword="import_options")(command)


def _create_flag(name: str, field: FieldInfo) -> inspect.Parameter:
    value_type = _unwrap_type(field.annotation)
    default = None if field.default_factory else field.default
    help_parts = [field.description]
    flag_type: Any = value_type
    metavar = None
    if get_origin(value_type) is list and _is_scalar(item_type := _get_item_type(value_type)):
        if get_origin(item_type) is Literal:
            help_parts.append(f"Any of {', '.join(map(str, get_args(item_type)))}.")
        if default and not field.is_required():
            help_parts.append(f"Default: {','.join(map(str, default))}.")
        flag_type, metavar, default = list[str], "A,B", None
    elif get_origin(value_type) is dict and _is_scalar(_get_item_type(value_type)):
        flag_type, metavar, default = list[str], "KEY=VALUE,...", None
    elif not _is_scalar(value_type):
        flag_type, metavar, default = str, "JSON", None
    option = typer.Option(help=" ".join(filter(None, help_parts)), metavar=metavar)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else default,
        annotation=Annotated[flag_type, option],
    )


def _parse_flag(name: str, field: FieldInfo, value: Any) -> Any:
    """Return the field's JSON value. Items stay strings, which the service converts."""
    value_type = _unwrap_type(field.annotation)
    flag = f"--{name.replace('_', '-')}"
    if _is_scalar(value_type):
        return value
    if isinstance(value, str):
        try:
            return json.loads(value)
        except ValueError as error:
            raise CommandError(f"{flag} {value!r} is not JSON: {error}") from None
    items = [item.strip() for text in value for item in text.split(",") if item.strip()]
    if get_origin(value_type) is dict:
        return _parse_pairs(flag, items)
    item_type = _get_item_type(value_type)
    if item_type is str:
        return items
    words = " ".join(items).split()
    if get_origin(item_type) is not Literal:
        return words
    choices = {str(choice).lower().replace("-", "_"): choice for choice in get_args(item_type)}
    return [choices.get(word.lower().replace("-", "_"), word) for word in words]


def _parse_pairs(flag: str, items: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        key, _, value = map(str.strip, item.rpartition("="))
        if not (key and value):
            raise CommandError(f"{flag} {item!r} is invalid; expected KEY=VALUE")
        if key in pairs:
            raise CommandError(f"{flag} has the key {key!r} twice; give it once")
        pairs[key] = value
    return pairs


def _is_scalar(value_type: Any) -> bool:
    return value_type in _SCALAR_TYPES or get_origin(value_type) is Literal


def _get_item_type(collection_type: Any) -> Any:
    """Return the type of a list's items or of a dict's values."""
    return _unwrap_type(get_args(collection_type)[-1])


def _unwrap_type(annotation: Any) -> Any:
    """Return the type without `| None` and without constraints, which the service validates."""
    if get_origin(annotation) is Annotated:
        return _unwrap_type(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = [
            _unwrap_type(member) for member in get_args(annotation) if member is not NoneType
        ]
        if len(members) == 1:
            return members[0]
        if all(map(_is_scalar, members)):
            return str
    return annotation

"""The flags that are derived from a spec, and those of an import."""

from typing import Annotated, Literal

import pytest
import typer
from pydantic import BaseModel, Field
from typer.testing import CliRunner

from sarsynth.cli.errors import CommandError
from sarsynth.cli.inputs import open_datasets
from sarsynth.cli.options import add_spec_options


class Point(BaseModel):
    x: int


class ExampleSpec(BaseModel):
    controls: list[Literal["flip", "self_training"]] = ["flip"]
    ratios: list[Annotated[float, Field(gt=0)]] = []
    patterns: list[str] | None = None
    weights: dict[str, float] | None = None
    parent: Literal["none"] | Annotated[str, Field(max_length=9)] | None = None
    is_enabled: bool | None = None
    point: Point | None = None
    seed: int = Field(default_factory=lambda: 3)


def parse_arguments(*arguments):
    received = {}
    app = typer.Typer()

    @app.command()
    @add_spec_options(ExampleSpec)
    def record_options(*, options):
        received.update(options)

    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return ExampleSpec.model_validate(received).model_dump(exclude_unset=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {}),
        (["--controls", "Self-Training flip"], {"controls": ["self_training", "flip"]}),
        (["--controls", ""], {"controls": []}),
        (["--ratios", "0.5,1", "--ratios", "2"], {"ratios": [0.5, 1, 2]}),
        (["--patterns", "A b*, C"], {"patterns": ["A b*", "C"]}),
        (["--weights", "A330=5,oil tank=.5"], {"weights": {"A330": 5, "oil tank": 0.5}}),
        (["--parent", "none", "--no-is-enabled"], {"parent": "none", "is_enabled": False}),
        (["--point", '{"x": 1}', "--seed", "0"], {"point": {"x": 1}, "seed": 0}),
    ],
)
def test_flags_become_spec_fields(arguments, expected):
    assert parse_arguments(*arguments) == expected


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--weights", "A330", "expected KEY=VALUE"),
        ("--weights", "a=1,a=2", "'a' twice"),
        ("--point", "{", "is not JSON"),
    ],
)
def test_malformed_flag_is_named_in_the_error(flag, value, message):
    with pytest.raises(CommandError, match=f"{flag}.*{message}"):
        parse_arguments(flag, value)


@pytest.mark.parametrize(
    ("sources", "message"),
    [(["stored"], "stored is neither"), (["a/", "b/"], "any of a/, b/")],
)
def test_import_option_needs_exactly_one_path(sources, message):
    with pytest.raises(CommandError, match=message):
        open_datasets(None, {"angle_convention": "negated"}, *sources)

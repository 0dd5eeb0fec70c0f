"""Assembles the `sarsynth` command, and converts expected errors to an exit message."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from sarsynth.cli import (
    admin,
    curation,
    detectors,
    evaluation,
    generate,
    prepare,
    resources,
    service,
    train,
)
from sarsynth.cli.output import configure_client_warnings
from sarsynth.cli.signals import install_signal_handlers
from sarsynth.client import ClientError
from sarsynth.core.errors import InputError

app = typer.Typer(
    help="Generate labelled synthetic SAR slices from rotated boxes. Commands call the service at "
    "SARSYNTH_URL. If that is not set, each command runs an embedded service until it ends.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(generate.app)
app.add_typer(prepare.app)
app.add_typer(train.app, name="train")
app.add_typer(curation.app)
app.add_typer(evaluation.app)
app.add_typer(service.app)
app.add_typer(admin.app)
app.add_typer(resources.jobs_app, name="jobs")
app.add_typer(resources.datasets_app, name="datasets")
app.add_typer(resources.models_app, name="models")
app.add_typer(detectors.app, name="detectors")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sarsynth {version('sarsynth')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. An expected error exits with status 1 and no traceback."""
    install_signal_handlers()
    configure_client_warnings()
    try:
        app(prog_name="sarsynth")
    except (ClientError, InputError, OSError) as error:
        sys.exit(f"error: {error}")

"""The `detectors` commands, which list and register detector architectures."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sarsynth.cli.errors import CommandError
from sarsynth.client import Client
from sarsynth.client.embedded import load_settings
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.fields import NAME_PATTERN

app = typer.Typer(help="List and register detector architectures.", no_args_is_help=True)


@app.command("list")
def list_architectures() -> None:
    """List the architectures that --detector accepts. It also accepts a trained detector."""
    with Client(preload_queue=None) as client:
        for architecture in client.list_architectures():
            print(architecture.name)


@app.command("register")
def register_architecture(
    name: str,
    config: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="An mmrotate config.")],
    checkpoint: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Pretrained weights for the config."),
    ] = None,
) -> None:
    """Link an mmrotate config into SARSYNTH_HOME. Workers will run it, and its checkpoint, as code.

    Run this on the service's own machine. The files are symlinked, so do not move them.
    """
    directory = load_settings().detectors_directory
    if not re.fullmatch(NAME_PATTERN, name):
        raise CommandError(f"NAME {name!r} is invalid; use letters, digits, '.', '_' and '-'")
    if name in ArchitectureRegistry(directory).list_architectures():
        raise CommandError(f"an architecture named {name!r} already exists; choose another NAME")
    if config.suffix != ".py":
        raise CommandError(f"--config {config} is not a .py file")
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(exist_ok=True)
    weights_link = directory / f"{name}.pth"
    weights_link.unlink(missing_ok=True)
    if checkpoint is not None:
        weights_link.symlink_to(checkpoint.resolve())
    (directory / f"{name}.py").symlink_to(config.resolve())
    print(f"use it with --detector {name}; delete {directory / name}.py to remove it")

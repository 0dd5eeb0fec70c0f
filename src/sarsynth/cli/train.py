"""The `train generator` and `train detector` commands."""

import hashlib
from pathlib import Path
from typing import Annotated

import typer

from sarsynth.cli.errors import CommandError
from sarsynth.cli.inputs import open_dataset
from sarsynth.cli.options import DatasetArgument, add_import_options, add_spec_options
from sarsynth.client import Client
from sarsynth.client.connection import Json
from sarsynth.client.embedded import load_settings
from sarsynth.core.jobs.training.result import TrainingResult
from sarsynth.core.jobs.training.spec import TrainingSpec

app = typer.Typer(help="Train a generator or a detector.", no_args_is_help=True)


@app.command("generator")
@add_import_options
@add_spec_options(
    TrainingSpec, "dataset_id", "kind", "checkpoint", *TrainingSpec.fields_by_kind["detector"]
)
def train_generator(
    dataset: DatasetArgument,
    checkpoint: Annotated[
        str | None,
        typer.Option(help="Pretrained weights for --base sd: a hub name, a directory or a file."),
    ] = None,
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Train a generator on a dataset. Repeat the command to resume an interrupted training."""
    with Client(preload_queue="long") as client:
        if checkpoint is not None:
            options["checkpoint"] = _resolve_checkpoint_name(client, checkpoint)
        result = client.train_generator(open_dataset(client, import_options, dataset), **options)
    _print_model_summary(result)


@app.command("detector")
@add_import_options
@add_spec_options(TrainingSpec, "dataset_id", "kind", *TrainingSpec.fields_by_kind["generator"])
def train_detector(dataset: DatasetArgument, *, options: Json, import_options: Json) -> None:
    """Train a detector on a dataset. Repeat the command to resume an interrupted training."""
    with Client(preload_queue="long") as client:
        result = client.train_detector(open_dataset(client, import_options, dataset), **options)
    _print_model_summary(result)
    for metric_name, value in (result.quality or {}).items():
        print(metric_name, value)


def _print_model_summary(result: TrainingResult) -> None:
    print(f"model {result.name} ({result.model_id}) after {result.steps} steps")


def _resolve_checkpoint_name(client: Client, checkpoint: str) -> str:
    """Return a name that the API accepts. A local path is symlinked into SARSYNTH_HOME first."""
    path = Path(checkpoint).expanduser().resolve()
    if not path.exists():
        if checkpoint.startswith(("/", ".", "~")):
            raise CommandError(f"--checkpoint {checkpoint} does not exist")
        return checkpoint
    if not client.is_embedded:
        raise CommandError(
            f"--checkpoint {checkpoint} is a local path, which the service at SARSYNTH_URL cannot "
            f"read; copy it to `checkpoints/{path.name}` in the service's SARSYNTH_HOME, then "
            f"pass `--checkpoint {path.name}` from a directory that has no file of that name"
        )
    path_digest = hashlib.sha256(bytes(path)).hexdigest()[:12]
    link = load_settings().pretrained_directory / f"local-{path_digest}"
    link.parent.mkdir(exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(path)
    return link.name

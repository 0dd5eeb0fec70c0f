"""The `evaluate` command, which measures the effect of synthetic slices on a detector."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sarsynth.cli import output
from sarsynth.cli.errors import CommandError
from sarsynth.cli.inputs import open_datasets
from sarsynth.cli.options import DatasetArgument, OutputOption, add_import_options, add_spec_options
from sarsynth.client import Client
from sarsynth.client.connection import Json
from sarsynth.client.files import lock_directory
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec

_MAX_SET_NAME_LENGTH = 64  # characters

app = typer.Typer()


@app.command("evaluate")
@add_import_options
@add_spec_options(EvaluationSpec, "dataset_id", "sets", "ceiling_dataset_id")
def evaluate_sets(
    dataset: DatasetArgument,
    out: OutputOption,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            help="A synthetic set, as [NAME=]DATASET. Repeatable. "
            "Default: the synthetic slices in DATASET.",
        ),
    ] = None,
    ceiling: Annotated[
        str | None,
        typer.Option(help="The same dataset with more real annotations, as an upper bound."),
    ] = None,
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Train detectors with and without synthetic slices, and report the difference.

    Repeat the command to resume an interrupted evaluation.
    """
    sources_by_name = dict(map(_parse_set_option, sets or ()))
    if len(sources_by_name) < len(sets or ()):
        raise CommandError("two --set options have the same name; pass each as NAME=DATASET")
    with lock_directory(out), Client(preload_queue="long") as client:
        sources = (dataset, ceiling, *sources_by_name.values())
        datasets = open_datasets(client, import_options, *sources)
        result = client.evaluate(
            datasets[dataset],
            sets={name: datasets[source] for name, source in sources_by_name.items()},
            ceiling_dataset_id=datasets.get(ceiling),
            **options,
        )
        client.connection.download(result.report_url, out / "report.html")
        output.write_json(
            result.model_dump(mode="json", exclude={"report_url"}), out / "report.json"
        )
    print(f"{result.verdict}\nsee {out / 'report.html'}")


def _parse_set_option(value: str) -> tuple[str, str]:
    """Split `[NAME=]DATASET` into name and dataset. The default name is the path's stem."""
    name, separator, source = value.partition("=")
    if separator and not Path(value).exists():
        return name, source
    name = re.sub("[^A-Za-z0-9]+", "-", Path(value).resolve().stem).strip("-")
    return name[:_MAX_SET_NAME_LENGTH] or "set", value

"""The commands that augment, filter and score a dataset."""

from typing import Annotated

import typer

from sarsynth.cli import output
from sarsynth.cli.errors import CommandError
from sarsynth.cli.inputs import open_dataset, open_datasets
from sarsynth.cli.options import (
    DatasetArgument,
    FormatOption,
    OutputOption,
    add_import_options,
    add_spec_options,
)
from sarsynth.client import Client
from sarsynth.client.connection import Json
from sarsynth.client.files import lock_directory
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.scoring.spec import ScoringSpec

app = typer.Typer()

ReferenceOption = Annotated[
    str | None,
    typer.Option(
        help="Dataset of real slices to compare with. Default: the real slices in DATASET, "
        "or the statistics stored with its generator."
    ),
]


@app.command("augment")
@add_import_options
@add_spec_options(AugmentationSpec, "dataset_id")
def augment_dataset(
    dataset: DatasetArgument,
    out: OutputOption,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Add curated synthetic slices to a dataset. Repeat the command to resume after a stop."""
    with lock_directory(out), Client(preload_queue="long") as client:
        result = client.augment(open_dataset(client, import_options, dataset), **options)
        print(f"generated {result.generated}")
        location = output.export_curated(client, result, out, format)
    print(f"kept {result.kept} synthetic slices, beside {result.real} real images, {location}")
    if not result.kept:
        raise CommandError(f"{out} has no synthetic slice: {result.shortfall}")


@app.command("filter")
@add_import_options
@add_spec_options(FilteringSpec, "dataset_id", "reference_dataset_id")
def filter_slices(
    dataset: DatasetArgument,
    out: OutputOption,
    reference: ReferenceOption = None,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Drop blurry, mislabelled or harmful slices, and match histograms to real ones."""
    # The default steps need no detector, so a small dataset runs on the interactive queue.
    preload_queue = None if "steps" in options else "interactive"
    with lock_directory(out), Client(preload_queue=preload_queue) as client:
        datasets = open_datasets(client, import_options, dataset, reference)
        result = client.filter(
            datasets[dataset], reference_dataset_id=datasets.get(reference), **options
        )
        location = output.export_curated(client, result, out, format)
    print(f"kept {result.kept} of {result.candidates} {location}")


@app.command("score")
@add_import_options
@add_spec_options(ScoringSpec, "dataset_id", "reference_dataset_id")
def score_dataset(
    dataset: DatasetArgument,
    out: OutputOption,
    reference: ReferenceOption = None,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Export a dataset with each sample's scores in manifest.json."""
    with lock_directory(out), Client(preload_queue="long") as client:
        datasets = open_datasets(client, import_options, dataset, reference)
        result = client.score(
            datasets[dataset], reference_dataset_id=datasets.get(reference), **options
        )
        location = output.export_dataset(client, client.get_dataset(result), out, format)
    print(f"scored {result.scored} {location}")

"""The commands that derive one dataset from another: convert, slice, split, tag and predict."""

from pathlib import Path
from typing import Any

import typer

from sarsynth.cli import output
from sarsynth.cli.inputs import open_dataset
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
from sarsynth.core.jobs.prediction.spec import PredictionSpec
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from sarsynth.core.jobs.splitting.spec import SplittingSpec
from sarsynth.core.jobs.tagging.spec import TaggingSpec

app = typer.Typer()


@app.command("convert")
@add_import_options
def convert_dataset(
    dataset: DatasetArgument,
    out: OutputOption,
    format: FormatOption = "dota",
    *,
    import_options: Json,
) -> None:
    """Convert a dataset to another annotation format."""
    with lock_directory(out), Client(preload_queue=None) as client:
        stored = open_dataset(client, import_options, dataset)
        location = output.export_dataset(client, stored, out, format)
    info = stored.info
    print(f"{info.samples} images ({info.labelled} labelled) with {info.boxes} boxes {location}")


@app.command("slice")
@add_import_options
@add_spec_options(SlicingSpec, "dataset_id")
def slice_scenes(
    dataset: DatasetArgument,
    out: OutputOption,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Crop large scenes into slices, with their boxes."""
    result, location = _run_and_export("slicing", dataset, out, format, options, import_options)
    print(f"{result.slices} slices {location}")


@app.command("split")
@add_import_options
@add_spec_options(SplittingSpec, "dataset_id")
def split_dataset(
    dataset: DatasetArgument,
    out: OutputOption,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Make train, val and test splits with no overlapping images across them."""
    result, location = _run_and_export("splitting", dataset, out, format, options, import_options)
    counts = ", ".join(f"{count} {split}" for split, count in result.splits.items())
    print(f"{counts} images {location}")


@app.command("tag")
@add_import_options
@add_spec_options(TaggingSpec, "dataset_id")
def suggest_tags(
    dataset: DatasetArgument,
    out: OutputOption,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Suggest tags for untagged slices, from the most similar tagged slices."""
    result, location = _run_and_export("tagging", dataset, out, format, options, import_options)
    print(f"tagged {result.suggested} {location}; see {out / 'tags.csv'}")


@app.command("predict")
@add_import_options
@add_spec_options(PredictionSpec, "dataset_id")
def predict_boxes(
    dataset: DatasetArgument,
    out: OutputOption,
    format: FormatOption = "dota",
    *,
    options: Json,
    import_options: Json,
) -> None:
    """Run a trained detector over slices or large scenes, and export its boxes."""
    result, location = _run_and_export("prediction", dataset, out, format, options, import_options)
    print(f"{result.box_count} boxes on {result.image_count} images {location}")


def _run_and_export(
    kind: str, source: str, output_directory: Path, format: str, options: Json, import_options: Json
) -> tuple[Any, str]:
    """Return the job's result, and the location of its exported dataset."""
    with lock_directory(output_directory), Client(preload_queue="long") as client:
        dataset = open_dataset(client, import_options, source)
        result = client.run_job(kind, dataset_id=dataset, **options).result
        location = output.export_dataset(
            client, client.get_dataset(result), output_directory, format
        )
    return result, location

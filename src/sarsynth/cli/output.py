"""Writes the output of commands: files in the `--out` directory, tables and warnings."""

import json
import logging
from pathlib import Path

from rich.console import Console
from rich.table import Table

from sarsynth.client import Client, Dataset
from sarsynth.client.connection import Json
from sarsynth.client.files import download_and_extract
from sarsynth.core.data.loader import CONTACT_SHEET_FILE, DROPPED_SHEET_FILE, REPORT_FILE
from sarsynth.core.jobs.augmentation.result import AugmentationResult
from sarsynth.core.jobs.filtering.result import FilteringResult

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def configure_client_warnings() -> None:
    """Print each of the client's log records as `warning: MESSAGE`, on standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("sarsynth.client")
    logger.addHandler(handler)
    logger.propagate = False


def export_dataset(client: Client, dataset: Dataset, output_directory: Path, format: str) -> str:
    """Download a dataset into the locked `output_directory`, with annotations in `format`.

    Returns its location, for the command's summary line.
    """
    remedy = f"free space, then run `sarsynth convert {dataset.id} --format {format} --out DIR`"
    path = f"/v1/datasets/{dataset.id}/export"
    download_and_extract(client.connection, path, output_directory, remedy, format=format)
    return f"in {output_directory} (dataset {dataset.id}), named {dataset.name}"


def export_curated(
    client: Client,
    result: AugmentationResult | FilteringResult,
    output_directory: Path,
    format: str,
) -> str:
    """Call `export_dataset`, add the report and the contact sheets, and print the drop counts."""
    location = export_dataset(client, client.get_dataset(result), output_directory, format)
    write_json(result.model_dump(mode="json"), output_directory / REPORT_FILE)
    for kind, url in result.sheet_urls.items():
        file_name = CONTACT_SHEET_FILE if kind == "kept" else DROPPED_SHEET_FILE
        client.connection.download(url, output_directory / file_name)
    for step, count in result.dropped.items():
        print(f"dropped {count} at {step}" if step != "surplus" else f"left {count} over")
    return location


def write_json(value: Json, path: Path) -> None:
    """Write `value` to the file `path` as indented JSON."""
    path.write_text(json.dumps(value, indent=2) + "\n", "utf-8")


def print_table(rows: list[Json], collection: str) -> None:
    """Print `rows` with their keys as the header, or `no {collection}` if there are none."""
    table = Table(*(rows[0] if rows else [f"no {collection}"]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row.values()))
    Console(markup=False, emoji=False, width=1000).print(table)

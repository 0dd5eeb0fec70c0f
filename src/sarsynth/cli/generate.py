"""The `generate` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sarsynth.cli import output
from sarsynth.cli.errors import CommandError
from sarsynth.cli.options import FormatOption, OutputOption
from sarsynth.client import Client
from sarsynth.client.files import lock_directory
from sarsynth.core.data.loader import CONTACT_SHEET_FILE

app = typer.Typer()


@app.command("generate")
def generate_slices(
    request: Annotated[
        Path, typer.Argument(help="A JSON file with the body of POST /v1/generations.")
    ],
    out: OutputOption,
    format: FormatOption = "dota",
) -> None:
    """Generate labelled slices from boxes and a prompt."""
    try:
        body = json.dumps(json.loads(request.read_bytes())).encode()
    except ValueError as error:
        raise CommandError(f"{request} is not JSON: {error}") from None
    with lock_directory(out), Client(preload_queue="interactive") as client:
        dataset = client.get_dataset(client.run_job_from_json("generation", body).result)
        location = output.export_dataset(client, dataset, out, format)
        (out / CONTACT_SHEET_FILE).write_bytes(dataset.render_contact_sheet())
    print(f"{len(dataset)} slices {location}; see {out / CONTACT_SHEET_FILE}")

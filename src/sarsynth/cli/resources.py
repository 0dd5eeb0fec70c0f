"""The `jobs`, `datasets` and `models` command groups."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from sarsynth.api.schemas import ResourceReference
from sarsynth.cli import output
from sarsynth.cli.inputs import open_dataset
from sarsynth.cli.options import DatasetArgument, OutputOption, add_import_options
from sarsynth.client import Client, Job
from sarsynth.client.connection import Json, build_path

IdArgument = Annotated[str, typer.Argument(metavar="ID")]


def _connect_client() -> Client:
    return Client(preload_queue=None)


def _print_json(value: Json) -> None:
    print(json.dumps(value, indent=2))


def _print_result(job: Job) -> None:
    _print_json(job.model_dump(mode="json")["result"])


def _create_resource_app(collection: str, list_rows: Callable[[Client], list[Json]]) -> typer.Typer:
    """Return a command group with `list` (the default), `show` and `delete`.

    `list_rows` returns the table cells of each resource, by column name.
    """
    app = typer.Typer(help=f"List and manage {collection}.")
    noun = collection.removesuffix("s")

    @app.callback(invoke_without_command=True)
    def list_by_default(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            list_resources()

    @app.command("list", help=f"List the {collection}, newest first.")
    def list_resources() -> None:
        with _connect_client() as client:
            rows = list_rows(client)
        output.print_table(rows, collection)

    @app.command("show", help=f"Print a {noun} as JSON.")
    def show_resource(resource_id: IdArgument) -> None:
        with _connect_client() as client:
            _print_json(client.connection.request_json("GET", build_path(collection, resource_id)))

    @app.command("delete", help=f"Delete a {noun} and its files.")
    def delete_resource(resource_id: IdArgument) -> None:
        with _connect_client() as client:
            client.connection.request_json("DELETE", build_path(collection, resource_id))

    return app


def _format_reference(reference: ResourceReference | None) -> str:
    return "" if reference is None else reference.name or "(deleted)"


def _list_job_rows(client: Client) -> list[Json]:
    return [
        {
            "id": job.id,
            "kind": job.kind,
            "status": job.status,
            "done": f"{job.progress.done:.0%}",
            "created": f"{job.created_at:%Y-%m-%dT%H:%M:%S}",
            "dataset": _format_reference(job.dataset),
            "model": _format_reference(job.model),
            "output": _format_reference(job.output_dataset),
            "note": (job.shortfall or job.error or "").partition("\n")[0],
        }
        for job in client.list_jobs()
    ]


def _list_dataset_rows(client: Client) -> list[Json]:
    return [
        {
            "id": dataset.id,
            "samples": len(dataset),
            "boxes": dataset.info.boxes,
            "name": dataset.name,
        }
        for dataset in client.list_datasets()
    ]


def _list_model_rows(client: Client) -> list[Json]:
    rows = []
    for model in client.list_models():
        card = model.card
        rows.append(
            {
                "name": model.name,
                "kind": card.kind,
                "base": card.base if card.kind == "generator" else card.architecture,
                "classes": ", ".join(card.classes),
                "tags": ", ".join(card.tags) if card.kind == "generator" else "",
                "dataset": card.data.get("dataset_name", ""),
            }
        )
    return rows


jobs_app = _create_resource_app("jobs", _list_job_rows)
datasets_app = _create_resource_app("datasets", _list_dataset_rows)
models_app = _create_resource_app("models", _list_model_rows)


@jobs_app.command("wait")
def wait_for_job(job_id: IdArgument) -> None:
    """Display a job's progress until it ends, then print its result as JSON."""
    with _connect_client() as client:
        _print_result(client.wait_for_job(job_id))


@jobs_app.command("cancel")
def cancel_job(job_id: IdArgument) -> None:
    """Stop a job. Its last checkpoint is kept for `retry`."""
    with _connect_client() as client:
        print(client.cancel_job(job_id).status)


@jobs_app.command("retry")
def retry_job(job_id: IdArgument) -> None:
    """Resume a failed or canceled job, then print its result as JSON."""
    with _connect_client() as client:
        _print_result(client.retry_job(job_id))


@datasets_app.command("upload")
@add_import_options
def upload_dataset(dataset: DatasetArgument, *, import_options: Json) -> None:
    """Store a dataset, and print its id."""
    with _connect_client() as client:
        print(open_dataset(client, import_options, dataset).id)


@datasets_app.command("report")
@add_import_options
def print_report(dataset: DatasetArgument, *, import_options: Json) -> None:
    """Print box statistics, likely annotation errors, overlaps and ignored files, as JSON."""
    with _connect_client() as client:
        report = open_dataset(client, import_options, dataset).get_report()
    _print_json(report.model_dump(mode="json"))


@datasets_app.command("rename")
def rename_dataset(dataset_id: IdArgument, name: str) -> None:
    """Rename a stored dataset. Every command accepts the name in place of the id."""
    with _connect_client() as client:
        path = build_path("datasets", dataset_id)  # never a local directory of that name
        client.connection.request_json("PATCH", path, json={"name": name})


@models_app.command("export")
def export_model(model_id: IdArgument, out: OutputOption) -> None:
    """Write a model's card and weights to a directory."""
    with _connect_client() as client:
        client.export_model(model_id, out)


@models_app.command("import")
def import_model(
    source: Annotated[Path, typer.Argument(help="An exported model: a directory or a zip file.")],
    name: Annotated[str, typer.Option(help="The name to store the model under.")],
) -> None:
    """Store an exported model, and print its id."""
    with _connect_client() as client:
        print(client.import_model(source, name).id)

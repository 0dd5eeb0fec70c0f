"""The `serve`, `worker` and `workers` commands.

The server's libraries are imported inside the functions, which keeps `--help` fast.
"""

import gc
import os
import threading
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sarsynth.cli.errors import CommandError
from sarsynth.cli.output import console, print_table
from sarsynth.client import Client
from sarsynth.client.embedded import create_listener, load_settings
from sarsynth.workers.logging_config import configure_logging
from sarsynth.workers.supervisor import Supervisor

if TYPE_CHECKING:
    import uvicorn

    from sarsynth.core.settings import Settings

app = typer.Typer()


def _create_server(settings: Settings) -> uvicorn.Server:
    import uvicorn

    from sarsynth.api.app import create_app

    api = create_app(settings)
    gc.freeze()  # A full garbage collection of the imported modules would stall requests.
    return uvicorn.Server(uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=2))


@app.command("serve")
def run_server(
    host: Annotated[
        str, typer.Option(help="Address to bind. A non-loopback address requires an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    worker: Annotated[bool, typer.Option(help="Also run a worker for each queue.")] = True,
) -> None:
    """Run the API and its workers."""
    from sarsynth.api.authentication import is_loopback
    from sarsynth.core.storage import Store
    from sarsynth.workers.broker import QUEUES

    if not (is_loopback(host) or Store(load_settings()).api_keys.is_required()):
        raise CommandError(
            f"--host {host} is not a loopback address, and the service has no API key; "
            "run `sarsynth keys create OWNER`"
        )
    configure_logging("INFO")
    with create_listener(host, port) as listener, Supervisor("INFO", load_settings()) as workers:
        server = _create_server(load_settings())
        for queue in QUEUES if worker else ():
            workers.ensure_worker(queue)
        url_host = f"[{host}]" if ":" in host else host
        console.print(f"listening on http://{url_host}:{listener.getsockname()[1]}")
        server.run([listener])


@app.command("worker")
def run_workers(
    queue: Annotated[
        Literal["interactive", "long"] | None,
        typer.Option(help="The queue to consume. Default: both."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(help="A PyTorch device such as cuda:0, or cuda:0,cuda:1 to train on both."),
    ] = None,
) -> None:
    """Run workers for a service that shares this database, broker and storage."""
    from sarsynth.core.storage import Store
    from sarsynth.workers.broker import QUEUES

    if device is not None:
        os.environ["SARSYNTH_DEVICE"] = device
    configure_logging("INFO")
    Store(load_settings())  # Fail on invalid settings here, before workers restart in a loop.
    with Supervisor("INFO", load_settings()) as workers:
        for name in (queue,) if queue else QUEUES:
            workers.ensure_worker(name)
        threading.Event().wait()


@app.command("workers")
def list_workers() -> None:
    """List the live workers and their devices."""
    with Client(preload_queue=None) as client:
        workers = client.list_workers()
    rows = [
        {
            "id": worker.id,
            "host": worker.hostname,
            "queue": worker.queue,
            "devices": ", ".join(
                f"{device.name} ({device.model})" if device.model else device.name
                for device in worker.devices
            ),
            "error": worker.error or "",
        }
        for worker in workers
    ]
    print_table(rows, "workers")

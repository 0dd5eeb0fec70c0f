"""Commands that access the database directly, and therefore need the service's settings."""

from typing import TYPE_CHECKING, Annotated

import typer

from sarsynth.cli.errors import CommandError
from sarsynth.cli.output import console, print_table
from sarsynth.client.embedded import load_settings

if TYPE_CHECKING:
    from sarsynth.core.storage import Store

app = typer.Typer()
keys_app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
app.add_typer(keys_app, name="keys")


def _open_store() -> Store:
    """Open and migrate the store. The import is deferred to keep `--help` fast."""
    from sarsynth.core.storage import Store

    return Store(load_settings())


@app.command("migrate")
def migrate_database() -> None:
    """Apply pending database migrations. The API and the workers also do so at startup."""
    _open_store()


@app.command("check")
def check_dependencies() -> None:
    """Exit with an error if the database, the broker or the storage is unavailable."""
    from sarsynth.workers.broker import Broker
    from sarsynth.workers.readiness import find_unavailable_dependency

    if error_message := find_unavailable_dependency(_open_store(), Broker(load_settings())):
        raise CommandError(error_message)


@keys_app.command("create")
def create_key(
    owner: Annotated[
        str, typer.Argument(help="Owner of the key. Data created without a key belongs to `local`.")
    ],
) -> None:
    """Create and print an API key. Once a key exists, every client must send one."""
    row, secret = _open_store().api_keys.create(owner)
    console.print(f"key {row.id} of {owner}; it is shown only now")
    print(secret)


@keys_app.command("list")
def list_keys() -> None:
    """List the id, owner and state of each API key."""
    rows = [
        {
            "id": key.id,
            "owner": key.owner,
            "created": f"{key.created_at:%Y-%m-%d}",
            "state": "revoked" if key.revoked_at else "valid",
        }
        for key in _open_store().api_keys.list_keys()
    ]
    print_table(rows, "keys")


@keys_app.command("revoke")
def revoke_key(key_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a key immediately. Its owner's data is kept, and a new key can access it."""
    _open_store().api_keys.revoke(key_id)

"""Add owners, API keys, idempotency keys, orphaned files, and each job's stages and losses."""

from pathlib import Path

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    moment = sa.DateTime(timezone=True)
    owners = op.create_table(
        "owners",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_owners"),
    )
    op.create_table(
        "keys",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("created_at", moment, nullable=False),
        sa.Column("revoked_at", moment),
        sa.PrimaryKeyConstraint("id", name="pk_keys"),
        sa.UniqueConstraint("sha256", name="uq_keys_sha256"),
    )
    op.create_table(
        "tickets",
        *(sa.Column(n, sa.Text, nullable=False) for n in ("owner", "key", "digest", "thing_id")),
        sa.Column("expires", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("owner", "key", name="pk_tickets"),
    )
    op.create_index("ix_tickets_expires", "tickets", ["expires"])
    op.create_table(
        "litter",
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("place", name="pk_litter"),
    )
    # No batch mode for jobs and datasets: on SQLite it drops the table, which would cascade.
    for table in ("jobs", "datasets", "models"):
        op.add_column(table, sa.Column("owner", sa.Text, nullable=False, server_default="local"))
    op.add_column("jobs", sa.Column("losses", sa.JSON))
    op.add_column("jobs", sa.Column("stages", sa.JSON))
    op.create_index("ix_jobs_owner_id", "jobs", ["owner", "id"])
    op.create_index("ix_jobs_owner_status_id", "jobs", ["owner", "status", "id"])
    op.create_index("ix_datasets_owner_id", "datasets", ["owner", "id"])
    with op.batch_alter_table("models") as models:
        models.drop_constraint("uq_models_name", type_="unique")
        models.create_unique_constraint("uq_models_owner", ["owner", "name"])

    home = context.config.attributes["home"]
    total = sum(_add_sizes(table, home / table) for table in ("datasets", "models"))
    op.bulk_insert(owners, [{"name": "local", "stored_bytes": total}])
    _record_stages(home / "jobs")


def _add_sizes(name: str, folder: Path) -> int:
    column = sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0")
    op.add_column(name, column)
    table, total = sa.table(name, sa.column("id"), sa.column("stored_bytes", sa.BigInteger)), 0
    for key in op.get_bind().scalars(sa.select(table.c.id)).all():
        size = sum(path.stat().st_size for path in (folder / key).rglob("*") if path.is_file())
        op.execute(table.update().where(table.c.id == key).values(stored_bytes=size))
        total += size
    return total


def _record_stages(folder: Path) -> None:
    jobs = sa.table("jobs", sa.column("id"), sa.column("stages", sa.JSON))
    for job in {stage.parent for stage in folder.glob("*/stage-*")}:
        stages = {stage.name.removeprefix("stage-"): stage.name for stage in job.glob("stage-*")}
        op.execute(jobs.update().where(jobs.c.id == job.name).values(stages=stages))

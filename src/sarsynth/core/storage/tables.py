"""The ORM tables. A change to a table or column needs a migration in `sarsynth.migrations`.

A name passed to `mapped_column` is the stored column's. An `expires_at` attribute is in Unix
seconds on the database's clock (`Database.now`).
"""

import secrets
import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Double,
    ForeignKey,
    Index,
    MetaData,
    String,
    Text,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

Json = dict[str, Any]
ACTIVE_STATUSES = ("queued", "running")
# The owner of every resource that is created while the service has no API keys.
LOCAL_OWNER = "local"


def generate_id() -> str:
    """Return 28 hex digits: Unix microseconds, then 56 random bits.

    Ids sort by creation time, so an id serves as a pagination cursor.
    """
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(7)}"


def get_utc_now() -> datetime:
    """Return this machine's current time, timezone-aware."""
    return datetime.now(UTC)


class OrmBase(DeclarativeBase):
    """Constraint names and column types that are the same on SQLite and Postgres."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: Text,
        float: Double,
        datetime: DateTime(timezone=True),
        Json: JSON(none_as_null=True),
        list[str]: JSON,
    }


class OwnerRow(OrmBase):
    """A tenant, with the total size of its datasets and models. Its row is also its lock."""

    __tablename__ = "owners"

    name: Mapped[str] = mapped_column(primary_key=True)
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)


class ApiKeyRow(OrmBase):
    """An API key. Only the hash of its secret is stored."""

    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(String(32), primary_key=True, default=generate_id)
    owner: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    revoked_at: Mapped[datetime | None]


class IdempotencyKeyRow(OrmBase):
    """The resource that a request with an `Idempotency-Key` header created."""

    __tablename__ = "tickets"

    owner: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    resource_id: Mapped[str] = mapped_column("thing_id")
    expires_at: Mapped[float] = mapped_column("expires", index=True)


class OrphanedFileRow(OrmBase):
    """Files that no other row refers to: their transaction is uncommitted, or it deleted them."""

    __tablename__ = "litter"

    storage_key: Mapped[str] = mapped_column("place", primary_key=True)
    # The sweeper deletes the files after this time. At 0, they can no longer be committed.
    expires_at: Mapped[float] = mapped_column("expires")


class OwnedRow(OrmBase):
    """The columns that jobs, datasets and models share."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(String(32), primary_key=True, default=generate_id)
    owner: Mapped[str] = mapped_column(server_default=LOCAL_OWNER)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class JobRow(OwnedRow):
    """A job, or a shard of one. `status` is queued, running, succeeded, failed or canceled."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "status", "queue"),
        Index(None, "parent_id", "id"),
        Index(None, "owner", "id"),
        Index(None, "owner", "status", "id"),
    )

    kind: Mapped[str]
    queue: Mapped[str]
    status: Mapped[str] = mapped_column(default="queued")
    spec: Mapped[Json] = mapped_column(deferred=True)
    # The datasets and models that the job reads. They cannot be deleted while it is active.
    input_ids: Mapped[list[str]] = mapped_column("needs", default=list)
    # Identifies the output, such as a model's name, so that a resubmission can resume the job.
    output_key: Mapped[str | None] = mapped_column("makes", index=True)
    parent_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    shard_index: Mapped[int | None] = mapped_column("shard")
    # The number of claims so far, and the fencing token of the current one.
    attempt: Mapped[int] = mapped_column(default=0)
    # Expired leases since the latest checkpoint or completed stage.
    crash_count: Mapped[int] = mapped_column("crashes", default=0)
    # A running job without a lease is waiting for its shards.
    lease_expires_at: Mapped[float | None] = mapped_column("lease_until")
    progress: Mapped[Json] = mapped_column(default=dict)
    # Pairs of the progress in [0, 1] and the training loss.
    losses: Mapped[list[list[float]] | None] = mapped_column(JSON, deferred=True)
    # These three hold file or directory names under `jobs/ID`; `stages` by stage name.
    checkpoint: Mapped[str | None]
    stages: Mapped[Json | None] = mapped_column(deferred=True)
    previews: Mapped[list[str]] = mapped_column(default=list)
    result: Mapped[Json | None]
    error: Mapped[str | None]
    # The devices of the worker that made the latest claim, such as "cuda:0 (Tesla T4)".
    device: Mapped[str | None]
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]


class WorkerRow(OrmBase):
    """A worker process. It is live until `expires_at`, which it keeps extending."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    hostname: Mapped[str]
    queue: Mapped[str]
    # Each has `name`, `model` and `memory_bytes`. Empty if the device probe failed with `error`.
    devices: Mapped[list[Json]] = mapped_column(JSON)
    error: Mapped[str | None]
    started_at: Mapped[datetime]
    expires_at: Mapped[float]


class DatasetRow(OwnedRow):
    """A dataset. `summary` holds its counts, classes and tags."""

    __tablename__ = "datasets"
    __table_args__ = (Index(None, "owner", "id"),)

    name: Mapped[str]
    # The digest of the zip, for an upload.
    sha256: Mapped[str | None] = mapped_column(index=True)
    # The parent job's id, for the intermediate output of a shard.
    shard_of: Mapped[str | None] = mapped_column(index=True)
    summary: Mapped[Json]
    stored_bytes: Mapped[int] = mapped_column(BigInteger, server_default="0")


class SampleRow(OrmBase):
    """One sample of a dataset. `content` is the serialized `Sample`."""

    __tablename__ = "samples"

    dataset_id: Mapped[str] = mapped_column(
        ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True
    )
    position: Mapped[int] = mapped_column(primary_key=True)
    dropped: Mapped[bool]
    content: Mapped[Json]


class ModelRow(OwnedRow):
    """A generator or detector. Its card and weights are under `models/ID`."""

    __tablename__ = "models"
    __table_args__ = (UniqueConstraint("owner", "name"),)

    name: Mapped[str]
    stored_bytes: Mapped[int] = mapped_column(BigInteger, server_default="0")

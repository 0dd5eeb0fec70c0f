"""Database connections, sessions and schema migration, for SQLite and Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    create_engine,
    event,
    literal_column,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session, sessionmaker

from sarsynth.core.errors import InputError, StorageError, is_disk_full
from sarsynth.core.settings import Settings
from sarsynth.core.storage.reserve import DiskReserve, check_free_space

TRANSIENT_ERRORS = (OperationalError, PoolTimeoutError, StorageError)

# Key of a Postgres advisory lock: any number that other applications are unlikely to use.
_MIGRATION_LOCK_ID = 0x5A5
_UNIX_TIME_SQL = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
}
# The Postgres engine autocommits by default, since under READ COMMITTED each statement of a read
# would see its own snapshot anyway. These execution options turn transactions on.
_TRANSACTION_OPTIONS: dict[str, dict[str, Any]] = {
    "sqlite": {},
    "postgresql": {"isolation_level": "READ COMMITTED"},
}
# Without this timeout, a process that is suspended in a transaction holds its locks indefinitely.
_IDLE_TRANSACTION_TIMEOUT_SECONDS = 20
_POSTGRES_POOL_SIZE = 10
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,  # seconds
    "keepalives_idle": 15,  # seconds
    "tcp_user_timeout": 30_000,  # milliseconds
}
_SQLITE_BUSY_TIMEOUT_SECONDS = 60


class Database:
    """A connection pool with three session factories, each used as a context manager.

    - `read()`: queries. On Postgres they run outside a transaction.
    - `stream()`: queries with `yield_per`, whose server-side cursor needs a transaction.
    - `write()`: a transaction that commits when the block ends.

    `now` is a SQL expression for the database's Unix time in seconds. Leases use it, because the
    workers' clocks may disagree. Raises `InputError` for an unsupported `settings.database_url`.
    """

    def __init__(self, settings: Settings) -> None:
        self._home = settings.home
        self.engine = _create_engine(settings.database_url or f"sqlite:///{self._home}/sarsynth.db")
        dialect = self.engine.dialect.name
        transactional_engine = self.engine.execution_options(**_TRANSACTION_OPTIONS[dialect])
        write_engine = transactional_engine.execution_options(writes=True)
        self.read = sessionmaker(self.engine, expire_on_commit=False)
        self.stream = sessionmaker(transactional_engine)
        self.write = sessionmaker(write_engine, expire_on_commit=False).begin
        self.now: ColumnElement[float] = literal_column(f"({_UNIX_TIME_SQL[dialect]})")
        self._sqlite_path = Path(str(self.engine.url.database)) if dialect == "sqlite" else None
        self._reserve = DiskReserve(self._sqlite_path) if self._sqlite_path else None

    @contextmanager
    def write_with_reserve(self, is_bulk: bool = False) -> Iterator[Session]:
        """Like `write`, but on SQLite it also succeeds on a full disk.

        Use it only for transactions that recover from a full disk, such as deleting data or
        ending a job: any other would consume the reserve. Pass `is_bulk` if the number of changed
        rows is unbounded.
        """
        released_reserve = self._reserve.release(is_bulk) if self._reserve else nullcontext()
        with released_reserve, self.write() as session:
            yield session

    def refill_reserve(self) -> None:
        """Grow SQLite's disk reserve, after the database has grown or space was freed."""
        if self._reserve:
            self._reserve.refill()

    def check_free_space(self) -> None:
        """Raise `OSError` if SQLite's disk is full. Postgres does not report its free space."""
        if self._sqlite_path:
            check_free_space(self._sqlite_path.parent)

    def migrate(self) -> None:
        """Upgrade the schema to the latest revision. Concurrent processes may call it.

        Raises `InputError` if the database is unreachable or has an unknown revision.
        """
        try:
            with FileLock(self._home / "migrate.lock"):
                self._upgrade_schema()
                self.refill_reserve()
        except OperationalError as error:
            raise InputError(f"cannot open the database: {error.orig}") from None
        except CommandError as error:
            raise InputError(f"a newer sarsynth wrote the database; upgrade: {error}") from None

    def ping(self) -> None:
        """Run a trivial query. Raises one of `TRANSIENT_ERRORS` if the database is unreachable."""
        with self.read() as session:
            session.execute(text("SELECT 1"))

    def _upgrade_schema(self) -> None:
        config = Config()
        config.set_main_option("script_location", "sarsynth:migrations")
        with self.write_with_reserve() as session:
            if self.engine.dialect.name == "postgresql":
                session.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})"))
            config.attributes["connection"] = session.connection()
            config.attributes["home"] = self._home
            command.upgrade(config, "head")


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` is a database or storage outage, after which a retry may succeed.

    A full disk is not transient, because it lasts until the user frees space.
    """
    is_disconnected = isinstance(error, DBAPIError) and error.connection_invalidated
    return (is_disconnected or isinstance(error, TRANSIENT_ERRORS)) and not is_disk_full(error)


def _create_engine(database_url: str) -> Engine:
    with suppress(ArgumentError):
        url = make_url(database_url)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return _create_postgres_engine(url.set(drivername="postgresql+psycopg"))
        if url.get_backend_name() == "sqlite" and url.database:
            Path(url.database).parent.mkdir(parents=True, exist_ok=True)
            return _create_sqlite_engine(url)
    # The message omits the value, which may contain a password.
    raise InputError("SARSYNTH_DATABASE_URL must be a postgresql:// URL or an SQLite file")


def _create_postgres_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        pool_pre_ping=True,
        pool_size=_POSTGRES_POOL_SIZE,
        max_overflow=0,
        connect_args=_POSTGRES_TIMEOUTS,
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        connection.execute(
            f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_TIMEOUT_SECONDS}s'"
        )
        connection.commit()

    return engine


def _create_sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url, connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_SECONDS, "isolation_level": None}
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        # Upgrading a read transaction to a write ignores the busy timeout, so a writer locks first.
        is_writer = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer else "BEGIN")

    return engine

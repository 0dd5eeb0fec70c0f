"""The Celery app. A message contains only a job id; all job state is in the database."""

import logging
import sqlite3
import ssl
from contextlib import closing
from pathlib import Path

from celery import Celery
from filelock import FileLock
from kombu import Queue
from kombu.transport import sqlalchemy

from sarsynth.core.errors import is_disk_full
from sarsynth.core.settings import Settings

QUEUES = ("interactive", "long")
# Holds messages of the `long` queue's jobs that are reserved for GPU workers; see `routing`.
GPU_QUEUE = "long-gpu"
TASK_NAME = "sarsynth.run"

_SOCKET_TIMEOUT_SECONDS = 10
_CONNECT_TIMEOUT_SECONDS = 2
_SQLITE_BUSY_TIMEOUT_SECONDS = 30

logger = logging.getLogger(__name__)


class _SessionClosingChannel(sqlalchemy.Channel):  # type: ignore[misc]
    def close(self) -> None:
        super().close()
        # Kombu leaves this to the garbage collector, and an idle process exhausts its pool first.
        self.session.close()


class FastPollingTransport(sqlalchemy.Transport):  # type: ignore[misc]
    """Kombu's SQLAlchemy transport, polling every 50 ms."""

    Channel = _SessionClosingChannel
    # As a transport option, this would be passed to SQLAlchemy, which rejects it.
    polling_interval = 0.05


class Broker:
    """The message queues: at `settings.broker_url`, or else in `broker.db` in the home directory.

    `app` is the Celery app, on which a worker registers the task `TASK_NAME`.
    """

    def __init__(self, settings: Settings) -> None:
        self.app = Celery("sarsynth", set_as_current=False)
        self.app.conf.update(
            task_queues=[Queue(name, routing_key=name) for name in (*QUEUES, GPU_QUEUE)],
            task_default_queue=QUEUES[0],
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
        )
        self._sqlite_path: Path | None = None
        if settings.broker_url:
            self._configure_url(settings.broker_url)
        else:
            self._sqlite_path = settings.home / "broker.db"
            self._configure_sqlite(self._sqlite_path)

    def send(self, job_id: str, queue: str) -> None:
        """Publish `job_id`. A failure is only logged, since the sweeper resends lost messages."""
        try:
            self.app.send_task(TASK_NAME, (job_id,), queue=queue)
        except Exception as error:
            logger.warning("job %s stays queued until the broker is reachable: %s", job_id, error)

    def get_queue_length(self, queue: str) -> int:
        """Return the number of undelivered messages. Raises if the broker is unreachable."""
        with self.app.connection_for_write() as connection:
            return int(connection.default_channel.queue_declare(queue).message_count)

    def delete_delivered_messages(self) -> None:
        """Delete the rows that the SQLite transport keeps for delivered messages."""
        if self._sqlite_path is None:
            return
        try:
            _execute_sql(self._sqlite_path, "DELETE FROM kombu_message WHERE NOT visible")
        except sqlite3.OperationalError as error:
            # The rest of the sweep must still run on a full disk, because it frees space.
            if not is_disk_full(error):
                raise

    def _configure_url(self, url: str) -> None:
        transport_options = {
            "socket_timeout": _SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": _CONNECT_TIMEOUT_SECONDS,
            "max_retries": 0,
        }
        self.app.conf.update(broker_url=url, broker_transport_options=transport_options)
        if "rediss://" in url.lower():
            # Kombu's default is CERT_NONE. `ssl_*` parameters in the URL replace these options,
            # and redis-py's defaults, which also verify, then apply.
            ssl_options = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
            self.app.conf.update(broker_use_ssl=ssl_options)

    def _configure_sqlite(self, path: Path) -> None:
        self.app.conf.update(
            broker_url=f"sqlite:///{path}",
            broker_transport=f"{__name__}:{FastPollingTransport.__name__}",
            broker_transport_options={"connect_args": {"timeout": _SQLITE_BUSY_TIMEOUT_SECONDS}},
        )
        # The first use creates the tables and the queues, which two processes must not both do.
        with FileLock(path.with_suffix(".lock")):
            _execute_sql(path, "PRAGMA journal_mode = WAL")
            for queue in (*QUEUES, GPU_QUEUE):
                self.get_queue_length(queue)


def _execute_sql(path: Path, statement: str) -> None:
    connection = sqlite3.connect(path, timeout=_SQLITE_BUSY_TIMEOUT_SECONDS, isolation_level=None)
    with closing(connection):
        connection.execute(statement)

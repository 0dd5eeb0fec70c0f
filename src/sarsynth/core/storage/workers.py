"""The registrations of live worker processes, which all owners share."""

from collections.abc import Sequence

from sqlalchemy import delete, select

from sarsynth.core.storage.database import Database
from sarsynth.core.storage.tables import WorkerRow


class WorkerRepository:
    """A worker is live until `lease_seconds` after its latest call of `register`."""

    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database = database
        self._lease_seconds = lease_seconds

    def register(self, worker: WorkerRow) -> None:
        """Insert `worker`, or replace the row with its id, and set the row's `expires_at`."""
        with self._database.write() as session:
            now = session.execute(select(self._database.now)).scalar_one()
            session.merge(worker).expires_at = now + self._lease_seconds

    def unregister(self, worker_id: str) -> None:
        """Delete the worker's registration, if it has one."""
        with self._database.write() as session:
            session.execute(delete(WorkerRow).filter_by(id=worker_id))

    def list_live(self) -> Sequence[WorkerRow]:
        """Return the workers whose registration has not expired, by hostname and queue."""
        query = (
            select(WorkerRow)
            .where(WorkerRow.expires_at >= self._database.now)
            .order_by(WorkerRow.hostname, WorkerRow.queue, WorkerRow.id)
        )
        with self._database.read() as session:
            return session.scalars(query).all()

"""Persistence of jobs, datasets, models and API keys. No other package uses SQL.

`Store` is the entry point. Rows are in SQLite or Postgres, and files are in the home directory or
in object storage. `StorageTransaction` keeps the two consistent.
"""

import copy
from pathlib import Path

from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.settings import Settings
from sarsynth.core.storage.api_keys import ApiKeyRepository
from sarsynth.core.storage.database import Database
from sarsynth.core.storage.datasets import DatasetRepository
from sarsynth.core.storage.file_storage import FileStorage
from sarsynth.core.storage.jobs import JobRepository
from sarsynth.core.storage.maintenance import Maintenance
from sarsynth.core.storage.models import ModelRepository
from sarsynth.core.storage.names import NameRepository
from sarsynth.core.storage.owner_scope import IdempotencyKey, OwnerScope
from sarsynth.core.storage.tables import LOCAL_OWNER
from sarsynth.core.storage.workers import WorkerRepository


class Store:
    """Opens the database and the file storage, and applies pending migrations.

    `datasets`, `models` and `jobs` are restricted to one owner: `local`, or the one passed to
    `for_owner`. Raises `InputError` if a URL in `settings` is unsupported or the database cannot
    be opened.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.files = FileStorage(settings)
        self.database = Database(settings)
        self.database.migrate()
        self.api_keys = ApiKeyRepository(self.database)
        self.workers = WorkerRepository(self.database, settings.lease_seconds)
        self.maintenance = Maintenance(self.database, self.files, settings.scorer_cache_directory)
        self.architectures = ArchitectureRegistry(settings.detectors_directory)
        self._create_repositories(LOCAL_OWNER, None)

    def for_owner(self, owner: str, idempotency_key: IdempotencyKey | None = None) -> Store:
        """Return a view of `owner`'s resources that shares this store's connections.

        With `idempotency_key`, creating a resource raises `DuplicateRequestError` if an earlier
        request with that key has created one.
        """
        store = copy.copy(self)
        store._create_repositories(owner, idempotency_key)
        return store

    def find_pretrained_checkpoint(self, name: str) -> Path | None:
        """Return the path of the operator's Stable Diffusion checkpoint `name`, if it exists."""
        path = self.settings.pretrained_directory / name
        return path.resolve() if path.exists() else None

    def _create_repositories(self, owner: str, idempotency_key: IdempotencyKey | None) -> None:
        self.scope = OwnerScope(self.settings, self.database, self.files, owner, idempotency_key)
        self.datasets = DatasetRepository(self.scope)
        self.names = NameRepository(self.scope)
        self.models = ModelRepository(self.scope)
        self.jobs = JobRepository(self.scope, self.datasets, self.models)

"""Stored generators and detectors, and the starter models that are bundled with the package."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from sarsynth.core.data.archive import extract_zip
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.errors import ConflictError, NotFoundError
from sarsynth.core.fields import NAME_PATTERN
from sarsynth.core.model_card import CARD_FILE
from sarsynth.core.storage.file_storage import list_file_entries
from sarsynth.core.storage.model_import import read_card, validate_model_directory
from sarsynth.core.storage.owner_scope import OwnerScope
from sarsynth.core.storage.tables import ACTIVE_STATUSES, JobRow, ModelRow, generate_id
from sarsynth.core.storage.transaction import StorageTransaction

_MAX_SUGGESTED_MODELS = 20


@dataclass(frozen=True)
class StoredModel:
    """A stored or starter model. `directory` has only the card until the model is fetched."""

    id: str
    name: str
    directory: Path
    created_at: datetime | None  # None for a starter

    @property
    def card(self) -> GeneratorCard | DetectorCard:
        """The model's card, read from disk on each access."""
        return read_card(self.directory)


@cache
def list_starters() -> dict[str, StoredModel]:
    """Return the starter models by name, in alphabetical order. A starter's id is its name."""
    directories = sorted(path.parent for path in STARTERS_DIRECTORY.glob(f"*/{CARD_FILE}"))
    return {
        directory.name: StoredModel(
            id=directory.name, name=directory.name, directory=directory, created_at=None
        )
        for directory in directories
    }


class ModelRepository:
    """One owner's models, and the starters.

    A method that takes `id_or_name` raises `NotFoundError` if no model matches.
    """

    def __init__(self, scope: OwnerScope) -> None:
        self._scope = scope
        self._database = scope.database
        self._files = scope.files

    def get(self, id_or_name: str) -> StoredModel:
        """Return the model, downloading only its card."""
        if id_or_name in list_starters():
            return list_starters()[id_or_name]
        with self._database.read() as session:
            row = self._get_row(session, id_or_name)
        return self._fetch_cards([row])[0]

    def fetch(self, id_or_name: str) -> Path:
        """Download all files of the model, and return its local directory."""
        model = self.get(id_or_name)
        if id_or_name in list_starters():
            return model.directory
        return self._files.fetch_all(f"models/{model.id}")

    def list_page(self, cursor: str | None, limit: int) -> list[StoredModel]:
        """Return up to `limit` models older than the id `cursor`, newest first; no starters."""
        with self._database.read() as session:
            rows = session.scalars(self._scope.select_newest_first(ModelRow, cursor, limit)).all()
        return self._fetch_cards(rows)

    def check_name_unused(self, name: str) -> None:
        """Raise `ConflictError` if a model has `name`. Active trainings are not considered."""
        with self._database.read() as session:
            self._check_no_model_named(session, name)

    def check_name_available(self, session: Session, name: str) -> None:
        """Raise `ConflictError` if a model has `name`, or an active training has reserved it."""
        self._check_no_model_named(session, name)
        query = select(JobRow.id).filter_by(owner=self._scope.owner, output_key=name)
        if job_id := session.scalar(query.where(JobRow.status.in_(ACTIVE_STATUSES))):
            raise ConflictError(
                f"job {job_id} is training a model named {name!r}; choose another name, "
                "or cancel that job"
            )

    def upload(self, archive: BinaryIO, name: str) -> StoredModel:
        """Validate the model export in the zip `archive`, and store it as `name`.

        Raises `InputError` for invalid content, `ConflictError` if `name` is in use,
        `TooLargeError` at the quota, and `DuplicateRequestError` for a repeated idempotency key.
        """
        with self._database.read() as session:
            self.check_name_available(session, name)
        with (
            self._files.open_scratch_directory() as scratch_directory,
            self._scope.begin_transaction() as transaction,
        ):
            extracted_directory = scratch_directory / "model"
            extract_zip(archive, extracted_directory, self._scope.check_storage_quota)
            row = self.stage_files(transaction, validate_model_directory(extracted_directory), name)
            with transaction.commit() as session:
                self._scope.lock_and_check_idempotency(session)
                self.check_name_available(session, name)
                self._scope.record_idempotency_key(session, self.publish(session, row))
        return self._fetch_cards([row])[0]

    def stage_files(self, transaction: StorageTransaction, directory: Path, name: str) -> ModelRow:
        """Store the files in `directory`. The model is invisible until `publish` is committed."""
        row = ModelRow(id=generate_id(), owner=self._scope.owner, name=name)
        row.stored_bytes = transaction.add_files(f"models/{row.id}", list_file_entries(directory))
        return row

    def publish(self, session: Session, row: ModelRow) -> str:
        """Insert a staged model's row, and return its id. The caller holds the owner's lock.

        Raises `ConflictError` if a model has that name.
        """
        self._check_no_model_named(session, row.name)
        session.add(row)
        self._scope.add_stored_bytes(session, row.stored_bytes)
        return row.id

    def delete(self, id_or_name: str) -> None:
        """Delete the model. Raises `ConflictError` for a starter, or if an active job reads it."""
        if id_or_name in list_starters():
            raise ConflictError("a starter model ships with sarsynth and cannot be deleted")
        with self._scope.begin_transaction() as transaction, transaction.commit() as session:
            self._scope.lock(session)
            row = self._get_row(session, id_or_name)
            # A job that an earlier release queued may list a generator by its name.
            self._scope.check_not_in_use(session, row.id, row.name)
            self._scope.add_stored_bytes(session, -row.stored_bytes)
            session.execute(delete(ModelRow).filter_by(id=row.id))
            transaction.delete_files(f"models/{row.id}")

    def _check_no_model_named(self, session: Session, name: str) -> None:
        if name in list_starters() or self._find_row(session, name):
            raise ConflictError(
                f"a model named {name!r} exists; choose another name, or delete that one"
            )

    def _get_row(self, session: Session, id_or_name: str) -> ModelRow:
        # Postgres rejects some strings, such as one with NUL, so an invalid name is not queried.
        if re.fullmatch(NAME_PATTERN, id_or_name) and (row := self._find_row(session, id_or_name)):
            return row
        query = self._scope.select_newest_first(ModelRow, None, _MAX_SUGGESTED_MODELS)
        names = [*list_starters(), *(row.name for row in session.scalars(query))]
        raise NotFoundError(f"there is no model {id_or_name!r}; try {', '.join(names)}")

    def _find_row(self, session: Session, id_or_name: str) -> ModelRow | None:
        is_match = or_(ModelRow.id == id_or_name, ModelRow.name == id_or_name)
        return session.scalar(select(ModelRow).filter_by(owner=self._scope.owner).where(is_match))

    def _fetch_cards(self, rows: Sequence[ModelRow]) -> list[StoredModel]:
        models = [
            StoredModel(
                id=row.id,
                name=row.name,
                directory=self._files.get_path(f"models/{row.id}"),
                created_at=row.created_at,
            )
            for row in rows
        ]
        self._files.fetch(model.directory / CARD_FILE for model in models)
        return models

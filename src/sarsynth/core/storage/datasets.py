"""Stored datasets. Each is immutable: one row, a row per sample, and files under `datasets/ID`."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import batched, chain
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import ColumnElement, delete, insert, select
from sqlalchemy.orm import Session

from sarsynth.core.data.archive import extract_zip
from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.import_options import ImportOptions
from sarsynth.core.data.loader import IMPORTER_VERSION, load_dataset
from sarsynth.core.data.report import DatasetReport, build_dataset_report
from sarsynth.core.errors import NotFoundError
from sarsynth.core.storage.file_storage import FileEntries
from sarsynth.core.storage.owner_scope import OwnerScope
from sarsynth.core.storage.samples import (
    SampleQuery,
    deserialize_sample,
    iter_sample_files,
    iter_sample_rows,
)
from sarsynth.core.storage.tables import DatasetRow, Json, SampleRow, generate_id
from sarsynth.core.storage.transaction import StorageTransaction

_REPORT_FILE = "report.json"
_ROW_BATCH_SIZE = 1000


@dataclass(frozen=True)
class StagedDataset:
    """A dataset whose files are stored, and whose rows are not yet inserted."""

    row: DatasetRow
    dataset: Dataset


class DatasetRepository:
    """One owner's datasets.

    A method that takes `dataset_id` raises `NotFoundError` if the owner has no such dataset. A
    sample's position is its index in `Dataset.all_samples`.
    """

    def __init__(self, scope: OwnerScope) -> None:
        self._scope = scope
        self._database = scope.database
        self._files = scope.files

    def upload(
        self, archive: BinaryIO, name: str, sha256: str, options: ImportOptions | None = None
    ) -> DatasetRow:
        """Store the dataset in the zip `archive`, whose digest is `sha256`, with its report.

        The report lists the files that the import ignored, and the summary records `options`.
        Raises `InputError` for invalid content, and the errors of `add`.
        """
        options = options or ImportOptions()
        with self._files.open_scratch_directory() as scratch_directory:
            extracted_directory = scratch_directory / "unpacked"
            extracted_directory.mkdir()
            extract_zip(archive, extracted_directory, self._scope.check_storage_quota)
            dataset = load_dataset(extracted_directory, options)
            report_files = _write_report(dataset, scratch_directory)
            return self.add(dataset, name, sha256, report_files, import_options=options)

    def add(
        self,
        dataset: Dataset,
        name: str,
        sha256: str | None = None,
        extra_files: FileEntries = (),
        import_options: ImportOptions | None = None,
    ) -> DatasetRow:
        """Store `dataset` and `extra_files` atomically. An upload has `sha256` and its options.

        Raises `TooLargeError` at the storage quota, and `DuplicateRequestError` for a repeated
        idempotency key.
        """
        with self._scope.begin_transaction() as transaction:
            staged = self.stage_files(
                transaction, dataset, name, sha256=sha256, extra_files=extra_files
            )
            if import_options is not None:
                staged.row.summary |= {
                    "import_options": import_options.model_dump(mode="json"),
                    "import_key": _compute_import_key(import_options),
                }
            self._scope.check_storage_quota(staged.row.stored_bytes)
            with transaction.commit() as session:
                self._scope.lock_and_check_idempotency(session)
                self._scope.record_idempotency_key(session, self.publish(session, staged))
        return staged.row

    def stage_files(
        self,
        transaction: StorageTransaction,
        dataset: Dataset,
        name: str,
        *,
        sha256: str | None = None,
        shard_of: str | None = None,
        extra_files: FileEntries = (),
    ) -> StagedDataset:
        """Store the files of `dataset`, which stays invisible until `publish` is committed."""
        row = DatasetRow(
            id=generate_id(),
            owner=self._scope.owner,
            name=name,
            sha256=sha256,
            shard_of=shard_of,
            summary=_build_summary(dataset),
        )
        files = chain(iter_sample_files(dataset), extra_files)
        row.stored_bytes = transaction.add_files(f"datasets/{row.id}", files)
        return StagedDataset(row, dataset)

    def publish(self, session: Session, staged: StagedDataset) -> str:
        """Insert the dataset's rows, add its size to the owner's usage, and return its id."""
        session.add(staged.row)
        session.flush()
        sample_rows = iter_sample_rows(staged.row.id, staged.dataset)
        for batch in batched(sample_rows, _ROW_BATCH_SIZE, strict=False):
            session.execute(insert(SampleRow), list(batch))
        self._scope.add_stored_bytes(session, staged.row.stored_bytes)
        return staged.row.id

    def get_report(self, dataset_id: str) -> DatasetReport:
        """Return the report. Except for an upload, the first call computes and stores it."""
        path = self._get_directory(self.get(dataset_id).id) / _REPORT_FILE
        with suppress(FileNotFoundError):
            self._files.fetch([path])
        if not path.exists():
            with self._files.open_scratch_directory() as scratch_directory:
                report_files = _write_report(self.fetch(dataset_id), scratch_directory)
                try:
                    self._files.store_files(f"datasets/{dataset_id}", report_files)
                finally:
                    self._clean_up_if_deleted(dataset_id)
        return DatasetReport.model_validate_json(path.read_bytes())

    def get(self, dataset_id: str) -> DatasetRow:
        """Return the dataset's row, without its samples."""
        with self._database.read() as session:
            return self._get_row(session, dataset_id)

    def list_page(
        self,
        cursor: str | None,
        limit: int,
        sha256: str | None,
        import_options: ImportOptions | None = None,
    ) -> Sequence[DatasetRow]:
        """Return up to `limit` datasets older than the id `cursor`, newest first.

        With `sha256`, only uploads of that zip. With `import_options`, only uploads that the
        current importer read with those options, so that a new upload would give the same dataset.
        The outputs of shards are never listed.
        """
        query = self._scope.select_newest_first(DatasetRow, cursor, limit).filter_by(shard_of=None)
        if sha256:
            query = query.filter_by(sha256=sha256)
        if import_options is not None:
            import_key = _compute_import_key(import_options)
            query = query.where(DatasetRow.summary["import_key"].as_string() == import_key)
        with self._database.read() as session:
            return session.scalars(query).all()

    def load(self, dataset_id: str, positions: range | None = None) -> Dataset:
        """Return all samples, or those in the contiguous range `positions`, without downloading.

        With object storage, the image paths may not exist until `fetch_images` is called.
        """
        query = select(SampleRow.content).filter_by(dataset_id=dataset_id)
        if positions is not None:
            query = query.where(SampleRow.position.between(positions.start, positions.stop - 1))
        query = query.order_by(SampleRow.position).execution_options(yield_per=_ROW_BATCH_SIZE)
        with self._database.stream() as session:
            row = self._get_row(session, dataset_id)
            directory = self._get_directory(row.id)
            samples = (deserialize_sample(directory, content) for content in session.scalars(query))
            return Dataset(samples, _load_class_table(row.summary))

    def fetch(self, dataset_id: str, positions: range | None = None) -> Dataset:
        """Like `load`, and download the images that are not on local disk."""
        dataset = self.load(dataset_id, positions)
        self.fetch_images(dataset.all_samples)
        return dataset

    def fetch_images(self, samples: Iterable[Sample]) -> None:
        """Download the images of stored `samples` that are not on local disk."""
        self._files.fetch(sample.image for sample in samples)

    def list_samples(
        self, dataset_id: str, query: SampleQuery, after: int, limit: int
    ) -> dict[int, Sample]:
        """Return up to `limit` samples by position, in the order of `query`.

        The page starts after the sample at position `after`, or at the beginning if that is -1.
        """
        with self._database.read() as session:
            directory = self._get_directory(self._get_row(session, dataset_id).id)
            rows = session.execute(query.select_after(dataset_id, after).limit(limit))
            return {position: deserialize_sample(directory, content) for position, content in rows}

    def get_sample(self, dataset_id: str, position: int) -> Sample:
        """Return one sample, without downloading it. Raises `NotFoundError` if out of range."""
        with self._database.read() as session:
            directory = self._get_directory(self._get_row(session, dataset_id).id)
            row = session.get(SampleRow, (dataset_id, position))
            if row is None:
                raise NotFoundError(f"the dataset has no sample {position}")
            return deserialize_sample(directory, row.content)

    def delete(self, dataset_id: str) -> None:
        """Delete the dataset. Raises `ConflictError` if a queued or running job reads it."""
        with self._scope.begin_transaction() as transaction, transaction.commit() as session:
            self._scope.lock(session)
            self._scope.check_not_in_use(session, self._get_row(session, dataset_id).id)
            self._delete_matching(session, transaction, DatasetRow.id == dataset_id)

    def drop_shard_datasets(
        self, job_id: str, session: Session, transaction: StorageTransaction
    ) -> None:
        """Delete the datasets that the shards of job `job_id` produced, within `transaction`."""
        self._delete_matching(session, transaction, DatasetRow.shard_of == job_id)

    def _clean_up_if_deleted(self, dataset_id: str) -> None:
        """Remove files that were written during a delete, and raise `NotFoundError` in that case.

        A delete removes the row before the files, so if the row still exists, it will remove these.
        """
        try:
            self.get(dataset_id)
        except NotFoundError:
            with self._scope.begin_transaction() as transaction, transaction.commit():
                transaction.delete_files(f"datasets/{dataset_id}")
            raise

    def _delete_matching(
        self, session: Session, transaction: StorageTransaction, condition: ColumnElement[bool]
    ) -> None:
        statement = delete(DatasetRow).where(condition)
        rows = session.execute(statement.returning(DatasetRow.id, DatasetRow.stored_bytes)).all()
        self._scope.add_stored_bytes(session, -sum(stored_bytes for _, stored_bytes in rows))
        for dataset_id, _ in rows:
            transaction.delete_files(f"datasets/{dataset_id}")

    def _get_row(self, session: Session, dataset_id: str) -> DatasetRow:
        return self._scope.get_row(session, DatasetRow, "dataset", dataset_id)

    def _get_directory(self, dataset_id: str) -> Path:
        return self._files.get_path(f"datasets/{dataset_id}")


def _write_report(dataset: Dataset, scratch_directory: Path) -> FileEntries:
    path = scratch_directory / _REPORT_FILE
    path.write_text(build_dataset_report(dataset, scratch_directory).model_dump_json(), "utf-8")
    return [(_REPORT_FILE, path)]


def _compute_import_key(options: ImportOptions) -> str:
    """Return a digest of everything except the zip that determines the result of an import."""
    text = f"{IMPORTER_VERSION} {options.model_dump_json(exclude_defaults=True)}"
    return hashlib.sha256(text.encode()).hexdigest()


def _build_summary(dataset: Dataset) -> Json:
    return {
        "samples": len(dataset),
        "labelled": sum(sample.boxes is not None for sample in dataset),
        "dropped": len(dataset.all_samples) - len(dataset),
        "boxes": sum(len(sample.boxes or ()) for sample in dataset),
        "splits": dict(Counter(sample.split for sample in dataset if sample.split)),
        "classes": dataset.classes,
        "tags": dataset.tags,
        "class_table": asdict(dataset.get_complete_class_table()),
    }


def _load_class_table(summary: Json) -> ClassTable:
    # A summary without a table falls back to `classes`, which keeps its exports' class indices.
    table = summary.get("class_table", {"names": summary["classes"], "coco_ids": {}})
    return ClassTable(tuple(table["names"]), table["coco_ids"])

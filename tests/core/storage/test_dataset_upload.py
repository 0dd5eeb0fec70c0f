"""Uploads with import options, and the stored report."""

import io

import pytest

from sarsynth.core.data.import_options import ImportOptions
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import NotFoundError
from sarsynth.core.storage.file_storage import FileStorage
from tests.core.data.dataset_files import DOTA_LINE, write_files
from tests.support.factories import zip_directory

SHA256 = "0" * 64


def test_upload_stores_ignored_files_and_skipped_boxes(store, tmp_path):
    files = {"a.png": None, "a.txt": DOTA_LINE + "5 5 5 5 5 5 5 5 car", "README.md": "About"}
    archive = io.BytesIO(zip_directory(write_files(tmp_path / "in", files)))
    row = store.datasets.upload(archive, "a", SHA256, ImportOptions(skip_invalid_boxes=True))
    report = store.datasets.get_report(row.id)
    assert [file.path for file in report.ignored_files] == ["README.md"]
    assert [box.location for box in report.skipped_boxes] == ["a.txt, line 2"]
    assert store.datasets.get(row.id).summary["import_options"]["skip_invalid_boxes"]


def test_list_page_matches_only_uploads_with_the_same_import_options(store, toy_data):
    datasets, content = store.datasets, zip_directory(toy_data)
    # The first release stored the digest of the zip and no options.
    old_id = datasets.add(load_dataset(toy_data), "old", SHA256).id
    default_id = datasets.upload(io.BytesIO(content), "default", SHA256).id
    unlabeled_id = datasets.upload(
        io.BytesIO(content), "u", SHA256, ImportOptions(labels="none")
    ).id

    def list_ids(options):
        return {row.id for row in datasets.list_page(None, 10, SHA256, options)}

    assert list_ids(None) == {old_id, default_id, unlabeled_id}
    assert list_ids(ImportOptions(labels="auto")) == {default_id}
    assert list_ids(ImportOptions(labels="none")) == {unlabeled_id}
    assert list_ids(ImportOptions(band=2)) == set()


def test_get_report_leaves_no_file_after_a_concurrent_delete(store, toy_data, monkeypatch):
    dataset_id = store.datasets.add(load_dataset(toy_data), "toy").id
    store_files = FileStorage.store_files

    def delete_and_store_files(*arguments):
        store.datasets.delete(dataset_id)
        return store_files(*arguments)

    monkeypatch.setattr(FileStorage, "store_files", delete_and_store_files)
    with pytest.raises(NotFoundError):
        store.datasets.get_report(dataset_id)
    assert not store.files.get_path(f"datasets/{dataset_id}").exists()

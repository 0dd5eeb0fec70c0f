"""Deletions and listings, on a moto server and in the home directory."""

import json
import os
import uuid

import pytest
import s3fs

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from tests.support.servers import S3_BUCKET, start_s3_server


@pytest.fixture(scope="module")
def s3():
    """A client of the moto server."""
    with start_s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def store(s3, prefix, tmp_path):
    store = Store(Settings(home=tmp_path, storage_url=f"s3://{S3_BUCKET}/{prefix}"))
    yield store
    store.database.engine.dispose()


def list_keys(s3, prefix):
    listing = s3.call_s3("list_objects_v2", Bucket=S3_BUCKET, Prefix=prefix)
    return [item["Key"] for item in listing.get("Contents", [])]


def test_denied_deletion_is_retried_and_does_not_block_other_deletions(
    s3, prefix, store, toy_data, caplog
):
    dataset_ids = [store.datasets.add(load_dataset(toy_data), "real").id for _ in range(2)]
    paths = [f"{prefix}/datasets/{dataset_id}" for dataset_id in dataset_ids]

    def deny_deletion(path):
        statement = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject"}
        statement["Resource"] = f"arn:aws:s3:::{S3_BUCKET}/{path}/*"
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        s3.call_s3("put_bucket_policy", Bucket=S3_BUCKET, Policy=policy)

    deny_deletion(f"{prefix}/datasets")
    for dataset_id in dataset_ids:
        store.datasets.delete(dataset_id)
    assert all(list_keys(s3, path) for path in paths) and "s3:DeleteObject" in caplog.text
    deny_deletion(paths[0])
    store.maintenance.collect_garbage()
    assert list_keys(s3, paths[0]) and not list_keys(s3, paths[1])
    s3.call_s3("delete_bucket_policy", Bucket=S3_BUCKET)
    store.maintenance.collect_garbage()
    assert not list_keys(s3, prefix)


@pytest.mark.parametrize("marker", ["", "unet/", "unet", "empty/"])
def test_directory_marker_is_not_fetched_but_is_deleted(s3, prefix, store, marker):
    for name, content in ((marker, b""), ("unet/config.json", b"{}")):
        s3.call_s3("put_object", Bucket=S3_BUCKET, Key=f"{prefix}/models/m/{name}", Body=content)
    directory = store.files.fetch_all("models/m")
    assert [path for path in directory.rglob("*") if path.is_file()] == [
        directory / "unet/config.json"
    ]
    store.files.delete_files("models/m")
    assert not list_keys(s3, prefix)


def test_denied_deletion_in_the_home_directory_is_retried(tmp_path, toy_data, monkeypatch):
    store = Store(Settings(home=tmp_path))
    dataset_id = store.datasets.add(load_dataset(toy_data), "real").id

    def deny_deletion(path, **_):
        raise PermissionError(path)

    with monkeypatch.context() as patch:  # File modes do not restrict root.
        patch.setattr(os, "unlink", deny_deletion)
        store.datasets.delete(dataset_id)
    assert store.files.get_path(f"datasets/{dataset_id}").exists()
    store.maintenance.collect_garbage()
    assert not store.files.get_path(f"datasets/{dataset_id}").exists()
    store.database.engine.dispose()

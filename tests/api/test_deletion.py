"""Reads that race with a delete."""

from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.storage.datasets import DatasetRepository
from sarsynth.core.storage.models import ModelRepository


def delete_after_call(monkeypatch, owner, method_name, delete):
    """Make `delete` run right after the next call of the method returns."""
    method = getattr(owner, method_name)

    def call_then_delete(*args, **kwargs):
        monkeypatch.setattr(owner, method_name, method)
        result = method(*args, **kwargs)
        delete()
        return result

    monkeypatch.setattr(owner, method_name, call_then_delete)


@pytest.mark.parametrize(
    ("method", "path", "preceding_call"),
    [
        ("GET", "export", "load"),
        ("GET", "sheet", "load"),
        ("GET", "samples/0/image", "get_sample"),
        ("GET", "samples/0/original", "get_sample"),
        ("POST", "edits", "load"),
    ],
)
def test_dataset_read_during_delete_returns_404(
    client, store, dataset_id, monkeypatch, method, path, preceding_call
):
    delete_after_call(
        monkeypatch, DatasetRepository, preceding_call, lambda: store.datasets.delete(dataset_id)
    )
    edits = {"decisions": [{"sample": 0, "keep": False}]}
    response = client.request(method, f"/v1/datasets/{dataset_id}/{path}", json=edits)
    assert response.status_code == 404
    assert not list((store.settings.home / "scratch").iterdir())


@pytest.mark.parametrize(
    ("method", "path", "preceding_call", "status"),
    [
        ("GET", "models/own/export", "fetch", 404),
        ("GET", "models/own", "get", 404),
        ("GET", "models", "list_page", 200),
        ("POST", "generations", "get", 422),
    ],
)
def test_model_read_during_delete_finds_no_model(
    client, store, model_id, monkeypatch, method, path, preceding_call, status
):
    delete_after_call(
        monkeypatch, ModelRepository, preceding_call, lambda: store.models.delete(model_id)
    )
    response = client.request(method, f"/v1/{path}", json={"model": "own", "boxes": []})
    assert response.status_code == status


def test_report_during_delete_returns_404(client, store, toy_data, monkeypatch):
    # With two splits the report reads the images; only an upload has a stored report.
    first, *others = load_dataset(toy_data)
    samples = [replace(first, split="val"), *(replace(s, split="train") for s in others)]
    dataset_id = store.datasets.add(Dataset(samples), "two splits").id
    delete_after_call(
        monkeypatch, DatasetRepository, "load", lambda: store.datasets.delete(dataset_id)
    )
    assert client.get(f"/v1/datasets/{dataset_id}/report").status_code == 404


def test_partly_deleted_model_is_not_exported(client, store, model_id, monkeypatch):
    def delete_all_but_directory():
        directory = store.models.get(model_id).directory
        store.models.delete(model_id)
        directory.mkdir()

    delete_after_call(monkeypatch, ModelRepository, "fetch", delete_all_but_directory)
    assert client.get("/v1/models/own/export").status_code == 404

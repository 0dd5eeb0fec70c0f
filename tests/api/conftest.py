"""Fixtures for an API that runs in the test process, without workers."""

import pytest
from fastapi.testclient import TestClient

from sarsynth.api.app import create_app
from sarsynth.core.settings import Settings
from sarsynth.core.storage.models import list_starters
from tests.support.factories import zip_directory


@pytest.fixture
def client(tmp_path):
    """A client of an API in this process, without workers."""
    app = create_app(Settings(home=tmp_path / "home"))
    yield TestClient(app, base_url="http://127.0.0.1", raise_server_exceptions=False)
    app.state.store.database.engine.dispose()


@pytest.fixture
def store(client):
    return client.app.state.store


@pytest.fixture
def dataset_id(client, toy_data):
    return client.post("/v1/datasets", files={"file": zip_directory(toy_data)}).json()["id"]


@pytest.fixture
def model_id(client):
    archive = zip_directory(list_starters()["ships"].directory)
    return client.post("/v1/models", files={"file": archive}, data={"name": "own"}).json()["id"]

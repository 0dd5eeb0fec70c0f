"""Fixtures for a store and a running service, on SQLite and on Postgres with Redis."""

import uuid

import pytest

from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from tests.support.factories import zip_directory
from tests.support.servers import create_redis_server, start_postgres, start_service


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def new_postgres_database(postgres):
    """A function that creates an empty database and returns its URL."""
    return lambda: postgres.create_database(f"db{uuid.uuid4().hex}")


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def backend_settings(request, backend):
    """The database and broker settings of the shared `service`."""
    if backend == "sqlite":
        yield {}
        return
    database_url = request.getfixturevalue("new_postgres_database")()
    with create_redis_server() as broker:
        yield {"database_url": database_url, "broker_url": broker.url}


@pytest.fixture
def store(request, backend, tmp_path):
    """An empty store, with no API or worker."""
    database_url = None
    if backend == "postgres":
        database_url = request.getfixturevalue("new_postgres_database")()
    store = Store(Settings(home=tmp_path / "home", database_url=database_url))
    yield store
    store.database.engine.dispose()


@pytest.fixture(scope="session")
def service(tmp_path_factory, backend_settings, toy_model):
    """A client of a service with both workers, which has `toy_model` under the name `toy`."""
    home = tmp_path_factory.mktemp("home")
    with start_service(home, lease_seconds=4, checkpoint_seconds=0.5, **backend_settings) as client:
        client.upload(zip_directory(toy_model), "/v1/models", name="toy")
        yield client


@pytest.fixture(scope="session")
def toy_id(service, toy_data):
    """The id of `toy_data` in `service`."""
    return service.upload(zip_directory(toy_data))

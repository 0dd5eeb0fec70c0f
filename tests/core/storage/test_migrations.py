"""Upgrades from each earlier schema revision, on each database."""

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, Table, create_engine, insert

from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from sarsynth.core.storage.attempts import Attempt
from sarsynth.core.storage.tables import OrmBase, get_utc_now

QUEUED_JOB = {
    "kind": "generation",
    "queue": "long",
    "status": "queued",
    "spec": {"count": 300},
    "needs": [],
    "attempt": 1,
    "crashes": 0,
    "progress": {"done": 0.5},
    "previews": [],
    "created_at": get_utc_now(),
}


def create_database_with_sharded_job(database_url, home, revision):
    engine = create_engine(database_url)
    config = Config()
    config.set_main_option("script_location", "sarsynth:migrations")
    with engine.begin() as connection:
        config.attributes.update(connection=connection, home=home)
        command.upgrade(config, revision)
        jobs = Table("jobs", MetaData(), autoload_with=connection)
        connection.execute(insert(jobs), QUEUED_JOB | {"id": "a1"})
        connection.execute(insert(jobs), QUEUED_JOB | {"id": "a2", "parent_id": "a1", "shard": 0})
    engine.dispose()


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_upgrade_creates_the_declared_tables_and_keeps_unfinished_jobs(
    tmp_path, request, backend, revision
):
    database_url = f"sqlite:///{tmp_path}/sarsynth.db"
    if backend == "postgres":
        database_url = request.getfixturevalue("new_postgres_database")()
    create_database_with_sharded_job(database_url, tmp_path, revision)

    store = Store(Settings(home=tmp_path, database_url=database_url))
    request.addfinalizer(store.database.engine.dispose)

    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), OrmBase.metadata) == []
    job = store.jobs.get("a1")
    assert (job.spec, job.progress, job.device) == ({"count": 300}, {"done": 0.5}, None)
    shard = Attempt.claim(store, "a2").job
    assert (shard.parent_id, shard.attempt) == ("a1", 2)
    assert store.workers.list_live() == []

"""The ORM tables against the migrations, on each database."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sarsynth.core.storage.tables import OrmBase


def test_migrations_create_the_declared_tables(store):
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), OrmBase.metadata) == []

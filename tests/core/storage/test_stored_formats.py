"""Data that the first release stored, or that is restored from a backup, opens completely.

first_release.zip is a home directory that 0.1.0 wrote. Its `answers.json` has that release's
response for each path, or an image's SHA-256. The model's weights are zero, so that they compress.
"""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, insert, select

from sarsynth.core.data.archive import extract_zip
from tests.support.factories import decode_png, zip_directory
from tests.support.servers import find_executable, start_service


def is_superset(actual, expected):
    """Return whether the JSON value `actual` equals `expected`, apart from additional keys."""
    if isinstance(expected, dict):
        return all(key in actual and is_superset(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_superset, actual, expected, strict=True))
    return actual == expected


def copy_to_postgres(sqlite_path, database_url):
    """Copy a SQLite database to Postgres under the first release's schema, and delete the file."""
    source_engine = create_engine(f"sqlite:///{sqlite_path}")
    target_engine = create_engine(database_url)
    config = Config()
    config.set_main_option("script_location", "sarsynth:migrations")
    metadata = MetaData()
    with source_engine.connect() as source, target_engine.begin() as target:
        config.attributes["connection"] = target
        command.upgrade(config, "0001")
        metadata.reflect(source, only=["jobs", "datasets", "samples", "models"])
        target.exec_driver_sql("SET TIME ZONE 'UTC'")
        for table in metadata.sorted_tables:
            for row in source.execute(select(table)).mappings():
                values = {column: value for column, value in row.items() if value is not None}
                target.execute(insert(table), values)
    source_engine.dispose()
    target_engine.dispose()
    sqlite_path.unlink()


def test_home_directory_of_the_first_release_opens_completely(tmp_path, request, backend):
    extract_zip(Path(__file__).with_name("first_release.zip"), tmp_path)
    expected_responses = json.loads((tmp_path / "answers.json").read_text())
    settings = {}
    if backend == "postgres":
        settings["database_url"] = request.getfixturevalue("new_postgres_database")()
        copy_to_postgres(tmp_path / "sarsynth.db", settings["database_url"])
    with start_service(tmp_path, **settings) as api:
        for path, expected in expected_responses.items():
            response = api.get(path)
            if isinstance(expected, str):
                pixels = decode_png(response.content)
                assert hashlib.sha256(pixels.tobytes()).hexdigest() == expected, path
            else:
                assert is_superset(response.json(), expected), path
        canceled = next(
            job for job in expected_responses["/v1/jobs"]["items"] if job["status"] == "canceled"
        )
        assert api.run_job(f"/v1/jobs/{canceled['id']}/retry")["count"] == 1
        for collection in ("jobs", "datasets", "models"):
            for item in api.get(f"/v1/{collection}").json()["items"]:
                assert (
                    item.get("starter") or api.delete(f"/v1/{collection}/{item['id']}").is_success
                )
            assert not list((tmp_path / collection).iterdir())
        assert "sarsynth_stored_bytes 0.0" in api.get("/metrics").text


def test_restored_backup_has_its_data_keys_and_unfinished_jobs(
    tmp_path, request, backend, toy_data
):
    old_settings = {}
    new_settings = {}
    if backend == "postgres":
        create_database = request.getfixturevalue("new_postgres_database")
        old_settings["database_url"] = create_database()
        new_settings["database_url"] = create_database()
    with start_service(tmp_path / "old", "--no-worker", **old_settings) as api:
        key = api.headers["Authorization"] = f"Bearer {api.create_key('owner')}"
        dataset_id = api.upload(zip_directory(toy_data))
        export = api.get(f"/v1/datasets/{dataset_id}/export").content
        job = api.submit_job("/v1/filterings", dataset_id=dataset_id, steps=["clarity"])
    (tmp_path / "new").mkdir()
    subprocess.run(["tar", "-C", "old", "-cf", "files.tar", "."], cwd=tmp_path, check=True)
    subprocess.run(["tar", "-C", "new", "-xf", "files.tar"], cwd=tmp_path, check=True)
    if backend == "postgres":
        dump = subprocess.check_output(
            [find_executable("pg_dump"), "-Fc", old_settings["database_url"]]
        )
        restore = [find_executable("pg_restore"), "--dbname", new_settings["database_url"]]
        subprocess.run(restore, input=dump, check=True)
    shutil.rmtree(tmp_path / "old")
    with start_service(tmp_path / "new", **new_settings) as api:
        api.headers["Authorization"] = key
        assert api.get(f"/v1/datasets/{dataset_id}/export").content == export
        assert api.wait_for_job(job)["result"]["kept"] == 5

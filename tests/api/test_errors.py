"""The status and the text of problem responses."""

import io
import sqlite3
import tempfile
import zipfile
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.exc import OperationalError

from sarsynth.api.errors import build_problem_response


@pytest.mark.parametrize(
    "path", ["jobs/x", "jobs/x/events", "datasets/%00", "models/%00", "nothing"]
)
def test_unknown_resource_returns_404_problem(client, path):
    assert client.get(f"/v1/{path}").json()["status"] == 404


@pytest.mark.parametrize("path", ["/v1/datasets", "/v1/models"])
@pytest.mark.parametrize(
    ("member_name", "expected_text"),
    [
        pytest.param("船" * 90 + ".png", "274 bytes in UTF-8", id="long name"),
        pytest.param("/".join(["a" * 200] * 30), "File name too long", id="long path"),
        pytest.param("a/" * 1500 + "x.png", "1,501 path components", id="deep path"),
        pytest.param("é.png", r"b'\xff\xff.png' as UTF-8", id="invalid UTF-8"),
    ],
)
def test_invalid_zip_member_name_returns_422(client, path, member_name, expected_text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member_name, b"")
    content = buffer.getvalue().replace("é.png".encode(), b"\xff\xff.png")
    response = client.post(path, files={"file": content}, data={"name": "own"})
    assert response.status_code == 422
    assert expected_text in response.json()["detail"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("path", ["/v1/datasets", "/v1/models"])
def test_full_temporary_directory_returns_507(client, monkeypatch, path):
    def open_full_device(**_):
        return Path("/dev/full").open("r+b")

    monkeypatch.setattr(tempfile, "TemporaryFile", open_full_device)
    response = client.post(path, files={"file": bytes(2**21)}, data={"name": "own"})
    assert response.status_code == 507
    assert "TMPDIR" in response.json()["detail"]


def test_full_sqlite_database_returns_507(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/full.db")
    with engine.connect() as connection:
        connection.execute(text("PRAGMA max_page_count = 1"))
        with pytest.raises(OperationalError) as raised:
            connection.execute(text("CREATE TABLE example (value)"))
    engine.dispose()
    assert raised.value.orig.sqlite_errorcode == sqlite3.SQLITE_FULL
    assert build_problem_response(raised.value).status_code == 507

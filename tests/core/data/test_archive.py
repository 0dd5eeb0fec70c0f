"""Zip extraction and creation."""

import io
import shutil
import zipfile

import pytest

from sarsynth.core import limits
from sarsynth.core.data.archive import extract_zip, iter_files, write_zip
from sarsynth.core.errors import InputError, TooLargeError


def test_iter_files_follows_symlinks_except_to_ancestors(tmp_path, toy_data):
    (tmp_path / "images").symlink_to(toy_data / "images")
    (tmp_path / "again").symlink_to(tmp_path)
    shutil.copy(toy_data / "tags.csv", tmp_path)
    assert len(list(iter_files(tmp_path))) == 7


@pytest.mark.parametrize("name", ["../a.png", "/a.png", "x\\..\\..\\a.png"])
def test_extract_zip_rejects_path_traversal(tmp_path, name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, b"x")
    with pytest.raises(InputError, match="outside"):
        extract_zip(buffer, tmp_path / "inner")
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize("method", ["DEFLATED", "BZIP2", "LZMA", "ZSTANDARD"])
def test_extract_zip_names_the_corrupt_member(tmp_path, method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", getattr(zipfile, f"ZIP_{method}")) as archive:
        archive.writestr("a.txt", "ship " * 500)
    buffer.getbuffer()[39:50] = b"\xff" * 11
    with pytest.raises(InputError, match=r"unpacked: a\.txt"):
        extract_zip(buffer, tmp_path)


def test_extract_zip_checks_size_limit_before_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10)
    buffer = io.BytesIO()
    write_zip([("a", b"123456"), ("b", b"123456")], buffer)
    with pytest.raises(TooLargeError):
        extract_zip(buffer, tmp_path)
    assert not list(tmp_path.iterdir())

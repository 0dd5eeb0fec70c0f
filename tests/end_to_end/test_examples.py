"""The scripts in examples/, against a service with workers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.factories import read_zip, zip_directory
from tests.support.generation_requests import SMALL_REQUEST
from tests.support.servers import build_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(service, tmp_path):
    env = build_environment(tmp_path, url=service.base_url)
    return lambda *command: subprocess.run(command, env=env, cwd=tmp_path, capture_output=True)


def list_synthetic_images(archive):
    return [name for name in read_zip(archive.read_bytes()) if "images/synthetic_" in name]


def test_curl_example_downloads_slices_or_prints_error(run_example, tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(SMALL_REQUEST | {"count": 2}))
    assert run_example(EXAMPLES / "generate.sh", "request.json", "out.zip").returncode == 0
    assert len(list_synthetic_images(tmp_path / "out.zip")) == 2
    (tmp_path / "request.json").write_text(json.dumps(SMALL_REQUEST | {"prompt": "lava"}))
    assert (
        b"was not trained on 'lava'"
        in run_example(EXAMPLES / "generate.sh", "request.json", "x.zip").stderr
    )


def test_python_example_downloads_augmented_dataset(run_example, tmp_path, ships):
    (tmp_path / "in.zip").write_bytes(zip_directory(ships))
    options = json.dumps({"model": "toy", "count": 2, "steps": []})
    process = run_example(sys.executable, EXAMPLES / "augment.py", "in.zip", "out.zip", options)
    assert b"kept 2" in process.stdout and len(list_synthetic_images(tmp_path / "out.zip")) == 2

"""Fuzzes the API with schemathesis, against a service without workers."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.factories import zip_directory
from tests.support.servers import start_service

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@pytest.mark.parametrize(
    ("phases", "examples"),
    [("fuzzing", 8), pytest.param("coverage,fuzzing", 50, marks=pytest.mark.slow)],
)
def test_responses_conform_to_schema_and_are_never_5xx(
    tmp_path, new_postgres_database, toy_data, phases, examples
):
    settings = {"database_url": new_postgres_database(), "max_active_jobs": 10**6}
    with start_service(tmp_path / "home", "--no-worker", **settings) as api:
        dataset_id = api.upload(zip_directory(toy_data))
        job = api.submit_job("/v1/generations", boxes=[])
        # Existing ids avoid 404s, except where a request would delete data or never end.
        (tmp_path / "schemathesis.toml").write_text(
            f'[parameters]\n"path.dataset_id" = "{dataset_id}"\n"path.model_id" = "ships"\n'
            f'"body.dataset_id" = "{dataset_id}"\n"path.job_id" = "{job.rpartition("/")[2]}"\n'
            '"header.prefer" = "wait=0"\n'
            '[[operations]]\ninclude-method = "DELETE"\nparameters = {"path.dataset_id" = "x"}\n'
            '[[operations]]\ninclude-path-regex = "events$"\nparameters = {"path.job_id" = "x"}\n'
        )
        command = [Path(sys.executable).with_name("st"), "run", f"{api.base_url}/openapi.json"]
        command += ["--checks", ",".join(CHECKS), "--phases", phases, "-n", str(examples)]
        command += ["--seed", "1", "--suppress-health-check", "all", "--no-color", "--no-shrink"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-8000:] + process.stderr[-2000:]

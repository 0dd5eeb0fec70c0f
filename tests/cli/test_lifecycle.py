"""Commands that run at the same time, lose their terminal or run out of disk space."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest
import typer.main
from typer.testing import CliRunner

from sarsynth.cli.main import app
from sarsynth.client import ClientError
from sarsynth.client.files import lock_directory
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from tests.support.factories import write_dataset, write_split_dataset, zip_directory
from tests.support.servers import (
    SARSYNTH,
    build_environment,
    run_process,
    start_service,
    wait_until,
)

ENDLESS_TRAINING = ["--name", "endless", "--scene-steps", "1", "--box-steps", "1000000"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """A service without workers, so its jobs stay queued."""
    with start_service(tmp_path_factory.mktemp("home"), "--no-worker") as api:
        yield api


@pytest.fixture
def remote_environment(api, tmp_path):
    return build_environment(tmp_path / "home", url=api.base_url)


def run_command(env, *arguments, **options):
    command = [*SARSYNTH, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, **options)


@contextmanager
def start_queued_command(api, env, *arguments, **options):
    """Yield the process and its job's path, once it displays the job's progress."""
    controller, terminal = pty.openpty()
    command = [*SARSYNTH, *map(str, arguments)]
    with (
        run_process(command, env=env | {"TERM": "xterm"}, stderr=terminal, **options) as process,
        os.fdopen(controller, "rb", buffering=0) as screen,
    ):
        os.close(terminal)
        wait_until(lambda: b"queued" in screen.read(4096))
        yield process, f"/v1/jobs/{api.get('/v1/jobs').json()['items'][0]['id']}"


def list_commands_with_out(command, path=()):
    if any(parameter.name == "out" for parameter in command.params):
        yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands_with_out(subcommand, (*path, name))


@pytest.mark.parametrize(
    "command", list(list_commands_with_out(typer.main.get_command(app))), ids="-".join
)
def test_every_command_rejects_locked_output_directory(command, tmp_path):
    request, out = tmp_path / "request.json", tmp_path / "out"
    request.write_text("{}")
    env = {"SARSYNTH_HOME": str(tmp_path / "home"), "SARSYNTH_URL": None}
    arguments = [*command, str(request), "--out", str(out)]
    arguments += ["--detector", "any"] if command == ("predict",) else []
    with lock_directory(out):
        result = CliRunner().invoke(app, arguments, env=env)
    assert isinstance(result.exception, ClientError)
    assert "another sarsynth command is writing" in str(result.exception)


def test_lock_directory_removes_only_empty_directories_that_it_created(tmp_path):
    (tmp_path / "existing").mkdir()
    with lock_directory(tmp_path / "existing/new/out"):
        pass
    assert list(tmp_path.rglob("*")) == [tmp_path / "existing"]


def test_output_directory_is_locked_until_its_command_is_killed(
    api, remote_environment, tmp_path, toy_data
):
    out = tmp_path / "out"
    arguments = ["filter", toy_data, "--steps", "clarity", "--out", out]
    with start_queued_command(api, remote_environment, *arguments) as (process, _):
        rejected = run_command(remote_environment, "convert", toy_data, "--out", out)
        assert rejected.returncode == 1 and "another sarsynth command" in rejected.stderr
        process.kill()
    assert run_command(remote_environment, "convert", toy_data, "--out", out).returncode == 0
    assert len(load_dataset(out)) == 6 and not list(out.glob(".*"))


def test_output_directory_may_be_named_after_the_dataset_id(
    api, remote_environment, tmp_path, toy_data
):
    dataset_id = api.upload(zip_directory(toy_data))
    run_command(remote_environment, "convert", dataset_id, "--out", dataset_id, cwd=tmp_path)
    assert len(load_dataset(tmp_path / dataset_id)) == 6


def test_full_disk_error_names_the_directory_and_the_remedy(
    api, remote_environment, tmp_path, toy_data
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    env, out = remote_environment | {"TMPDIR": str(tmp_path)}, tmp_path / "out"
    error = run_command(env, "convert", toy_data, "--out", out, preexec_fn=limit_file_size).stderr
    assert f"error: cannot write to {tmp_path} " in error and "TMPDIR" in error
    dataset_id = api.upload(zip_directory(toy_data))
    error = run_command(env, "convert", dataset_id, "--out", out, preexec_fn=limit_file_size).stderr
    assert f"error: cannot write to {out} " in error and f"convert {dataset_id}" in error
    assert not list(tmp_path.iterdir())


def test_sighup_leaves_a_remote_job_active(api, remote_environment, tmp_path, toy_data):
    arguments = ["filter", toy_data, "--steps", "clarity", "--out", tmp_path / "out"]
    with start_queued_command(api, remote_environment, *arguments) as (process, job):
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 143
    assert api.get(job).json()["status"] == "queued"


def test_sigint_cancels_a_remote_job(api, remote_environment, tmp_path, toy_data):
    arguments = ["filter", toy_data, "--steps", "clarity", "--out", tmp_path / "out"]
    with start_queued_command(api, remote_environment, *arguments) as (process, job):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert api.get(job).json()["status"] == "canceled"


def test_sighup_is_ignored_under_nohup(api, remote_environment, tmp_path, toy_data):
    arguments = ["filter", toy_data, "--steps", "clarity", "--out", tmp_path / "out"]
    options = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    with start_queued_command(api, remote_environment, *arguments, **options) as (process, job):
        process.send_signal(signal.SIGHUP)
        api.post(f"{job}/cancel")
        assert process.wait(60) == 1  # Status 1 reports the canceled job; SIGHUP gives 143.


def test_closing_the_terminal_cancels_an_embedded_job(tmp_path, toy_data):
    command = [*SARSYNTH, "train", "generator", toy_data, *ENDLESS_TRAINING]
    controller, terminal = pty.openpty()
    env = build_environment(tmp_path) | {"TERM": "xterm"}
    with run_process(command, env=env, preexec_fn=lambda: os.login_tty(terminal)) as process:
        os.close(terminal)
        wait_until(lambda: b"queued" in os.read(controller, 4096))
        workers = psutil.Process(process.pid).children()
        os.close(controller)
        process.wait(60)
    assert workers and not any(worker.is_running() for worker in workers)
    store = Store(Settings(home=tmp_path))
    assert [job.status for job in store.jobs.list_page(None, 10, None)] == ["canceled"]
    store.database.engine.dispose()


def test_embedded_evaluate_runs_only_its_own_shards_and_warns_of_overlap(api, tmp_path):
    data = write_split_dataset(tmp_path / "data", train=4, val=1, test=3)
    shutil.copy(min((data / "train").rglob("*.png")), min((data / "test").rglob("*.png")))
    dataset_id = api.upload(zip_directory(data))
    abandoned = api.submit_job(
        "/v1/trainings", dataset_id=dataset_id, name="endless", box_steps=10**6
    )
    options = ["--steps", "1", "--seeds", "2", "--no-quality"]
    options += ["--set", write_dataset(tmp_path / "added", count=2, labels=("ship",))]
    out = tmp_path / "report"
    result = run_command(
        build_environment(api.home), "evaluate", dataset_id, "--out", out, *options
    )
    assert result.returncode == 0 and "WARNING" not in result.stderr, result.stderr
    assert api.get(abandoned).json()["started_at"] is None
    overlap = json.loads((out / "report.json").read_text())["overlap"]
    assert overlap
    assert all(f"warning: {key}: {text}" in result.stderr for key, text in overlap.items())

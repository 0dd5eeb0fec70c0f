"""Which worker runs a job, on real processes. The GPU worker only declares its device."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from sarsynth.workers.routing import has_live_gpu_worker
from tests.support.factories import zip_directory
from tests.support.servers import (
    SARSYNTH,
    build_environment,
    create_redis_server,
    run_process,
    start_service,
    wait_until,
)
from tests.support.workers import GPU, register_worker

ENDLESS_TRAINING = {"scene_steps": 1, "box_steps": 10**6, "batch_size": 1}
DECLARED_DEVICE = "cuda:0 (Declared GPU)"
DECLARE_GPU_SCRIPT = """
import sys

if "sarsynth.workers" in sys.orig_argv:
    from sarsynth.core.training import device_probe

    gpu = device_probe.ProbedDevice("cuda:0", "Declared GPU", 2**33)
    device_probe.probe_devices = lambda _: [gpu]
"""


@contextmanager
def start_declared_gpu_worker(home, settings):
    """Yield the supervisor of a `long` worker that reports a GPU, and computes on the CPU."""
    site_directory = home / "site"
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text(DECLARE_GPU_SCRIPT)
    environment = build_environment(home, **settings)
    python_path = filter(None, [str(site_directory), environment.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(python_path)
    with run_process([*SARSYNTH, "worker", "--queue", "long"], env=environment) as process:
        yield psutil.Process(process.pid)


def list_workers(api):
    return api.get("/v1/workers").json()["items"]


def wait_until_running_on(api, job, device):
    def is_running():
        state = api.get(job).json()
        assert state["status"] != "failed", state["error"]
        return (state["status"], state["device"]) == ("running", device)

    wait_until(is_running)


def train_with_embedded_service(home, dataset, **settings):
    command = [*SARSYNTH, "train", "generator", dataset, "--name", "tiny", "--batch-size", "1"]
    return subprocess.run(
        [*command, "--scene-steps", "0", "--box-steps", "1"],
        env=build_environment(home, **settings),
        capture_output=True,
        text=True,
        timeout=180,
    )


@pytest.fixture
def sqlite_store(tmp_path):
    store = Store(Settings(home=tmp_path, lease_seconds=3600))
    yield store
    store.database.engine.dispose()


def test_heavy_jobs_run_on_the_gpu_worker_while_it_is_alive(tmp_path, request, backend, toy_data):
    settings = {"lease_seconds": 6, "device": "cpu"}
    with ExitStack() as stack:
        if backend == "postgres":
            settings["database_url"] = request.getfixturevalue("new_postgres_database")()
            settings["broker_url"] = stack.enter_context(create_redis_server()).url
        api = stack.enter_context(start_service(tmp_path, **settings))
        dataset_id = api.upload(zip_directory(toy_data))
        training = {"dataset_id": dataset_id, **ENDLESS_TRAINING}
        first = api.submit_job("/v1/trainings", name="first", **training)
        wait_until_running_on(api, first, "cpu")

        supervisor = stack.enter_context(start_declared_gpu_worker(tmp_path, settings))
        wait_until_running_on(api, first, DECLARED_DEVICE)
        expected = [("interactive", "cpu"), ("long", "cpu"), ("long", "cuda:0")]
        wait_until(
            lambda: (
                sorted((w["queue"], w["devices"][0]["name"]) for w in list_workers(api)) == expected
            )
        )

        # The idle CPU worker receives this training before the slicing, and must not start it.
        second = api.submit_job("/v1/trainings", name="second", **training)
        slicing = api.submit_job("/v1/slicings", dataset_id=dataset_id)
        filtering = api.submit_job("/v1/filterings", dataset_id=dataset_id, steps=["clarity"])
        for job, queue in ((slicing, "long"), (filtering, "interactive")):
            state = api.wait_for_job(job)
            assert (state["status"], state["queue"], state["device"]) == ("succeeded", queue, "cpu")
        assert api.get(second).json()["started_at"] is None
        api.post(f"{first}/cancel")
        wait_until_running_on(api, second, DECLARED_DEVICE)

        for process in (supervisor, *supervisor.children()):
            process.kill()
        wait_until_running_on(api, second, "cpu")
        assert all(worker["devices"][0]["name"] == "cpu" for worker in list_workers(api))


def test_only_a_working_gpu_worker_of_the_long_queue_reserves_jobs(sqlite_store):
    register_worker(sqlite_store, "cpu")
    register_worker(sqlite_store, "interactive", queue="interactive", devices=[GPU])
    register_worker(sqlite_store, "unusable", devices=[], error="the driver is too old")
    assert not has_live_gpu_worker(sqlite_store)
    register_worker(sqlite_store, "unusable", devices=[GPU])
    assert has_live_gpu_worker(sqlite_store)


def test_embedded_service_runs_its_own_job_while_a_gpu_worker_is_alive(sqlite_store, toy_data):
    register_worker(sqlite_store, "gpu", devices=[GPU])
    process = train_with_embedded_service(sqlite_store.settings.home, toy_data, device="cpu")
    assert process.returncode == 0, process.stderr
    (job,) = sqlite_store.jobs.list_page(None, 10, "succeeded")
    assert job.device == "cpu"


def test_embedded_service_fails_its_job_on_an_unusable_device(tmp_path, toy_data):
    process = train_with_embedded_service(tmp_path, toy_data, device="cuda:99")
    assert process.returncode == 1
    assert "cannot use cuda:99" in " ".join(process.stderr.split())


def test_worker_with_an_unusable_device_is_listed_with_its_error_until_it_stops(tmp_path):
    command = [*SARSYNTH, "worker", "--queue", "long", "--device", "cuda:99"]
    with start_service(tmp_path, "--no-worker") as api:
        with run_process(command, env=build_environment(tmp_path, lease_seconds=3600)):
            (worker,) = wait_until(lambda: list_workers(api))
            assert worker["devices"] == []
            assert "cannot use cuda:99" in worker["error"]
        assert list_workers(api) == []

"""Stopped and hung workers, on a real service."""

import os
import signal

import pytest

from tests.support.factories import write_dataset, zip_directory
from tests.support.servers import start_service, wait_until


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with start_service(
        tmp_path_factory.mktemp("home"), lease_seconds=3, idle_timeout_seconds=3
    ) as api:
        yield api


def test_worker_whose_job_is_blocked_is_replaced_and_the_job_succeeds(api, tmp_path):
    dataset_id = api.upload(zip_directory(write_dataset(tmp_path / "data")))
    # Opening a FIFO blocks as a hung file system does, while the lease thread keeps running.
    image = next((api.home / "datasets" / dataset_id).rglob("*.png"))
    content = image.read_bytes()
    image.unlink()
    os.mkfifo(image)
    worker = api.find_worker("interactive")
    job = api.submit_job("/v1/filterings", dataset_id=dataset_id, steps=["clarity"])
    wait_until(lambda: not worker.is_running())
    image.unlink()
    image.write_bytes(content)
    assert api.wait_for_job(job)["result"]["candidates"] == 6


def test_stopped_worker_is_replaced_and_an_idle_one_is_kept(api, tmp_path):
    dataset_id = api.upload(zip_directory(write_dataset(tmp_path / "data", seed=50)))
    stopped_worker, idle_worker = api.find_worker("interactive"), api.find_worker("long")
    stopped_worker.suspend()
    assert (
        api.run_job("/v1/filterings", dataset_id=dataset_id, steps=["clarity"])["candidates"] == 6
    )
    assert not stopped_worker.is_running()
    assert idle_worker.is_running()


def test_sighup_shuts_serve_down_with_its_workers(tmp_path):
    with start_service(tmp_path) as api:
        workers = [api.find_worker("interactive"), api.find_worker("long")]
        api.process.send_signal(signal.SIGHUP)
        assert api.process.wait(60) == 143
        assert not any(worker.is_running() for worker in workers)

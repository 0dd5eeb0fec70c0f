"""Sharding, queues, cancellation and crash recovery, on real worker processes."""

import json

import numpy as np
import redis

from tests.support.factories import decode_png, zip_directory
from tests.support.generation_requests import SMALL_REQUEST, fetch_pixels
from tests.support.servers import (
    SARSYNTH,
    build_environment,
    run_process,
    start_service,
    wait_until,
)

LONG_TRAINING = {"scene_steps": 1, "box_steps": 10**6, "batch_size": 1}


def test_sharded_generation_matches_unsharded_slices_of_the_same_seeds(service):
    layouts = [
        {"boxes": [], "width": 64},
        {"boxes": SMALL_REQUEST["boxes"], "width": 72},
        {"boxes": []},
    ]
    request = {"model": "toy", "width": 80, "height": 64, "steps": 1, "guidance": 1}
    initial_count = len(service.get("/v1/datasets").json()["items"])
    job = service.wait_for_job(
        service.submit_job("/v1/generations", **request, layouts=layouts, count=100, seed=1000)
    )
    assert job["queue"] == "long"
    result = job["result"]
    samples = service.get(f"/v1/datasets/{result['dataset_id']}/samples?limit=1000").json()["items"]
    assert [sample["origin"]["seed"] for sample in samples] == list(range(1000, 1300))
    assert [sample["width"] for sample in samples] == [64] * 100 + [72] * 100 + [80] * 100
    assert len(service.get("/v1/datasets").json()["items"]) == initial_count + 1
    for position in (150, 299):
        layout = [layouts[position // 100]]
        single_result = service.run_job(
            "/v1/generations", **request, layouts=layout, seed=1000 + position
        )
        image = decode_png(service.get(samples[position]["image_url"]).content)
        np.testing.assert_array_equal(fetch_pixels(service, single_result["slices"][0]), image)


def test_training_does_not_block_interactive_jobs_and_resumes_after_cancellation(service, toy_id):
    job = service.submit_job("/v1/trainings", dataset_id=toy_id, name="endless", **LONG_TRAINING)
    wait_until(lambda: list((service.home / job.removeprefix("/v1/")).glob("checkpoint-*")))
    assert service.run_job("/v1/generations", **SMALL_REQUEST)["count"] == 1
    assert service.delete(f"/v1/datasets/{toy_id}").status_code == 409
    assert service.delete(job).status_code == 409
    assert service.post(f"{job}/cancel").json()["status"] == "canceled"
    assert (
        service.submit_job("/v1/trainings", dataset_id=toy_id, name="endless", **LONG_TRAINING)
        == job
    )
    wait_until(lambda: service.get(job).json()["status"] == "running")
    service.post(f"{job}/cancel")
    assert service.delete(job).status_code == 204
    assert service.get(job).status_code == 404


def test_job_resumes_after_its_worker_is_killed(service, toy_id):
    steps = {"scene_steps": 1, "box_steps": 70, "batch_size": 1, "minutes": 2}
    job = service.submit_job("/v1/trainings", dataset_id=toy_id, name="survivor", **steps)
    wait_until(lambda: list((service.home / job.removeprefix("/v1/")).glob("checkpoint-*")))
    killed_worker = service.find_worker("long")
    killed_worker.kill()
    with service.stream("GET", f"{job}/events") as stream:
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    assert (events[-1]["status"], events[-1]["result"]["steps"]) == ("succeeded", 71)
    assert events[0]["status"] in ("running", "queued")
    assert service.find_worker("long").pid != killed_worker.pid
    progress, losses = zip(*service.get(job).json()["losses"], strict=True)
    assert list(progress) == sorted(progress) and len(progress) > 30 and min(losses) > 0


def test_cancellation_frees_a_worker_during_a_long_step(service, toy_id):
    options = LONG_TRAINING | {"batch_size": 1024, "scene_steps": 0}
    job = service.submit_job("/v1/trainings", dataset_id=toy_id, name="slow", **options)
    wait_until(lambda: service.get(job).json()["progress"]["stage"])
    work_directory = service.home / job.removeprefix("/v1/") / "attempt-1"
    assert work_directory.exists() and service.post(f"{job}/cancel").json()["status"] == "canceled"
    wait_until(lambda: not work_directory.exists(), 30)
    assert service.delete(job).is_success


def test_job_that_the_broker_lost_is_run_by_a_later_worker(tmp_path, request, backend, toy_data):
    settings = {"lease_seconds": 3}
    if backend == "postgres":
        settings["database_url"] = request.getfixturevalue("new_postgres_database")()
        settings["broker_url"] = (
            request.getfixturevalue("backend_settings")["broker_url"][:-1] + "1"
        )
    with start_service(tmp_path, "--no-worker", **settings) as api:
        dataset_id = api.upload(zip_directory(toy_data))
        job = api.submit_job("/v1/filterings", dataset_id=dataset_id, steps=["clarity"])
        assert api.get(job, headers={"Prefer": "wait=1"}).json()["status"] == "queued"
    if backend == "postgres":
        redis.from_url(settings["broker_url"]).flushdb()
    for file in tmp_path.glob("broker.db*"):
        file.unlink()
    worker_command = [*SARSYNTH, "worker", "--queue", "interactive", "--device", "cpu"]
    with (
        run_process(worker_command, env=build_environment(tmp_path, **settings)),
        start_service(tmp_path, "--no-worker", **settings) as api,
    ):
        assert api.wait_for_job(job)["result"]["kept"] == 5

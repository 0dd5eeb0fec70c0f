"""Each fault is injected once while a generation, a training and an augmentation run."""

import pytest

from tests.support.factories import write_split_dataset
from tests.support.fault_injection import (
    EXPECTED_ERROR_FRAGMENTS,
    FAULTS,
    RESOURCE_FAULTS,
    build_job_requests,
    start_cluster,
    upload_job_inputs,
)
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def dataset_id(cluster, tmp_path_factory, toy_model):
    data = write_split_dataset(tmp_path_factory.mktemp("data"), train=4, val=1, test=0, seed=700)
    return upload_job_inputs(cluster, toy_model, data)


@pytest.fixture(scope="module")
def expected_digests(cluster, dataset_id):
    """The outputs of the three jobs when no fault is injected."""
    jobs = [cluster.submit_job(*request) for request in build_job_requests(dataset_id)]
    return [cluster.finish_job(job)[0] for job in jobs]


@pytest.mark.parametrize("inject_fault", FAULTS, ids=lambda fault: fault.__name__)
def test_jobs_produce_their_fault_free_output_exactly_once(
    cluster, dataset_id, expected_digests, inject_fault
):
    initial_count = cluster.count_outputs()
    jobs = [cluster.submit_job(*request) for request in build_job_requests(dataset_id)]
    wait_until(lambda: all(cluster.get_job(job)["status"] != "queued" for job in jobs))
    inject_fault(cluster)
    for job, expected_digest in zip(jobs, expected_digests, strict=True):
        digest, errors = cluster.finish_job(job)
        assert inject_fault in RESOURCE_FAULTS or not errors
        for error in errors:
            assert any(fragment in error for fragment in EXPECTED_ERROR_FRAGMENTS), error
        assert digest == expected_digest or cluster.has_split_batch(job)
    assert cluster.count_outputs() == initial_count + 3


@pytest.mark.usefixtures("expected_digests")
def test_worker_is_replaced_after_running_out_of_memory(cluster, dataset_id):
    path, body = build_job_requests(dataset_id)[0]
    cluster.finish_job(cluster.submit_job(path, body))
    workers = cluster.list_workers()
    with cluster.limit_memory(headroom_bytes=100 * 2**20):
        job = cluster.submit_job(
            path, body | {"width": 2048, "height": 2048, "count": 1, "steps": 1}
        )
        assert "ran out of memory" in wait_until(lambda: cluster.get_job(job)["error"])
    wait_until(lambda: not all(worker.is_running() for worker in workers))
    assert cluster.finish_job(cluster.submit_job(path, body | {"width": 72}))[1] == []


def test_edited_dataset_keeps_its_objects_when_its_source_is_deleted(
    cluster, dataset_id, expected_digests
):
    job = cluster.submit_job(*build_job_requests(dataset_id)[0])
    assert cluster.finish_job(job)[0] == expected_digests[0]
    source_id = cluster.get_job(job)["result"]["dataset_id"]
    edits = {"decisions": [{"sample": 0, "keep": True}]}
    edited = cluster.send_request("POST", f"/v1/datasets/{source_id}/edits", json=edits).json()
    cluster.send_request("DELETE", f"/v1/datasets/{source_id}")
    job = cluster.submit_job("/v1/filterings", {"dataset_id": edited["id"], "steps": ["hsgagm"]})
    assert cluster.finish_job(job)[1] == []
    assert cluster.get_job(job)["result"]["kept"] == 8
    wait_until(lambda: not list(cluster.root.glob(f"*/cache/datasets/{source_id}")))

"""The `Idempotency-Key` header."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.factories import zip_directory
from tests.support.generation_requests import SMALL_REQUEST


@pytest.fixture
def key_headers():
    return {"Idempotency-Key": uuid.uuid4().hex}


def test_concurrent_requests_with_same_key_create_one_job(service, key_headers):
    def post_generation(_):
        return service.post("/v1/generations", json=SMALL_REQUEST, headers=key_headers)

    with ThreadPoolExecutor(6) as pool:
        (job,) = {response.headers["Location"] for response in pool.map(post_generation, range(6))}
    assert service.wait_for_job(job)["status"] == post_generation(0).json()["status"] == "succeeded"
    other = service.post("/v1/generations", json=SMALL_REQUEST | {"count": 2}, headers=key_headers)
    assert (other.status_code, other.json()["errors"][0]["field"]) == (422, "Idempotency-Key")


def test_rejected_request_does_not_consume_key(service, key_headers):
    assert service.post(
        "/v1/generations", json=SMALL_REQUEST | {"model": "x"}, headers=key_headers
    ).is_error
    assert (
        service.post("/v1/generations", json=SMALL_REQUEST, headers=key_headers).status_code == 202
    )


@pytest.mark.parametrize("collection", ["datasets", "models"])
def test_repeated_upload_is_stored_once(service, key_headers, toy_data, toy_model, collection):
    files = {"file": zip_directory(toy_data if collection == "datasets" else toy_model)}
    first, second = (
        service.post(f"/v1/{collection}", files=files, data={"name": "once"}, headers=key_headers)
        for _ in range(2)
    )
    assert (second.status_code, second.json()) == (201, first.json())

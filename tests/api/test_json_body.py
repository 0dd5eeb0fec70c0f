"""Parsing and validation of JSON bodies, and their limits."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, field_validator

from sarsynth.api import json_body
from sarsynth.core import limits
from tests.support.servers import wait_until

BOX = {"cx": 40, "cy": 44, "w": 30, "h": 12}
JSON_HEADERS = {"Content-Type": "application/json"}


def test_json_routes_validate_documented_model_off_event_loop(client, monkeypatch):
    parse_body, parsed_models = json_body.parse_body, []

    def record_model(body, model):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        parsed_models.append(model.__name__)
        return parse_body(body, model)

    monkeypatch.setattr(json_body, "parse_body", record_model)
    documented_models = []
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            media_types = operation.get("requestBody", {}).get("content", {})
            if content := media_types.get("application/json"):
                documented_models.append(content["schema"]["$ref"].rpartition("/")[2])
                assert client.request(method, path, json={"unknown": 1}).status_code == 422
    assert {"GenerationSpec", "Edits"} < set(documented_models)
    assert parsed_models == documented_models


def test_parse_body_stops_at_error_limit():
    validated_values = []

    class Item(BaseModel):
        value: int

        @field_validator("value")
        @classmethod
        def reject_value(cls, value):
            validated_values.append(value)
            raise ValueError("invalid")

    class Body(BaseModel):
        items: list[Item]

    body = json.dumps({"items": [{"value": value} for value in range(500)]}).encode()
    with pytest.raises(json_body.RequestValidationError):
        json_body.parse_body(body, Body)
    assert validated_values == list(range(20))


@pytest.mark.parametrize(
    ("path", "body", "first_field", "error_count"),
    [
        ("generations", {"boxes": [BOX] * 30 + [BOX | {"x": 1}] * 900}, "boxes[30].x", 20),
        ("generations", {"layouts": [{"boxes": [{}]}] * 5000}, "layouts[0].boxes[0]", 20),
        ("generations", {"boxes": [BOX] * 1001}, "boxes", 1),
        ("generations", {"boxes": [], "scene": [0] * 30}, "scene", 1),
        ("datasets/x/edits", {"decisions": [{}] * 5000}, "decisions[0].sample", 20),
        ("filterings", {"dataset_id": "x", "steps": [0] * 5000}, "steps[0]", 20),
        ("taggings", dict.fromkeys(map(str, range(50))), "dataset_id", 20),
    ],
)
def test_validation_response_lists_first_20_errors(client, path, body, first_field, error_count):
    errors = client.post(f"/v1/{path}", json=body).json()["errors"]
    assert (errors[0]["field"], len(errors)) == (first_field, error_count)


def test_only_large_bodies_wait_for_semaphore(client):
    semaphore = client.app.state.large_request_semaphore = asyncio.Semaphore(0)

    def post_body(byte_count):
        body = b"{}".ljust(byte_count)
        return client.post("/v1/taggings", content=body, headers=JSON_HEADERS).status_code

    with client, ThreadPoolExecutor() as pool:
        large_request = pool.submit(post_body, limits.LARGE_JSON_BYTES + 1)
        try:
            assert post_body(limits.LARGE_JSON_BYTES) == 422
            with pytest.raises(TimeoutError):
                large_request.result(timeout=0.3)
        finally:
            client.portal.call(semaphore.release)
        assert large_request.result() == 422


def test_long_valid_list_is_stored_completely(client):
    layouts = [{"boxes": [BOX | {"cx": index}]} for index in range(50)]
    job = client.post("/v1/generations", json={"model": "ships", "layouts": layouts}).json()
    assert [layout["boxes"][0]["cx"] for layout in job["spec"]["layouts"]] == list(range(50))


@pytest.mark.parametrize(
    ("body", "status", "expected_text"),
    [
        pytest.param(b"[" + b"0," * limits.MAX_JSON_VALUES + b"0]", 413, "split it", id="values"),
        pytest.param(b" " * (limits.MAX_JSON_BYTES + 1), 413, "32 MiB", id="bytes"),
        pytest.param(json.dumps(dict.fromkeys(range(101))), 422, "101 keys", id="keys"),
        pytest.param(b"[" * 1_000_000, 422, "nested too deeply", id="depth"),
        pytest.param(b"9" * 5000, 422, "5000 digits", id="digits"),
        (b'{"prompt": "\xff"}', 422, "utf-8"),
        (b'{"boxes": [], "\\ud800": 1}', 422, "unicode"),
        (b'{"boxes": [}', 422, "at character 11"),
        (b"null", 422, "dictionary"),
    ],
)
def test_oversized_or_malformed_body_error_names_cause(client, body, status, expected_text):
    response = client.post("/v1/generations", content=body, headers=JSON_HEADERS)
    assert response.status_code == status
    assert expected_text in response.json()["detail"]


def test_large_body_releases_semaphore_before_prefer_wait(client):
    client.app.state.large_request_semaphore = asyncio.Semaphore(1)
    body = b'{"boxes": []}'.ljust(limits.LARGE_JSON_BYTES + 1)

    def post_body(headers):
        return client.post("/v1/generations", content=body, headers=JSON_HEADERS | headers)

    with client, ThreadPoolExecutor() as pool:
        waiting_request = pool.submit(post_body, {"Prefer": "wait=120"})
        (job,) = wait_until(lambda: client.get("/v1/jobs").json()["items"])
        assert post_body({}).status_code == 202
        assert not waiting_request.done()
        client.post(f"/v1/jobs/{job['id']}/cancel")
        response = waiting_request.result()
    assert (response.status_code, response.json()["status"]) == (200, "canceled")
    assert response.headers["Location"] == f"/v1/jobs/{job['id']}"

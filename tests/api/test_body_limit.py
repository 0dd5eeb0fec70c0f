"""The size limit of request bodies."""

from sarsynth.core import limits


def test_chunked_body_over_limit_returns_413(client):
    chunks = iter([b" " * limits.MAX_JSON_BYTES, b"{}"])
    headers = {"Content-Type": "application/json"}
    response = client.post("/v1/generations", content=chunks, headers=headers)
    assert "Content-Length" not in response.request.headers
    assert response.status_code == 413


def test_upload_with_declared_size_over_limit_returns_413(client):
    headers = {"Content-Length": str(limits.MAX_UPLOAD_BYTES + 1)}
    response = client.post("/v1/datasets", content=b"", headers=headers)
    assert response.status_code == 413
    assert "over the limit" in response.json()["detail"]

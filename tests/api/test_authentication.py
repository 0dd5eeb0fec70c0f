"""A service without an API key accepts only direct requests from this machine."""

import http.client

import pytest

from tests.support.servers import start_service


def test_forwarded_request_is_rejected_until_key_exists(client, store):
    proxy_headers = [
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Host": "localhost"},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
    ]
    assert client.get("/v1/datasets").status_code == 200
    for headers in proxy_headers:
        for path in ("/v1/datasets", "/metrics"):
            response = client.get(path, headers=headers)
            assert response.status_code == 403, headers
            assert "sarsynth keys create" in response.json()["detail"]
    authorization = {"Authorization": f"Bearer {store.api_keys.create('owner')[1]}"}
    for headers in proxy_headers:
        assert client.get("/v1/datasets", headers=headers | authorization).status_code == 200


def test_http_1_0_counts_as_forwarded(tmp_path):
    with start_service(tmp_path, "--no-worker") as api:
        connection = http.client.HTTPConnection("127.0.0.1", api.base_url.port)
        connection.send(b"GET /v1/datasets HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        with connection.sock as sock, http.client.HTTPResponse(sock) as response:
            response.begin()
            assert response.status == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "pages.example"},
        {"Origin": "http://pages.example"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_cross_site_request_is_rejected(client, headers):
    assert client.get("/v1/jobs", headers=headers).status_code == 403
    assert client.get("/", headers=headers).is_success == ("Sec-Fetch-Site" in headers)

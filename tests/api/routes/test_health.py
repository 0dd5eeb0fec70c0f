"""The readiness endpoint."""


def test_service_is_ready_and_serves_openapi_document(service):
    assert service.get("/readyz").status_code == 200
    assert "/v1/generations" in service.get("/openapi.json").json()["paths"]

"""Liveness, readiness and metrics endpoints."""

from fastapi import APIRouter, HTTPException, Request, Security
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from sarsynth.api.dependencies import BEARER_SCHEME, BrokerDep
from sarsynth.workers.readiness import find_unavailable_dependency

router = APIRouter(tags=["health"])


@router.get("/healthz", name="alive")
async def check_liveness() -> dict[str, str]:
    """Succeed if the API process responds. No dependency is checked."""
    return {"status": "ok"}


@router.get("/readyz", name="ready")
def check_readiness(request: Request, broker: BrokerDep) -> dict[str, str]:
    """Respond 503 if the database, the broker or the storage is unavailable."""
    if error_message := find_unavailable_dependency(request.app.state.store, broker):
        raise HTTPException(503, error_message)
    return {"status": "ok"}


@router.get(
    "/metrics",
    name="metrics",
    response_class=PlainTextResponse,
    dependencies=[Security(BEARER_SCHEME)],
)
def get_metrics(request: Request) -> PlainTextResponse:
    """Return metrics in the Prometheus text format. Counts are totals over all owners."""
    text = generate_latest(request.app.state.metrics_registry)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

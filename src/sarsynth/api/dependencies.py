"""FastAPI dependencies and parameter types that several routes share."""

import re
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer

from sarsynth.core import limits
from sarsynth.core.storage import Store
from sarsynth.core.storage.names import is_resource_id
from sarsynth.workers.broker import Broker

# This only documents the key in the OpenAPI schema. `AuthMiddleware` checks it.
BEARER_SCHEME = HTTPBearer(
    auto_error=False, description="An API key. Required once the first key has been created."
)


async def _get_owner_store(request: Request, _: Annotated[object, Depends(BEARER_SCHEME)]) -> Store:
    return request.state.store


async def _get_broker(request: Request) -> Broker:
    return request.app.state.broker


async def _parse_wait_seconds(
    prefer: Annotated[
        str, Header(description="`wait=N` delays the response until the job ends, up to N seconds.")
    ] = "",
) -> float:
    match = re.search(r'\bwait\s*=\s*"?([0-9]+)', prefer, re.IGNORECASE)
    return min(float(match[1]), limits.MAX_WAIT_SECONDS) if match else 0


StoreDep = Annotated[Store, Depends(_get_owner_store)]


async def _resolve_dataset_id(
    dataset_id: Annotated[str, Path(description="A dataset's id or name.")], store: StoreDep
) -> str:
    if is_resource_id(dataset_id):  # Every image request has one, and needs no thread for it.
        return dataset_id
    return await run_in_threadpool(store.names.resolve_dataset_id, dataset_id)


DatasetIdDep = Annotated[str, Depends(_resolve_dataset_id)]
BrokerDep = Annotated[Broker, Depends(_get_broker)]
WaitSeconds = Annotated[float, Depends(_parse_wait_seconds)]
PageCursor = Annotated[
    str | None,
    Query(pattern="^[0-9a-f]{1,32}$", description="The `next_cursor` of the previous page."),
]
PageLimit = Annotated[int, Query(ge=1, le=1000, description="Maximum number of items per page.")]

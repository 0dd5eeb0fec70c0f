"""The endpoint that lists live workers."""

from fastapi import APIRouter

from sarsynth.api.dependencies import StoreDep
from sarsynth.api.schemas import Page, WorkerView

router = APIRouter(prefix="/v1/workers", tags=["jobs"])


@router.get("")
def list_workers(store: StoreDep) -> Page[WorkerView]:
    """List the live workers, which all owners share, in a single page.

    A worker that has died stays listed until its lease expires, after 30 s by default.
    """
    rows = store.workers.list_live()
    items = [WorkerView.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next_cursor=None)

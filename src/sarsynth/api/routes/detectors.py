"""The endpoint that lists detector architectures. `sarsynth detectors register` adds one."""

from fastapi import APIRouter

from sarsynth.api.dependencies import StoreDep
from sarsynth.api.schemas import ArchitectureView, Page

router = APIRouter(prefix="/v1/detectors", tags=["models"])


@router.get("")
def list_architectures(store: StoreDep) -> Page[ArchitectureView]:
    """List the built-in and registered detector architectures, in a single page."""
    items = [
        ArchitectureView(
            name=architecture.name,
            family=architecture.family,
            needs_gpu=architecture.needs_gpu,
            has_checkpoint=bool(architecture.checkpoint),
        )
        for architecture in store.architectures.list_architectures().values()
    ]
    return Page(items=items, next_cursor=None)

"""Endpoints that list, import, export and delete models. `model_id` is an id or a name."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import FileResponse

from sarsynth.api.deletion import retry_on_missing_file
from sarsynth.api.dependencies import PageCursor, PageLimit, StoreDep
from sarsynth.api.downloads import ZIP_ROUTE_OPTIONS, create_zip_response
from sarsynth.api.idempotency import IdempotencyDep, hash_upload
from sarsynth.api.schemas import ModelView, Page, build_page
from sarsynth.core.data.archive import iter_files
from sarsynth.core.fields import NAME_PATTERN
from sarsynth.core.storage.models import list_starters

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.get("", response_model=Page[ModelView])
def list_models(store: StoreDep, cursor: PageCursor = None, limit: PageLimit = 100) -> Any:
    """List models, newest first. The last page also has the bundled starter models."""
    views = retry_on_missing_file(
        lambda: list(map(ModelView.from_model, store.models.list_page(cursor, limit)))
    )
    page = build_page(views, limit)
    if page["next_cursor"] is None:
        page["items"] += map(ModelView.from_model, list_starters().values())
    return page


@router.post("", status_code=201)
def upload_model(
    file: UploadFile,
    name: Annotated[str, Form(pattern=NAME_PATTERN)],
    store: StoreDep,
    idempotency: IdempotencyDep,
    response: Response,
) -> ModelView:
    """Import a model under `name`. `file` is a zip from the export endpoint."""
    model_id = idempotency.execute(
        f"{name} {hash_upload(file)}", lambda store: store.models.upload(file.file, name).id
    )
    response.headers["Location"] = f"{router.prefix}/{model_id}"
    return retry_on_missing_file(lambda: ModelView.from_model(store.models.get(model_id)))


@router.get("/{model_id}")
def get_model(model_id: str, store: StoreDep) -> ModelView:
    """Return a model and its card, by id or name."""
    return retry_on_missing_file(lambda: ModelView.from_model(store.models.get(model_id)))


@router.get("/{model_id}/export", **ZIP_ROUTE_OPTIONS)
def export_model(model_id: str, store: StoreDep) -> FileResponse:
    """Return a zip of the model's card and weights."""
    model = retry_on_missing_file(lambda: store.models.get(model_id))
    return create_zip_response(
        store,
        lambda: iter_files(store.models.fetch(model.id)),
        model.name,
        check_exists=lambda: retry_on_missing_file(lambda: store.models.get(model.id)),
    )


@router.delete("/{model_id}", status_code=204)
def delete_model(model_id: str, store: StoreDep) -> None:
    """Delete a model. Responds 409 while an active job uses it."""
    store.models.delete(model_id)

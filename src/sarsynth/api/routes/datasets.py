"""Endpoints that upload, inspect, edit, export and delete datasets."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Response, UploadFile
from fastapi.responses import FileResponse
from pydantic import Field, ValidationError

from sarsynth.api.deletion import detect_deletion
from sarsynth.api.dependencies import DatasetIdDep, PageCursor, PageLimit, StoreDep
from sarsynth.api.downloads import PNG_ROUTE_OPTIONS, ZIP_ROUTE_OPTIONS, create_zip_response
from sarsynth.api.idempotency import IdempotencyDep, hash_upload
from sarsynth.api.json_body import JsonBodyRoute
from sarsynth.api.schemas import DatasetView, Page, build_page
from sarsynth.core.curation.contact_sheet import (
    render_sample_sheet,
    select_accepted_examples,
    select_dropped_examples,
)
from sarsynth.core.data.edits import Edits, apply_edits
from sarsynth.core.data.formats import WRITERS, LabelFormat
from sarsynth.core.data.images import encode_png
from sarsynth.core.data.import_options import ImportOptions
from sarsynth.core.data.report import DatasetReport
from sarsynth.core.errors import InputError
from sarsynth.core.fields import MAX_DATASET_NAME_LENGTH, StrictModel
from sarsynth.core.storage import Store
from sarsynth.core.storage.names import check_dataset_name

router = APIRouter(prefix="/v1/datasets", tags=["datasets"], route_class=JsonBodyRoute)


class DatasetUpload(ImportOptions):
    """A dataset's files, and how to read them."""

    file: UploadFile = Field(description="A zip of images and annotations.")
    name: str | None = Field(
        None, max_length=MAX_DATASET_NAME_LENGTH, description="Default: the name of the zip."
    )


class DatasetUpdate(StrictModel):
    """The fields of a dataset that can change."""

    name: str = Field(
        min_length=1,
        max_length=MAX_DATASET_NAME_LENGTH,
        description="Printable characters other than `/`. No other dataset may have this name.",
    )


def _respond_created(dataset_id: str, store: Store, response: Response) -> DatasetView:
    response.headers["Location"] = f"{router.prefix}/{dataset_id}"
    return DatasetView.from_row(store.datasets.get(dataset_id))


def _parse_import_options(text: str) -> ImportOptions:
    try:
        return ImportOptions.model_validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, ("import_options", *first_error["loc"])))
        raise InputError(first_error["msg"], field) from None


@router.post("", status_code=201)
def upload_dataset(
    form: Annotated[DatasetUpload, Form(media_type="multipart/form-data")],
    store: StoreDep,
    idempotency: IdempotencyDep,
    response: Response,
) -> DatasetView:
    """Import a dataset. `file` is a zip of images and annotations."""
    file = form.file
    options = ImportOptions.model_validate(form.model_dump(exclude={"file", "name"}))
    if form.name:
        check_dataset_name(form.name)
    file_stem = "".join(filter(str.isprintable, file.filename or "")).removesuffix(".zip")
    name = form.name or file_stem[:MAX_DATASET_NAME_LENGTH] or "dataset"
    sha256 = hash_upload(file)
    changed_fields = form.model_dump(exclude={"file"}, exclude_defaults=True)
    dataset_id = idempotency.execute(
        f"{sha256} {changed_fields}" if changed_fields else sha256,
        lambda store: store.datasets.upload(file.file, name, sha256, options).id,
    )
    return _respond_created(dataset_id, store, response)


@router.get("", response_model=Page[DatasetView])
def list_datasets(
    store: StoreDep,
    cursor: PageCursor = None,
    limit: PageLimit = 100,
    sha256: Annotated[str | None, Query(pattern="^[0-9a-f]{64}$")] = None,
    import_options: Annotated[
        str | None,
        Query(
            description="A JSON object of upload options. Selects the uploads that the current "
            "importer read with exactly these options."
        ),
    ] = None,
) -> Any:
    """List datasets, newest first. `sha256` selects those uploaded from a zip with this hash."""
    options = None if import_options is None else _parse_import_options(import_options)
    rows = store.datasets.list_page(cursor, limit, sha256, options)
    return build_page([DatasetView.from_row(row) for row in rows], limit)


@router.get("/{dataset_id}")
def get_dataset(dataset_id: DatasetIdDep, store: StoreDep) -> DatasetView:
    """Return a dataset's counts, classes and tags."""
    return DatasetView.from_row(store.datasets.get(dataset_id))


@router.patch("/{dataset_id}")
def update_dataset(dataset_id: DatasetIdDep, update: DatasetUpdate, store: StoreDep) -> DatasetView:
    """Rename a dataset. Responds 409 if another dataset has that name."""
    store.names.rename_dataset(dataset_id, update.name)
    return DatasetView.from_row(store.datasets.get(dataset_id))


@router.get("/{dataset_id}/report")
def get_report(dataset_id: DatasetIdDep, store: StoreDep) -> DatasetReport:
    """Return box statistics, likely annotation errors, and images that overlap across splits."""
    with detect_deletion(lambda: store.datasets.get(dataset_id)):
        return store.datasets.get_report(dataset_id)


@router.post("/{dataset_id}/edits", status_code=201)
def edit_dataset(
    dataset_id: DatasetIdDep,
    edits: Edits,
    store: StoreDep,
    idempotency: IdempotencyDep,
    response: Response,
) -> DatasetView:
    """Create a new dataset with the edits applied. It shares the original's image files."""

    def store_edited_dataset(store: Store) -> str:
        name = store.names.derive_dataset_name(store.datasets.get(dataset_id).name, "edited")
        with detect_deletion(lambda: store.datasets.get(dataset_id)):
            return store.datasets.add(apply_edits(store.datasets.load(dataset_id), edits), name).id

    return _respond_created(idempotency.execute(edits, store_edited_dataset), store, response)


@router.get("/{dataset_id}/sheet", **PNG_ROUTE_OPTIONS)
def get_sheet(
    dataset_id: DatasetIdDep,
    store: StoreDep,
    dropped: Annotated[bool, Query(description="Show the samples that were rejected.")] = False,
) -> Response:
    """Return a contact sheet of up to 24 slices with their boxes: synthetic ones, if any."""
    with detect_deletion(lambda: store.datasets.get(dataset_id)):
        dataset = store.datasets.load(dataset_id)
        samples = select_dropped_examples(dataset) if dropped else select_accepted_examples(dataset)
        store.datasets.fetch_images(samples)
        return Response(encode_png(render_sample_sheet(samples)), media_type="image/png")


@router.get("/{dataset_id}/export", **ZIP_ROUTE_OPTIONS)
def export_dataset(
    dataset_id: DatasetIdDep, store: StoreDep, format: LabelFormat = "dota"
) -> FileResponse:
    """Return a zip of the dataset's images, with annotations in `format`."""
    return create_zip_response(
        store,
        lambda: WRITERS[format](store.datasets.fetch(dataset_id)),
        dataset_id,
        check_exists=lambda: store.datasets.get(dataset_id),
    )


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: DatasetIdDep, store: StoreDep) -> None:
    """Delete a dataset. Responds 409 while an active job uses it."""
    store.datasets.delete(dataset_id)

"""Endpoints that return the samples of a dataset and their images."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import FileResponse

from sarsynth.api.deletion import detect_deletion
from sarsynth.api.dependencies import DatasetIdDep, PageLimit, StoreDep
from sarsynth.api.downloads import FILE_ROUTE_OPTIONS, PNG_ROUTE_OPTIONS, StoredFileResponse
from sarsynth.api.schemas import Page, SampleView, build_page
from sarsynth.core import limits
from sarsynth.core.data.contact_sheet import resize_to_fit
from sarsynth.core.data.images import encode_png
from sarsynth.core.errors import NotFoundError
from sarsynth.core.storage.samples import SampleOrder, SampleQuery

router = APIRouter(prefix="/v1/datasets/{dataset_id}/samples", tags=["datasets"])

_MAX_SAMPLE_ID = 2**31 - 1  # the range of the database's integer column
_IMMUTABLE_CACHE_HEADERS = {
    "Cache-Control": "private, max-age=3600, immutable",
    "Vary": "Authorization",
}
SampleId = Annotated[int, Path(ge=0, le=_MAX_SAMPLE_ID)]


@router.get("", response_model=Page[SampleView])
def list_samples(
    dataset_id: DatasetIdDep,
    store: StoreDep,
    cursor: Annotated[int, Query(ge=-1, le=_MAX_SAMPLE_ID)] = -1,
    limit: PageLimit = 100,
    dropped: Annotated[bool, Query(description="List the rejected samples instead.")] = False,
    generated: Annotated[
        bool | None, Query(description="True for synthetic samples only, false for real ones only.")
    ] = None,
    sort: Annotated[
        SampleOrder | None,
        Query(description="The score to sort by; the prefix `-` sorts descending."),
    ] = None,
    name: Annotated[
        str,
        Query(
            max_length=limits.MAX_FILE_NAME_BYTES,
            pattern=r"^[^\x00]*$",
            description="Only samples whose name contains this text, ignoring ASCII case.",
        ),
    ] = "",
) -> Any:
    """List samples, in the order of their ids unless `sort` is given."""
    query = SampleQuery(dropped, generated, sort, name)
    samples = store.datasets.list_samples(dataset_id, query, cursor, limit)
    views = [SampleView.from_sample(dataset_id, index, sample) for index, sample in samples.items()]
    return build_page(views, limit)


@router.get("/{sample_id}")
def get_sample(dataset_id: DatasetIdDep, sample_id: SampleId, store: StoreDep) -> SampleView:
    """Return a sample's boxes, tags, scores and provenance."""
    return SampleView.from_sample(
        dataset_id, sample_id, store.datasets.get_sample(dataset_id, sample_id)
    )


@router.get("/{sample_id}/image", **PNG_ROUTE_OPTIONS)
def get_image(
    dataset_id: DatasetIdDep,
    sample_id: SampleId,
    store: StoreDep,
    size: Annotated[
        int | None,
        Query(
            ge=1,
            le=limits.MAX_COORDINATE,
            description="Downscale to this maximum side length, in pixels.",
        ),
    ] = None,
    unmatched: Annotated[bool, Query(description="Return the image before HSGAGM.")] = False,
) -> Response:
    """Return a sample's image as an 8-bit grayscale PNG."""
    sample = store.datasets.get_sample(dataset_id, sample_id)
    if unmatched:
        if sample.unmatched is None:
            raise NotFoundError("no image from before HSGAGM is stored for this sample")
        sample = replace(sample, image=sample.unmatched)
    with detect_deletion(lambda: store.datasets.get(dataset_id)):
        store.datasets.fetch_images([sample])
        pixels = resize_to_fit(sample.read_pixels(), size) if size else sample.read_pixels()
    return Response(encode_png(pixels), headers=_IMMUTABLE_CACHE_HEADERS, media_type="image/png")


@router.get("/{sample_id}/original", **FILE_ROUTE_OPTIONS)
def get_original(dataset_id: DatasetIdDep, sample_id: SampleId, store: StoreDep) -> FileResponse:
    """Return a sample's image file in its uploaded format and bit depth."""
    sample = store.datasets.get_sample(dataset_id, sample_id)
    check_exists = partial(store.datasets.get, dataset_id)
    with detect_deletion(check_exists):
        store.datasets.fetch_images([sample])
    filename = sample.name + sample.image.suffix
    return StoredFileResponse(sample.image, check_exists, "application/octet-stream", filename)

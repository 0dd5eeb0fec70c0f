"""Expands a generation's `layouts_from` into explicit layouts, in the worker."""

from dataclasses import asdict

from pydantic import ValidationError

from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.context import JobContext
from sarsynth.core.jobs.generation.spec import GenerationSpec, LayoutSpec


def expand_layouts(
    spec: GenerationSpec, card: GeneratorCard, context: JobContext
) -> GenerationSpec:
    """Return `spec` with `count` explicit layouts in place of its `layouts_from`, if any.

    The result depends only on `spec` and the dataset, so every attempt gets the same layouts.
    Raises `InputError` if a layout is outside the limits of a request.
    """
    if (source := spec.layouts_from) is None:
        return spec
    sampler = LayoutSampler(
        context.fetch_dataset(source.dataset_id), source.dataset_id, source.kind, spec.seed
    )
    layouts = []
    for index in range(spec.count):
        context.report_progress(0, "drawing layouts")
        try:
            layouts.append(_build_layout_spec(sampler.sample_layout(index), spec.prompt, card))
        except ValidationError as error:
            first_error = error.errors()[0]
            field = ".".join(map(str, first_error["loc"]))
            raise InputError(
                f"layout {index} has an invalid `{field}`: {first_error['msg']}",
                "layouts_from",
            ) from None
    return spec.model_copy(update={"layouts_from": None, "layouts": layouts, "count": 1})


def _build_layout_spec(request: SliceRequest, prompt: str, card: GeneratorCard) -> LayoutSpec:
    # Submission accepts an unknown label only if the dataset and the model have one class each.
    boxes = [
        asdict(box) | {"label": card.resolve_class(box.label) or card.classes[0]}
        for box in request.boxes
    ]
    return LayoutSpec.model_validate(
        {
            "boxes": boxes,
            "prompt": prompt or " ".join(tag for tag in request.tags if tag in card.tags),
            "width": request.width,
            "height": request.height,
        }
    )

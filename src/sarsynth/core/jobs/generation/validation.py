"""Checks a generation request against its model and scenes, and resolves its defaults."""

from sarsynth.core import limits
from sarsynth.core.data.dataset import Dataset, Sample, parse_tags
from sarsynth.core.data.target_classes import list_target_classes
from sarsynth.core.diffusion.card import GeneratorCard, GeneratorConfig
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.generation.sharding import is_single_shard
from sarsynth.core.jobs.generation.spec import (
    BoxSpec,
    GenerationSpec,
    LayoutSourceSpec,
    LayoutSpec,
    SceneSpec,
)
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob


def validate_generation(spec: GenerationSpec, inputs: InputResolver) -> ValidatedJob:
    """Return the request with its model id, sampling settings, sizes and labels resolved.

    Raises `InputError`, with the path of the field, for a layout that the model cannot generate.
    """
    model_id, card = inputs.resolve_generator(spec.model, "model")
    if source := spec.layouts_from:
        dataset = inputs.load_dataset(source.dataset_id, "layouts_from")
        spec = resolve_layout_source(spec, source, dataset, card)
    _check_prompt(spec.prompt, card, "prompt")
    layouts = [
        _resolve_layout(spec, layout, card, inputs, f"layouts[{index}]." if spec.layouts else "")
        for index, layout in enumerate(spec.list_layouts())
    ]
    changes: dict[str, object] = {
        "model": model_id,
        "steps": spec.steps or card.steps,
        "guidance": spec.guidance or card.guidance,
    }
    if spec.layouts:
        changes["layouts"] = layouts
    else:
        changes["width"], changes["height"] = spec.get_size(layouts[0])
        changes["boxes"] = None if spec.boxes is None else layouts[0].boxes
    resolved = spec.model_copy(update=changes)
    return ValidatedJob(resolved, "interactive" if is_single_shard(resolved) else "long")


def resolve_layout_source(
    spec: GenerationSpec, source: LayoutSourceSpec, dataset: Dataset, card: GeneratorCard
) -> GenerationSpec:
    """Check `layouts_from` without sampling a layout, which the worker does.

    Returns `spec` with the `width` and `height` of the largest layout, which the scene check and
    the choice of queue use. Raises `InputError` if the generator lacks a class of `dataset`, or if
    the layouts would exceed a limit on boxes.
    """
    check_generator_classes(dataset.select_training(), card)
    sampler = LayoutSampler(dataset, source.dataset_id, source.kind, spec.seed)
    bounds = sampler.compute_bounds(spec.count)
    if bounds.box_count > limits.MAX_BOXES:
        raise InputError(
            f"gives a layout of {bounds.box_count:,} boxes, and the limit is "
            f"{limits.MAX_BOXES:,}; cut the dataset into smaller slices",
            "layouts_from",
        )
    if bounds.total_box_count > limits.MAX_TOTAL_BOXES:
        raise InputError(
            f"gives up to {bounds.total_box_count:,} boxes in all, and the limit is "
            f"{limits.MAX_TOTAL_BOXES:,}; lower `count`",
            "layouts_from",
        )
    return spec.model_copy(update={"width": bounds.width, "height": bounds.height})


def check_generator_classes(training: Dataset, generator: GeneratorConfig) -> None:
    """Raise `InputError` if `generator` lacks a class of `training`.

    If both have exactly one class, the names need not match.
    """
    labels = list_target_classes(training)
    unknown = [label for label in labels if generator.resolve_class(label) is None]
    if unknown and not len(labels) == len(generator.classes) == 1:
        raise InputError(
            f"cannot draw {', '.join(map(repr, unknown))}; train a generator on these classes",
            "model",
        )


def _resolve_layout(
    spec: GenerationSpec,
    layout: LayoutSpec,
    card: GeneratorCard,
    inputs: InputResolver,
    field_prefix: str,
) -> LayoutSpec:
    if spec.get_clutter(layout) and card.base != "compact":
        raise InputError(f"needs a compact model, not {card.base}", f"{field_prefix}clutter")
    if scene := spec.get_scene(layout):
        sample = inputs.load_sample(scene.dataset_id, scene.sample, "scene")
        width, height = _resolve_size_in_scene(spec, layout, scene, sample)
        if message := _find_scene_error(scene, sample, width, height, card):
            raise InputError(message, f"{field_prefix}scene")
        if scene.use == "insert" and not layout.boxes and spec.layouts_from is None:
            raise InputError(
                "is empty, so `insert` would return a copy of the scene; give at least one box",
                f"{field_prefix}boxes",
            )
        layout = layout.model_copy(update={"width": width, "height": height})
    _check_prompt(layout.prompt or "", card, f"{field_prefix}prompt")
    size = spec.get_size(layout)
    boxes = [
        _resolve_box(box, size, card, f"{field_prefix}boxes[{index}]")
        for index, box in enumerate(layout.boxes)
    ]
    return layout.model_copy(update={"boxes": boxes})


def _resolve_size_in_scene(
    spec: GenerationSpec, layout: LayoutSpec, scene: SceneSpec, sample: Sample
) -> tuple[int, int]:
    """Return the requested size. A side that is not requested extends to the image's edge."""
    requested = spec.model_fields_set
    return (
        layout.width or (spec.width if "width" in requested else sample.width - scene.x),
        layout.height or (spec.height if "height" in requested else sample.height - scene.y),
    )


def _find_scene_error(
    scene: SceneSpec, sample: Sample, width: int, height: int, card: GeneratorCard
) -> str | None:
    if card.inputs != "all":
        return "the model was trained with a paper's preset, and so takes boxes only"
    if sample.is_held_out:
        return f"is in the {sample.split} split, which must not influence training data"
    if scene.x + width > sample.width or scene.y + height > sample.height:
        return f"a {width} x {height} slice leaves the {sample.width} x {sample.height} image"
    if min(width, height) < limits.MIN_SIDE or max(width, height) > limits.MAX_SIDE:
        return f"gives a {width} x {height} slice; sides are {limits.MIN_SIDE} to {limits.MAX_SIDE}"
    if scene.use == "guide":
        return None
    if sample.boxes is None or sample.pseudo_labelled:
        return "is unlabelled, so its targets would have no boxes; an empty label file means none"
    labels = {box.label for box in sample.boxes if not box.difficult}
    if len(card.classes) != 1 and not all(map(card.resolve_class, labels)):
        return f"has a class that is none of the model's: {', '.join(card.classes)}"
    return None


def _check_prompt(prompt: str, card: GeneratorCard, field: str) -> None:
    if unknown := [tag for tag in parse_tags(prompt) if tag not in card.tags]:
        expected = f"its tags are {', '.join(card.tags)}" if card.tags else "it takes no prompt"
        raise InputError(
            f"the model was not trained on {', '.join(map(repr, unknown))}; {expected}", field
        )


def _resolve_box(box: BoxSpec, size: tuple[int, int], card: GeneratorCard, field: str) -> BoxSpec:
    label_field = f"{field}.label"
    if not card.classes:
        raise InputError("the model was trained without boxes, so it takes none", label_field)
    if box.label is None and len(card.classes) == 1:
        box = box.model_copy(update={"label": card.classes[0]})
    elif box.label is None or card.resolve_class(box.label) is None:
        classes = ", ".join(card.classes)
        raise InputError(f"must be one of the model's classes: {classes}", label_field)
    width, height = size
    if not box.to_box().intersects_image(width, height):
        raise InputError(f"lies wholly outside the {width} x {height} slice", field)
    return box

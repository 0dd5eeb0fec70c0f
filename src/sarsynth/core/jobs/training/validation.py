"""The checks of a training request, and its resolution to a generator's training config."""

from dataclasses import replace

from sarsynth.core import limits
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.target_classes import list_target_classes
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.detection.validation import select_labelled_training
from sarsynth.core.diffusion.card import BaseName, GeneratorCard, GeneratorConfig
from sarsynth.core.diffusion.config import (
    COMPACT_FINE_TUNING_PRESET,
    GENERATOR_PRESETS,
    GeneratorPreset,
    GeneratorTrainingConfig,
    select_box_samples,
)
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.spec import choose_override
from sarsynth.core.jobs.training.spec import TrainingSpec

DEFAULT_ARCHITECTURE = "compact"


def validate_training(spec: TrainingSpec, inputs: InputResolver) -> ValidatedJob:
    """Raise `InputError` if the options cannot train, or `ConflictError` if the name is in use."""
    store = inputs.store
    dataset = inputs.load_dataset(spec.dataset_id, "dataset_id")
    if spec.kind == "generator":
        parent = None
        if spec.from_model:
            _, parent = inputs.resolve_generator(spec.from_model, "from_model")
        resolve_generator_training_config(spec, dataset.select_training(), parent)
    else:
        _check_detector_training(spec, dataset, store.architectures)
    is_local_name = spec.checkpoint is not None and "/" not in spec.checkpoint
    if spec.checkpoint and is_local_name and not store.find_pretrained_checkpoint(spec.checkpoint):
        raise InputError(
            f"{spec.checkpoint!r} is neither a hub name (owner/name) nor in the service's "
            "`checkpoints` directory",
            "checkpoint",
        )
    store.models.check_name_unused(spec.name)
    return ValidatedJob(spec, output_key=spec.name, exclusive=True)


def _check_detector_training(
    spec: TrainingSpec, dataset: Dataset, architectures: ArchitectureRegistry
) -> None:
    select_labelled_training(dataset, "dataset_id")
    architecture = architectures.get(spec.detector or DEFAULT_ARCHITECTURE)
    if spec.steps == 0 and not architecture.checkpoint:
        raise InputError(
            f"must be at least 1: the detector {architecture.name!r} has no checkpoint", "steps"
        )
    if spec.name in architectures.list_architectures():
        raise InputError(f"{spec.name!r} is that of an architecture; choose another", "name")


def resolve_generator_training_config(
    spec: TrainingSpec, training: Dataset, parent: GeneratorCard | None
) -> GeneratorTrainingConfig:
    """Return the preset with the overrides of `spec`, for the classes and tags of `training`.

    `parent` is the card of `spec.from_model`. The runner adds the paths of the initial weights.
    Raises `InputError` for options that contradict each other, the data or the parent.
    """
    if not training:
        raise InputError("has no sample outside the val and test splits", "dataset_id")
    base = _resolve_base(spec, parent)
    if spec.fine_tune is not None and base != "sd":
        raise InputError(f"is for the sd base, and the base is {base}; omit it", "fine_tune")
    preset = GENERATOR_PRESETS[base, spec.preset]
    inherit_labels = spec.inherit_labels is not False
    if parent is not None:
        _check_parent_inputs(spec, parent, preset)
        if (base, spec.preset) == ("compact", "default"):
            preset = COMPACT_FINE_TUNING_PRESET
        if base == "sd" and not inherit_labels:
            raise InputError(
                "is false, but the sd base cannot drop classes; omit it", "inherit_labels"
            )
    inherited = parent or preset
    prompt = spec.prompt or inherited.prompt

    box_samples = tuple(spec.box_samples or ())
    box_training = select_box_samples(training, box_samples)
    new_classes = list_target_classes(box_training) if spec.box_steps != 0 else []
    if box_samples:
        _check_box_samples(box_samples, training, new_classes)
    if parent and parent.classes and not new_classes:
        raise InputError("would lose its box control in a training without boxes", "from_model")
    if not new_classes and spec.scene_steps == 0:
        raise InputError("is 0 and there is no box stage, so nothing would train", "scene_steps")
    kept_classes, kept_tags = (
        (parent.classes, parent.tags) if parent and inherit_labels else ([], [])
    )
    classes = _append_names(kept_classes, new_classes)
    tags = _append_names(kept_tags, training.tags if prompt == "tags" else [])
    if len(classes) > limits.MAX_CLASSES or len(tags) > limits.MAX_TAGS:
        raise InputError(
            f"has {len(classes)} classes and {len(tags)} tags; the limits are "
            f"{limits.MAX_CLASSES} and {limits.MAX_TAGS}",
            "dataset_id",
        )

    # Without boxes, stage 1 takes the steps of stage 2 as well.
    scene_steps = preset.scene_steps + (0 if new_classes else preset.box_steps)
    requested_steps = {"scenes": spec.scene_steps, "boxes": spec.box_steps}
    return GeneratorTrainingConfig(
        generator=GeneratorConfig(
            base=base,
            classes=classes,
            tags=tags,
            prompt=prompt,
            inputs=inherited.inputs,
            restore_speckle=inherited.restore_speckle,
            guided_above=inherited.guided_above,
            sampler=preset.sampler,
        ),
        preset=replace(
            preset,
            prompt=prompt,
            inputs=inherited.inputs,
            scene_steps=choose_override(spec.scene_steps, scene_steps),
            box_steps=choose_override(spec.box_steps, preset.box_steps) if new_classes else 0,
            scene_batch_size=choose_override(spec.batch_size, preset.scene_batch_size),
            box_batch_size=choose_override(spec.batch_size, preset.box_batch_size),
            scene_rate=choose_override(spec.learning_rate, preset.scene_rate),
            box_rate=choose_override(spec.learning_rate, preset.box_rate),
            lora_rate=choose_override(spec.learning_rate, preset.lora_rate),
            fine_tune=spec.fine_tune or preset.fine_tune,
        ),
        seed=spec.seed,
        seconds=spec.minutes * 60 if spec.minutes else None,
        fixed_step_stages=frozenset(
            stage for stage, steps in requested_steps.items() if steps is not None
        ),
        inherit_labels=inherit_labels,
        box_samples=box_samples,
        description=spec.description,
        settings=spec.get_card_settings(),
    )


def _check_box_samples(patterns: tuple[str, ...], training: Dataset, classes: list[str]) -> None:
    for pattern in patterns:
        if not select_box_samples(training, [pattern]):
            raise InputError(
                f"{pattern!r} matches no training sample; their names are like "
                f"{next(iter(training)).name!r}",
                "box_samples",
            )
    if not classes:
        raise InputError(
            "needs a stage 2, but `box_steps` is 0 or the selected samples have no boxes",
            "box_samples",
        )


def _resolve_base(spec: TrainingSpec, parent: GeneratorCard | None) -> BaseName:
    if parent is None:
        base: BaseName = "sd" if spec.checkpoint else "compact"
        if spec.base not in (None, base):
            raise InputError("the sd base needs a checkpoint, and compact takes none", "checkpoint")
        return base
    if spec.checkpoint:
        raise InputError("give `checkpoint` or `from_model`, not both", "checkpoint")
    if spec.base not in (None, parent.base):
        raise InputError(f"is {spec.base}, but `from_model` has the base {parent.base}", "base")
    return parent.base


def _check_parent_inputs(
    spec: TrainingSpec, parent: GeneratorCard, preset: GeneratorPreset
) -> None:
    if spec.prompt not in (None, parent.prompt):
        raise InputError(f"is {spec.prompt}, but `from_model` uses {parent.prompt}", "prompt")
    has_preset_inputs = (parent.prompt, parent.inputs) == (preset.prompt, preset.inputs)
    if spec.preset != "default" and not has_preset_inputs:
        raise InputError(
            f"{spec.preset} uses other conditioning inputs than `from_model` was trained with",
            "preset",
        )


def _append_names(existing: list[str], new: list[str]) -> list[str]:
    """Return the union, with `existing` first so that their weights keep their indices."""
    return list(dict.fromkeys([*existing, *new]))

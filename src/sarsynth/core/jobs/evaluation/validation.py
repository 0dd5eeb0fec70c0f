"""The checks of an evaluation request, and the arms that it asks for."""

from collections.abc import Callable
from typing import get_args

from sarsynth.core import limits
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.slices import count_tiles
from sarsynth.core.detection.config import ArchitectureRegistry, resolve_detector_training_config
from sarsynth.core.detection.validation import (
    can_pseudo_label,
    check_classes,
    select_detector_classes,
    select_labelled_training,
)
from sarsynth.core.errors import InputError
from sarsynth.core.evaluation.arms import (
    BASELINE_ARM,
    CEILING_ARM,
    SELF_TRAINING_ARM,
    Arm,
    select_added_samples,
)
from sarsynth.core.jobs.evaluation.spec import Control, EvaluationSpec
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob

DatasetLoader = Callable[[str], Dataset]

_RESERVED_ARM_NAMES = (BASELINE_ARM, CEILING_ARM, *get_args(Control))


def validate_evaluation(spec: EvaluationSpec, inputs: InputResolver) -> ValidatedJob:
    """Return the request with its defaults resolved. Raises `InputError` if it cannot run."""
    fields = {spec.ceiling_dataset_id: "ceiling_dataset_id", spec.dataset_id: "dataset_id"}
    resolved = resolve_evaluation_spec(
        spec,
        lambda dataset_id: inputs.load_dataset(dataset_id, fields.get(dataset_id, "sets")),
        inputs.store.architectures,
    )
    return ValidatedJob(resolved, output_key=f"evaluated {spec.dataset_id}")


def resolve_evaluation_spec(
    spec: EvaluationSpec, load_dataset: DatasetLoader, architectures: ArchitectureRegistry
) -> EvaluationSpec:
    """Return `spec` with `sets`, `split` and `steps` set. Raises `InputError` if it cannot run."""
    dataset = load_dataset(spec.dataset_id)
    real = dataset.select_real()
    training = select_labelled_training(real, "dataset_id")
    split = spec.split or ("test" if real.select_split("test").non_difficult_box_count else "val")
    if not real.select_split(split).non_difficult_box_count:
        raise InputError(f"has no box in a {spec.split or 'val or test'} split", "dataset_id")
    is_augmented = any(sample.origin or sample.pseudo_labelled for sample in dataset)
    sets = spec.sets or ({"synthetic": spec.dataset_id} if is_augmented else {})
    if not (sets or spec.controls or spec.ceiling_dataset_id):
        raise InputError("is empty, and the dataset has no generated slices of its own", "sets")
    if SELF_TRAINING_ARM in spec.controls and not any(map(can_pseudo_label, real)):
        raise InputError(
            "`self_training` needs unlabelled images in the training split, and the dataset has "
            "none; add images without a label file, or remove this control",
            "controls",
        )

    architecture = architectures.get(spec.detector)
    classes = select_detector_classes(training, architecture)
    for name, dataset_id in sets.items():
        if name in _RESERVED_ARM_NAMES:
            raise InputError(f"{name!r} is the name of another arm", "sets")
        if not (added := select_added_samples(load_dataset(dataset_id))):
            raise InputError("has no labelled sample outside val and test", f"sets.{name}")
        check_classes(added, classes, f"sets.{name}")
    if spec.ceiling_dataset_id is not None:
        field = "ceiling_dataset_id"
        ceiling = load_dataset(spec.ceiling_dataset_id).select_real()
        check_classes(select_labelled_training(ceiling, field), classes, field)

    hyperparameters = resolve_detector_training_config(architecture, spec.preset, None, None)
    steps = spec.steps or hyperparameters.compute_step_count(count_tiles(training))
    resolved = spec.model_copy(update={"sets": sets, "split": split, "steps": steps})
    build_arms(resolved, load_dataset)  # Raises if a set is too small for a ratio.
    return resolved


def build_arms(spec: EvaluationSpec, load_dataset: DatasetLoader) -> list[Arm]:
    """Return the baseline, each set and control at each ratio, self-training and the ceiling."""
    real = load_dataset(spec.dataset_id).select_real()
    real_count = count_tiles(real.select_training())
    set_sizes = {
        name: len(select_added_samples(load_dataset(dataset_id)))
        for name, dataset_id in spec.sets.items()
    }
    arms = [Arm(name=BASELINE_ARM, kind="real")]
    for ratio in dict.fromkeys(spec.ratios) or [None]:
        suffix = f" x{ratio:g}" if ratio else ""
        count = max(round(ratio * real_count), 1) if ratio else None
        if count and count > min(set_sizes.values(), default=limits.MAX_SLICES):
            raise InputError(f"{ratio:g} is {count} slices, and a set has fewer", "ratios")
        arms += [
            Arm(name=name + suffix, kind="set", dataset_id=spec.sets[name], added=count or size)
            for name, size in set_sizes.items()
        ]
        control_count = count or next(iter(set_sizes.values()), real_count)
        arms += [
            Arm(name=control + suffix, kind=control, added=control_count)
            for control in dict.fromkeys(spec.controls)
            if control != SELF_TRAINING_ARM
        ]
    if SELF_TRAINING_ARM in spec.controls:
        unlabelled_count = sum(map(can_pseudo_label, real))
        arms.append(Arm(name=SELF_TRAINING_ARM, kind="self_training", added=unlabelled_count))
    if spec.ceiling_dataset_id is not None:
        arms.append(Arm(name=CEILING_ARM, kind="ceiling", dataset_id=spec.ceiling_dataset_id))
    return arms

"""Chooses the initial weights of an augmentation's generator, and checks that there is time."""

import math
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from sarsynth.core.curation.leakage import check_data_leakage, find_leaked_samples
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.slices import iter_tiles
from sarsynth.core.data.split_overlap import format_sample_names
from sarsynth.core.detection.validation import can_pseudo_label
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.starter_selection import select_starter
from sarsynth.core.diffusion.step_rate import measure_step_seconds
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.augmentation.spec import AUTO_MODEL, NO_MODEL, AugmentationSpec
from sarsynth.core.jobs.context import JobContext
from sarsynth.core.jobs.shared.environment import create_overlap_callback
from sarsynth.core.jobs.training.validation import resolve_generator_training_config
from sarsynth.core.storage.models import list_starters
from sarsynth.core.training.device import select_device

# Of the job's time budget.
_GENERATOR_TIME_FRACTION = 0.5
_GENERATOR_TIME_FRACTION_AFTER_PSEUDO_LABELLING = 0.35

# With fewer training steps, a generator draws blobs and leaves boxes empty.
_MIN_FINE_TUNING_STEPS = 150
_MIN_SCRATCH_STEPS = 1000
_MINUTES_MARGIN = 1.2  # of the advised budget, since the step rate varies
_PROBE_SLICE_COUNT = 8
_STAGE = "initial-weights"
_FILE = "initial_weights.json"


class InitialWeights(BaseModel):
    """Where the generator's training starts.

    Attributes:
        model: The generator to fine-tune. None to train from scratch.
        warnings: Entries for the result's `warnings`.
        overlap: Entries for the result's `overlap`.
    """

    model: str | None = None
    warnings: list[str] = []
    overlap: dict[str, str] = {}

    def read_card(self, context: JobContext) -> GeneratorCard | None:
        """Return the card of `model`, if there is one."""
        return GeneratorCard.read(context.fetch_model_directory(self.model)) if self.model else None


def get_generator_time_fraction(spec: AugmentationSpec, real: Dataset) -> float:
    """Return the fraction of the time budget for the generator, given the real samples `real`."""
    if spec.uses_pseudo_labels and any(map(can_pseudo_label, real)):
        return _GENERATOR_TIME_FRACTION_AFTER_PSEUDO_LABELLING
    return _GENERATOR_TIME_FRACTION


def prepare_initial_weights(
    spec: AugmentationSpec, real: Dataset, context: JobContext
) -> InitialWeights:
    """Resolve `spec.from_model` for the real samples `real`, as a cached stage of the job.

    Raises `InputError` if the named model was trained on held-out images, or if the time budget is
    too short for a usable generator on this machine.
    """
    if spec.from_model is None:
        return InitialWeights()

    def write_stage(directory: Path) -> None:
        weights = _choose_initial_weights(spec, real, context)
        _check_time_budget(spec, weights, real.select_training(), context)
        (directory / _FILE).write_text(weights.model_dump_json(), "utf-8")

    path = context.run_cached_stage(_STAGE, write_stage) / _FILE
    return InitialWeights.model_validate_json(path.read_bytes())


def _choose_initial_weights(
    spec: AugmentationSpec, real: Dataset, context: JobContext
) -> InitialWeights:
    on_image = create_overlap_callback(context)
    if spec.from_model in (None, NO_MODEL):
        return InitialWeights()
    if spec.from_model != AUTO_MODEL:
        directory = context.fetch_model_directory(spec.from_model)
        overlap = check_data_leakage(directory, real, "from_model", spec.allow_overlap, on_image)
        return InitialWeights(model=spec.from_model, overlap=overlap)

    starters = {name: starter.directory for name, starter in list_starters().items()}
    on_step = partial(context.report_progress, 0, "choosing a starter")
    name = select_starter(starters, real.select_training(), select_device(context.device), on_step)
    if not spec.allow_overlap and (leaked := find_leaked_samples(starters[name], real, on_image)):
        warning = (
            f"The generator was trained from scratch, because the starter {name!r} was trained on "
            f"{format_sample_names(leaked)}, or on images that overlap them."
        )
        return InitialWeights(warnings=[warning])
    overlap = {}
    if spec.allow_overlap:
        overlap = check_data_leakage(starters[name], real, "from_model", True, on_image)
    return InitialWeights(model=name, overlap=overlap)


def _check_time_budget(
    spec: AugmentationSpec, weights: InitialWeights, training: Dataset, context: JobContext
) -> None:
    if spec.generator_steps is not None or spec.time_budget_seconds == math.inf:
        return
    parent = weights.read_card(context)
    training_spec = spec.build_generator_training_spec("probe", weights.model, parent, math.inf)
    config = resolve_generator_training_config(training_spec, training, parent)
    if config.generator.base != "compact":
        return
    labelled = (sample for sample in training if sample.boxes)
    step_seconds = measure_step_seconds(
        config,
        list(islice(iter_tiles(labelled), _PROBE_SLICE_COUNT)),
        select_device(context.device),
        partial(context.report_progress, 0, "measuring the step rate"),
    )
    time_fraction = get_generator_time_fraction(spec, training)
    step_count = int(spec.time_budget_seconds * time_fraction / step_seconds)
    min_step_count = _MIN_FINE_TUNING_STEPS if parent else _MIN_SCRATCH_STEPS
    if step_count < min_step_count:
        minutes = math.ceil(_MINUTES_MARGIN * min_step_count * step_seconds / time_fraction / 60)
        raise InputError(
            f"allows about {step_count} generator steps at this machine's {step_seconds:.2f} s a "
            f"step, and {'fine-tuning' if parent else 'training from scratch'} needs at least "
            f"{min_step_count}; use `--minutes {minutes}` or more",
            "minutes",
        )

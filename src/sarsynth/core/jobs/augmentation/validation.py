"""The checks of an augmentation request, and the defaults that depend on its dataset."""

import math
from collections.abc import Sequence

from sarsynth.core import limits
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.slices import compute_tile_windows, count_tiles
from sarsynth.core.detection.validation import select_labelled_training
from sarsynth.core.diffusion.card import GeneratorCard, GeneratorConfig
from sarsynth.core.diffusion.layout_sampler import LayoutSampler, NoFreeAreaError
from sarsynth.core.diffusion.slice_request import CandidateSource
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.augmentation.class_balance import resolve_class_weights
from sarsynth.core.jobs.augmentation.spec import AUTO_MODEL, NO_MODEL, AugmentationSpec
from sarsynth.core.jobs.generation.validation import check_generator_classes
from sarsynth.core.jobs.inputs import InputResolver, ValidatedJob
from sarsynth.core.jobs.shared.curation_validation import check_detector_inputs
from sarsynth.core.jobs.training.validation import resolve_generator_training_config

_PAPERS_RATIO = 0.25
_DEFAULT_RATIO = 0.5
_MIN_DEFAULT_COUNT = 200
_MAX_DEFAULT_COUNT = 500


def validate_augmentation(spec: AugmentationSpec, inputs: InputResolver) -> ValidatedJob:
    """Return the request with its model ids resolved. Raises `InputError` if it cannot run."""
    dataset = inputs.load_dataset(spec.dataset_id, "dataset_id")
    model_id = card = None
    if spec.model is not None:
        model_id, card = inputs.resolve_generator(spec.model, "model")
    from_model, parent = _resolve_from_model(spec, inputs)
    detector_id, detector = inputs.resolve_detector(spec.detector)

    real = dataset.select_real()
    training = select_labelled_training(real, "dataset_id")
    if (count := compute_target_count(spec, real)) > limits.MAX_SLICES:
        raise InputError(f"asks for {count:,} slices, over {limits.MAX_SLICES:,}", "ratio")
    generator = card or _resolve_new_generator(spec, real, parent)
    resolve_class_weights(spec, dataset)  # Raises for an unknown class.
    check_generator_classes(training, generator)
    sources = resolve_sources(spec, dataset, generator)
    # The constructor raises if a source has no usable training slice.
    LayoutSampler(dataset, spec.dataset_id, spec.layout_kind, spec.seed, sources)
    if unsupported := set(sources) - set(_list_supported_sources(generator)):
        raise InputError(
            f"this kind of generator cannot make {', '.join(sorted(unsupported))}", "sources"
        )
    if (curation := spec.resolve_curation_config()).needs_detector:
        check_detector_inputs(curation, (), real, detector, "dataset_id")
    resolved = spec.model_copy(
        update={
            "model": model_id,
            "from_model": from_model,
            "detector": detector_id,
            "minutes": spec.time_budget_minutes,
        }
    )
    # The space keeps the key apart from every model name.
    return ValidatedJob(resolved, output_key=f"augmented {spec.dataset_id}")


def compute_target_count(spec: AugmentationSpec, real: Dataset) -> int:
    """Return the number of synthetic slices to add to the real samples `real`."""
    if spec.count is not None:
        return spec.count
    real_count = count_tiles(real.select_training())
    if spec.ratio is None and spec.preset == "default":
        return min(max(round(_DEFAULT_RATIO * real_count), _MIN_DEFAULT_COUNT), _MAX_DEFAULT_COUNT)
    return max(round((spec.ratio or _PAPERS_RATIO) * real_count), 1)


def resolve_sources(
    spec: AugmentationSpec, dataset: Dataset, generator: GeneratorConfig
) -> Sequence[CandidateSource]:
    """Return `spec.sources`, or `generated` and, where it is possible, `inserted`."""
    if spec.sources is not None:
        return spec.sources
    # A request for other layouts asks for slices without real boxes, which `inserted` keeps.
    is_default = spec.preset == "default" and spec.layout_kind == "training"
    if is_default and generator.inputs == "all" and _can_insert(dataset, spec.dataset_id):
        return "generated", "inserted"
    return ("generated",)


def _can_insert(dataset: Dataset, dataset_id: str) -> bool:
    for sample in dataset.select_real().select_training():
        tiles = compute_tile_windows(sample) if sample.boxes else ()
        if any(min(tile.width, tile.height) < limits.MIN_SIDE for tile in tiles):
            return False
    try:
        LayoutSampler(dataset, dataset_id, "training", 0, ("inserted",))
    except NoFreeAreaError:
        return False
    return True


def _resolve_from_model(
    spec: AugmentationSpec, inputs: InputResolver
) -> tuple[str | None, GeneratorCard | None]:
    """Return a keyword and None, or a generator's id and card. Both are None with `model`."""
    if spec.model is not None:
        return None, None
    from_model = spec.parent_model
    if from_model == AUTO_MODEL and spec.preset != "default":
        raise InputError(f"no starter fits the preset {spec.preset}; use `none`", "from_model")
    if from_model in (AUTO_MODEL, NO_MODEL):
        return from_model, None
    return inputs.resolve_generator(from_model, "from_model")


def _resolve_new_generator(
    spec: AugmentationSpec, real: Dataset, parent: GeneratorCard | None
) -> GeneratorConfig:
    training_spec = spec.build_generator_training_spec("generator", None, parent, math.inf)
    return resolve_generator_training_config(
        training_spec, real.select_training(), parent
    ).generator


def _list_supported_sources(generator: GeneratorConfig) -> list[CandidateSource]:
    sources: list[CandidateSource] = ["generated"]
    if generator.inputs == "all":
        sources += ["guided", "inserted", "repainted"]
    if generator.base == "compact":
        sources.append("clutter")
    return sources

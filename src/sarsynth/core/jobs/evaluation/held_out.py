"""Selects the images that an evaluation measures: those that no arm has trained on."""

from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.split_overlap import format_sample_names, match_samples
from sarsynth.core.errors import InputError
from sarsynth.core.evaluation.arms import select_added_samples
from sarsynth.core.jobs.context import JobContext
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec
from sarsynth.core.jobs.shared.environment import create_overlap_callback

_SELECTION_FILE = "selection.json"


class HeldOutSelection(BaseModel):
    """Which labelled images of the evaluated split are measured.

    Attributes:
        image_count: The number of images that are measured.
        excluded_indices: The others, as indices into the split's labelled real samples.
        overlap: A statement for each source of training images that overlaps the split.
        set_overlap_counts: For each set, how many images it overlaps that the dataset's own
            training split does not.
    """

    image_count: int
    excluded_indices: list[int]
    overlap: dict[str, str]
    set_overlap_counts: dict[str, int]


def load_held_out(
    spec: EvaluationSpec, context: JobContext, excluded_indices: Collection[int] = ()
) -> Dataset:
    """Return the labelled real samples of `spec.split`, without those at `excluded_indices`."""
    assert spec.split is not None
    split = context.fetch_dataset(spec.dataset_id).select_real().select_split(spec.split)
    labelled = (sample for sample in split if sample.boxes is not None)
    excluded = set(excluded_indices)
    return split.with_samples(s for index, s in enumerate(labelled) if index not in excluded)


def select_held_out(spec: EvaluationSpec, context: JobContext) -> HeldOutSelection:
    """Exclude each image that overlaps the training split, a set or the ceiling's training split.

    All arms are measured on the same images. The selection is stored as a stage of the job.

    Raises InputError if no remaining image has a box that is not marked difficult.
    """

    def write_selection(directory: Path) -> None:
        selection = _compute_selection(spec, context)
        (directory / _SELECTION_FILE).write_text(selection.model_dump_json(), "utf-8")

    stage = context.run_cached_stage("held-out", write_selection)
    return HeldOutSelection.model_validate_json((stage / _SELECTION_FILE).read_bytes())


def _compute_selection(spec: EvaluationSpec, context: JobContext) -> HeldOutSelection:
    samples = load_held_out(spec, context).samples
    overlap: dict[str, str] = {}

    def find_overlaps(key: str, subject: str, training: Dataset, skipped: set[int]) -> set[int]:
        matches = match_samples(samples, training.samples, create_overlap_callback(context))
        indices = {index for index, is_match in enumerate(matches) if is_match} - skipped
        if indices:
            overlap[key] = (
                f"{subject} overlaps {len(indices)} of the {len(samples)} labelled {spec.split} "
                f"images: {format_sample_names([samples[index] for index in sorted(indices)])}. "
                "They are excluded from every metric."
            )
        return indices

    own_training = context.fetch_dataset(spec.dataset_id).select_real().select_training()
    in_training = find_overlaps("splits", "The training split", own_training, set())
    excluded, set_overlap_counts = set(in_training), {}
    for name, dataset_id in spec.sets.items():
        added = select_added_samples(context.fetch_dataset(dataset_id))
        in_set = find_overlaps(f"sets.{name}", f"The set {name!r}", added, in_training)
        set_overlap_counts[name] = len(in_set)
        excluded |= in_set
    if spec.ceiling_dataset_id is not None:
        ceiling = context.fetch_dataset(spec.ceiling_dataset_id).select_real().select_training()
        subject = "The ceiling's training split"
        excluded |= find_overlaps("ceiling_dataset_id", subject, ceiling, in_training)

    remaining = load_held_out(spec, context, excluded)
    if not remaining.non_difficult_box_count:
        raise InputError(
            f"has no {spec.split} image with a box left to measure. {' '.join(overlap.values())} "
            f"Add {spec.split} images from other scenes, or choose another `split`",
            "dataset_id",
        )
    return HeldOutSelection(
        image_count=len(remaining),
        excluded_indices=sorted(excluded),
        overlap=overlap,
        set_overlap_counts=set_overlap_counts,
    )

"""Contact sheets of the samples that curation accepted or dropped."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

from sarsynth.core.data.contact_sheet import ContactSheetCell, render_contact_sheet
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.images import GrayImage
from sarsynth.core.errors import NotFoundError

_AUDIT_SCORE_NAMES = ("empty_box", "unboxed_target", "wrong_class")
_MAX_CELL_COUNT = 24
_MAX_COLUMN_COUNT = 4


def select_accepted_examples(dataset: Dataset) -> Sequence[Sample]:
    """Return up to 24 evenly spaced samples.

    They come from the first nonempty set of: generated samples, training samples, all samples.
    """
    generated = [sample for sample in dataset if sample.origin]
    return _select_evenly_spaced(generated or dataset.select_training().samples or dataset.samples)


def select_dropped_examples(dataset: Dataset) -> Sequence[Sample]:
    """Return up to 24 dropped samples, balanced over the curation steps and sorted by step.

    Samples dropped as "surplus" failed no filter, so they are excluded.
    """
    samples_by_step = defaultdict(list)
    for sample in dataset.all_samples:
        if sample.dropped not in (None, "surplus"):
            samples_by_step[sample.dropped].append(sample)
    examples_by_step = [_select_evenly_spaced(samples) for samples in samples_by_step.values()]
    interleaved = chain.from_iterable(zip_longest(*examples_by_step))
    selected = [sample for sample in interleaved if sample is not None][:_MAX_CELL_COUNT]
    return sorted(selected, key=lambda sample: str(sample.dropped))


def render_sample_sheet(samples: Sequence[Sample]) -> GrayImage:
    """Render `samples` with their boxes and names, and the score that dropped each, if any.

    Raises `NotFoundError` if `samples` is empty.
    """
    if not samples:
        raise NotFoundError("the dataset has no such samples")
    return render_contact_sheet(map(_build_cell, samples), min(len(samples), _MAX_COLUMN_COUNT))


def _select_evenly_spaced(samples: Sequence[Sample]) -> Sequence[Sample]:
    stride = max(len(samples) // _MAX_CELL_COUNT, 1)
    return samples[::stride][:_MAX_CELL_COUNT]


def _build_cell(sample: Sample) -> ContactSheetCell:
    scores = sample.scores
    score_name = sample.dropped
    marker_position = None
    if score_name == "audit" and "audit_x" in scores:
        marker_position = scores["audit_x"], scores["audit_y"]
        score_name = max(_AUDIT_SCORE_NAMES, key=lambda name: scores.get(name, 0))
    caption = sample.name
    if score_name in scores:
        caption = f"{score_name} {scores[score_name]:.3g}: {sample.name}"
    return ContactSheetCell(sample.read_pixels(), sample.boxes or (), caption, marker_position)

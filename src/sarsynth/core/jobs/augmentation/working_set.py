"""Bounds the images that an augmentation trains on, so that its time and memory do not grow."""

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.diffusion.training_subset import select_training_subset

_MEGAPIXEL = 10**6
_PIXELS_PER_BUDGET_SECOND = 0.25 * _MEGAPIXEL  # each is decoded and fingerprinted several times
_MIN_PIXELS = 20 * _MEGAPIXEL
_MAX_PIXELS = 1000 * _MEGAPIXEL


def select_working_indices(dataset: Dataset, seconds: float) -> set[int]:
    """Return the indices into `dataset.all_samples` of the real samples for a budget of `seconds`.

    The training split and the held-out splits each get the same number of pixels. Unlabelled
    training samples get only what the annotated ones leave.
    """
    max_pixels = min(max(seconds * _PIXELS_PER_BUDGET_SECOND, _MIN_PIXELS), _MAX_PIXELS)
    real = [sample for sample in dataset if sample.origin is None]
    held_out = Dataset(sample for sample in real if sample.is_held_out)
    training = Dataset(real).select_training()
    annotated = Dataset(sample for sample in training if sample.boxes is not None)
    unlabelled = Dataset(sample for sample in training if sample.boxes is None)

    selected = list(select_training_subset(annotated, max_pixels, seed=0))
    remaining_pixels = max_pixels - sum(sample.width * sample.height for sample in selected)
    selected += select_training_subset(unlabelled, remaining_pixels, seed=0)
    selected += select_training_subset(held_out, max_pixels, seed=0)
    identities = set(map(id, selected))
    return {index for index, sample in enumerate(dataset.all_samples) if id(sample) in identities}

"""Finds the val and test images of a dataset that overlap its own training split.

Each function calls `on_image` before it reads an image, so that the caller can cancel it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.images import GrayImage

_MAX_LISTED_NAMES = 5


def find_training_overlaps(dataset: Dataset, on_image: Callable[[], None]) -> list[Sample]:
    """Return the real val and test samples that overlap a real training sample of `dataset`."""
    real = dataset.select_real()
    held_out = [sample for sample in real if sample.is_held_out]
    matches = match_samples(held_out, real.select_training().samples, on_image)
    return [sample for sample, is_match in zip(held_out, matches, strict=True) if is_match]


def describe_training_overlaps(overlapping: Sequence[Sample]) -> dict[str, str]:
    """Return the entry of a result's `overlap` for the output of `find_training_overlaps`.

    The key is `splits`. The dict is empty if `overlapping` is empty.
    """
    if not overlapping:
        return {}
    return {
        "splits": f"The training split overlaps {len(overlapping)} of the val and test images: "
        f"{format_sample_names(overlapping)}. `evaluate` excludes them from its metrics; "
        "exclude them from your own too, or split the data by scene."
    }


def match_samples(
    queries: Sequence[Sample], references: Sequence[Sample], on_image: Callable[[], None]
) -> list[bool]:
    """Return, for each of `queries`, whether it shows the same area as any of `references`.

    It applies the test that a model's stored fingerprints apply, so a model trained on
    `references` alone recognises exactly the queries that match here.
    """
    if not (queries and references):
        return [False] * len(queries)
    fingerprints = Fingerprints.from_images(iter_images(references, on_image))
    return fingerprints.match_images(iter_images(queries, on_image))


def iter_images(samples: Iterable[Sample], on_image: Callable[[], None]) -> Iterator[GrayImage]:
    """Yield the pixels of each of `samples`."""
    for sample in samples:
        on_image()
        yield sample.read_pixels()


def format_sample_names(samples: Sequence[Sample]) -> str:
    """Return the first five `split/name` paths, and the number of remaining samples."""
    names = ", ".join(sample.split_prefix + sample.name for sample in samples[:_MAX_LISTED_NAMES])
    remaining_count = len(samples) - _MAX_LISTED_NAMES
    return f"{names} and {remaining_count} more" if remaining_count > 0 else names

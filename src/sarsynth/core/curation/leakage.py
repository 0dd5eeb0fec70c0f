"""Prevents a model that was trained on a dataset's val or test images from augmenting it."""

from collections.abc import Callable
from itertools import compress
from pathlib import Path

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.split_overlap import format_sample_names, iter_images, match_samples
from sarsynth.core.errors import InputError


def find_leaked_samples(
    model_directory: Path, dataset: Dataset, on_image: Callable[[], None]
) -> list[Sample] | None:
    """Return the val and test samples of `dataset` that overlap the model's training images.

    Samples that also overlap the dataset's own training split do not count: every model trained on
    that split has seen them. Returns None if the model has no record of its training images.
    """
    held_out = [sample for sample in dataset if sample.is_held_out]
    if not held_out:
        return []
    if (fingerprints := Fingerprints.read(model_directory)) is None:
        return None
    seen = list(compress(held_out, fingerprints.match_images(iter_images(held_out, on_image))))
    in_training = match_samples(seen, dataset.select_real().select_training().samples, on_image)
    return [sample for sample, is_match in zip(seen, in_training, strict=True) if not is_match]


def check_data_leakage(
    model_directory: Path,
    dataset: Dataset,
    field: str,
    allow_overlap: bool,
    on_image: Callable[[], None],
) -> dict[str, str]:
    """Return the entry of a result's `overlap` for the output of `find_leaked_samples`.

    `field` is the request field that names the model, and the entry's key. Raises `InputError` if
    any sample leaked, unless `allow_overlap`.
    """
    leaked = find_leaked_samples(model_directory, dataset, on_image)
    if leaked is None:
        return {
            field: f"Overlap with the val and test images is unknown: the {field} has no record "
            "of its training images."
        }
    if not leaked:
        return {}
    finding = (
        f"was trained on {format_sample_names(leaked)}, or on images that overlap them, "
        "so a gain measured there would be too high."
    )
    if not allow_overlap:
        raise InputError(
            f"{finding} Leave `{field}` out to train on your training split alone, "
            "or set `allow_overlap`",
            field,
        )
    return {field: f"The {field} {finding}"}

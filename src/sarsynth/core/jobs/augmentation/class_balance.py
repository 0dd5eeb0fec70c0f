"""The class weights with which an augmentation samples new boxes."""

from collections import Counter

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec

# With `balance_classes`, the most frequent class still gets this fraction of the rarest's share.
_MIN_RELATIVE_SHARE = 0.2


def resolve_class_weights(spec: AugmentationSpec, dataset: Dataset) -> dict[str, float] | None:
    """Return the factor on each class's annotated frequency, or None if the request has none.

    `balance_classes` gives each class a share that grows with its deficit to the most frequent
    class. `class_weights` multiplies that. Raises `InputError` for a class without a training box.
    """
    if not (spec.class_weights or spec.balance_classes):
        return None
    training = dataset.select_real().select_training()
    counts = Counter(
        box.label for sample in training for box in sample.boxes or () if not box.difficult
    )
    requested = spec.class_weights or {}
    if unknown := sorted(requested.keys() - counts.keys()):
        raise InputError(
            f"{', '.join(map(repr, unknown))} has no training box; the classes that have are "
            f"{', '.join(map(repr, sorted(counts)))}",
            "class_weights",
        )
    max_count = max(counts.values())
    weights = {}
    for label, count in counts.items():
        share = max(max_count - count, _MIN_RELATIVE_SHARE * max_count)
        weights[label] = (share / count if spec.balance_classes else 1) * requested.get(label, 1)
    return weights

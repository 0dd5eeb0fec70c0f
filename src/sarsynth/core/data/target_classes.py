"""The classes that a model can learn from a dataset."""

from sarsynth.core.data.dataset import Dataset


def list_target_classes(dataset: Dataset) -> list[str]:
    """Return the classes that have a box not marked difficult, in the dataset's class order."""
    labels = {box.label for sample in dataset for box in sample.boxes or () if not box.difficult}
    return [name for name in dataset.classes if name in labels]

"""Arms: the training sets that an evaluation compares."""

from typing import Literal

from pydantic import Field

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.fields import StrictModel

BASELINE_ARM = "real"
CEILING_ARM = "ceiling"
SELF_TRAINING_ARM = "self_training"


class Arm(StrictModel):
    """One training set: the real slices, and the slices that are added to them."""

    name: str
    kind: Literal["real", "ceiling", "set", "flip", "copy_paste", "self_training"]
    dataset_id: str | None = Field(None, description="The source of a `set` or `ceiling` arm.")
    added: int = Field(0, description="Number of added slices.")


def select_added_samples(dataset: Dataset) -> Dataset:
    """Return the generated and pseudo-labelled training samples of `dataset`.

    If it has neither, return all its labelled training samples.
    """
    labelled = [sample for sample in dataset.select_training() if sample.boxes is not None]
    augmented = [sample for sample in labelled if sample.origin or sample.pseudo_labelled]
    return dataset.with_samples(augmented or labelled)

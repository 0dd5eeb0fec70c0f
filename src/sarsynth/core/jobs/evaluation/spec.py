"""The request of the evaluation job, and of its shards."""

from typing import Annotated, Literal

from pydantic import Field

from sarsynth.core.evaluation.arms import Arm
from sarsynth.core.fields import DatasetReference, PresetName, ResourceName, Seed
from sarsynth.core.jobs.spec import JobSpec

Control = Literal["flip", "copy_paste", "self_training"]
Ratio = Annotated[float, Field(gt=0, le=1e4)]


class EvaluationSpec(JobSpec):
    """Trains detectors with and without added slices, and compares their average precision."""

    job_kind = "evaluation"

    dataset_id: DatasetReference = Field(description="Real data with a val or test split.")
    sets: dict[ResourceName, DatasetReference] = Field(
        {},
        max_length=20,
        description="Datasets to add, by arm name. Default: the dataset's own synthetic and "
        "pseudo-labelled slices.",
    )
    controls: list[Control] = Field(
        [],
        description="Arms without a generator. `flip` and `copy_paste` add as many slices as the "
        "first set. `self_training` adds the unlabelled training images, with the pseudo-labels "
        "of the baseline detector.",
    )
    ceiling_dataset_id: DatasetReference | None = Field(
        None, description="The same data with more real labels: an upper bound on the gain."
    )
    ratios: list[Ratio] = Field(
        [],
        max_length=20,
        description="Added slices for each real training slice, one arm each. Default: all slices.",
    )
    detector: ResourceName = Field("compact", description="The architecture that every arm trains.")
    preset: PresetName = Field("default", description="The detector's training hyperparameters.")
    steps: int | None = Field(
        None, ge=1, le=10**9, description="Training steps of every run. Default: the preset's."
    )
    seeds: int = Field(5, ge=2, le=50, description="Number of runs of each arm.")
    seed: Seed = Field(0, description="Random seed of the first run.")
    split: Literal["val", "test"] | None = Field(
        None, description="The split to measure on. Default: test, or val if there is no test."
    )
    ordinary_augmentation: bool = Field(
        True, description="Flip, rescale and, if the detector does so, rotate training crops."
    )
    quality: bool = Field(True, description="Also measure the image quality of each set.")
    resume: bool = Field(True, description="Resume an unfinished job that has the same request.")


class RunSpec(JobSpec):
    """Trains and measures the detector of one arm with one seed."""

    job_kind = "evaluation_run"

    request: EvaluationSpec
    arm: Arm
    seed: int
    excluded_indices: tuple[int, ...] = ()  # see `HeldOutSelection`


class QualitySpec(JobSpec):
    """Measures the image quality of each set."""

    job_kind = "evaluation_quality"

    request: EvaluationSpec
    excluded_indices: tuple[int, ...] = ()  # see `HeldOutSelection`

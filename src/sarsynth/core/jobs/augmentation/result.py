"""The result of the augmentation job."""

from typing import Annotated

from pydantic import BaseModel, Field

from sarsynth.core.jobs.result import OMIT_IF_NONE, DatasetId
from sarsynth.core.jobs.shared.curation_result import DroppedCounts, SheetUrls, TrainedDetectorId


class TargetQuality(BaseModel):
    """How the job's detector responds to real and to generated targets. Rates are from 0 to 1."""

    detector_is_reliable: bool = Field(description="Whether `real_recall` is at least 0.25.")
    real_recall: float | None = Field(description="Annotated training targets that it finds.")
    real_class_accuracy: float | None = Field(description="Of those, the ones it classifies right.")
    generated_recall: float | None = Field(description="Generated targets that it finds.")
    generated_class_accuracy: float | None = Field(
        description="Of those, the ones to which it gives the requested class."
    )


class AugmentationSummary(BaseModel):
    """How many synthetic slices were generated, dropped and kept."""

    wanted: int = Field(description="The target number of synthetic slices.")
    generated: int = Field(description="Candidates that were generated.")
    dropped: DroppedCounts
    kept: int = Field(description="Synthetic slices in the dataset.")
    shortfall: str | None = Field(description="Why `kept` is below `wanted`, if it is.")
    real: int = Field(description="Real images in the dataset.")
    guessed: int = Field(description="Unlabelled images that were pseudo-labelled.")
    pseudo_labelled: int = Field(
        0, description="Real images that have pseudo-labels in the output."
    )
    from_model: str | None = Field(None, description="The generator that the job fine-tuned.")
    quality: TargetQuality | None = Field(None, description="Null if the job used no detector.")
    warnings: list[str] = []
    overlap: dict[str, str] = Field(
        description="Statements on val and test images that overlap training data."
    )


class AugmentationResult(AugmentationSummary):
    """The augmented dataset, the models that the job trained, and the slice counts."""

    dataset_id: DatasetId
    generator_id: Annotated[str | None, OMIT_IF_NONE] = Field(
        None, description="The generator, if the job trained one."
    )
    detector_id: TrainedDetectorId = None
    sheet_urls: SheetUrls

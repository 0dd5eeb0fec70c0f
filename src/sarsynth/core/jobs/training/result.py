"""The result of the training job."""

from typing import Annotated

from pydantic import BaseModel, Field

from sarsynth.core.jobs.result import OMIT_IF_NONE


class TrainingSummary(BaseModel):
    """Statistics of a finished training."""

    name: str = Field(description="The new model's name.")
    steps: int = Field(description="Completed training steps.")
    loss: float | None = Field(description="Running mean of the final training loss.")
    quality: Annotated[dict[str, int | float] | None, OMIT_IF_NONE] = Field(
        None, description="A detector's metrics on the val split, in percent."
    )
    unused_image_count: Annotated[int | None, OMIT_IF_NONE] = Field(
        None, description="Images that a generator left out to bound its memory and start-up time."
    )


class TrainingResult(TrainingSummary):
    """The new model, and statistics of its training."""

    model_id: str

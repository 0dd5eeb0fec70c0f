"""Field types and the base model that job specs, model cards and edits share."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from sarsynth.core import limits

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MAX_DATASET_NAME_LENGTH = 200  # characters
Side = Annotated[int, Field(ge=limits.MIN_SIDE, le=limits.MAX_SIDE)]  # of a slice, in pixels
Seed = Annotated[int, Field(ge=0, le=limits.MAX_SEED)]
ResourceName = Annotated[str, Field(pattern=NAME_PATTERN)]  # the id or name of a stored resource
# The id or name of a dataset. Unlike a model's name, that of a dataset can contain spaces.
DatasetReference = Annotated[str, Field(min_length=1, max_length=MAX_DATASET_NAME_LENGTH)]
Prompt = Annotated[str, Field(max_length=1000)]
Minutes = Annotated[float, Field(gt=0, le=1e6)]
LayoutKind = Literal["training", "fresh", "filling"]
PresetName = Literal["default", "svddd", "kim"]


class StrictModel(BaseModel):
    """A model that rejects unknown fields, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

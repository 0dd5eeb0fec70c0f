"""The model card of a detector. Reading it requires neither torch nor the weights."""

from typing import Literal

from pydantic import Field

from sarsynth.core.fields import ResourceName
from sarsynth.core.model_card import ModelCard


class DetectorCard(ModelCard):
    """Metadata of a trained detector. `classes` is in the order of the network's outputs."""

    kind: Literal["detector"] = "detector"
    architecture: ResourceName = Field(
        description="Name of a built-in architecture or of a registered mmrotate config."
    )
    classes: list[str] = Field(min_length=1, max_length=256)
    horizontal_boxes: bool = Field(
        False, description="Whether it was trained on axis-aligned boxes, and so predicts them."
    )

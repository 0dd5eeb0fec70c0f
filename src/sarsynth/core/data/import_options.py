"""The options of a dataset import. The upload fields and the CLI flags derive from them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sarsynth.core.data.angle_conventions import AngleConvention
from sarsynth.core.data.radiometry import Radiometry

InputFormat = Literal["dota", "yolo", "coco", "voc", "labelme", "cvat", "hrsc", "label-studio"]


class ImportOptions(BaseModel):
    """How to read a dataset where its files do not determine that."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: Literal["auto", InputFormat, "none"] = Field(
        "auto",
        description="The label format to read, where a dataset has labels in several that differ. "
        "`none` imports the images as unlabelled.",
    )
    skip_invalid_boxes: bool = Field(
        False,
        description="Skip boxes that have no area or no finite coordinates, and list them in the "
        "report, instead of rejecting the dataset.",
    )
    angle_convention: AngleConvention | None = Field(
        None,
        description="How the labels' angles differ from clockwise angles of the `w` side. By "
        "default they are `standard`, and a dataset whose pixels contradict that is rejected.",
    )
    radiometry: Radiometry = Field(
        "amplitude", description="What the pixel values of images deeper than 8 bits measure."
    )
    band: int | None = Field(
        None,
        ge=1,
        description="The band to read, from 1, of images with several, such as polarisations.",
    )

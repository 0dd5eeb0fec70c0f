"""A generator's model card: the metadata that can be read without loading its weights."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.model_card import ModelCard

SPECKLE_STATISTICS_FILE = "looks.safetensors"
STARTERS_DIRECTORY = Path(__file__).parent / "starters"

BaseName = Literal["compact", "sd"]
PromptKind = Literal["tags", "learned"]
ConditioningInputs = Literal["all", "masks"]
SamplerName = Literal["karras", "fast"]


class GeneratorConfig(BaseModel):
    """The architecture, classes, tags and conditioning inputs of a generator."""

    base: BaseName
    classes: list[str] = Field(max_length=256, description="The box labels that it can generate.")
    tags: list[str] = Field(max_length=4096, description="The tags that a prompt may contain.")
    prompt: PromptKind
    inputs: ConditioningInputs
    restore_speckle: bool = Field(
        False, description="Whether to restore the speckle that the VAE removes."
    )
    guided_above: float = Field(
        0, ge=0, description="For `sd`: guidance applies above this noise level (sigma)."
    )
    sampler: SamplerName = Field(
        "karras",
        description="For `compact`: `karras` needs about 12 steps. `fast` needs 4, guides only "
        "near boxes, and shapes large targets at the coarse level.",
    )

    def resolve_class(self, label: str) -> str | None:
        """Return the class that equals `label`, else the only one that does so ignoring case.

        Returns None if there is no such class.
        """
        if label in self.classes:
            return label
        matches = [name for name in self.classes if name.lower() == label.lower()]
        return matches[0] if len(matches) == 1 else None


class OutputStatistics(BaseModel):
    """Statistics of the generator's own slices, which filters compare a single slice with."""

    model_config = ConfigDict(allow_inf_nan=False)

    mean_grey: float
    mean_grey_std: float = Field(ge=0)
    clarities: list[float] = Field(min_length=1)


class GeneratorCard(ModelCard, GeneratorConfig):
    """A generator's configuration, sampling defaults and output statistics."""

    kind: Literal["generator"] = "generator"
    steps: int = Field(ge=1, le=1000, description="Default number of sampling steps.")
    guidance: float = Field(ge=1, le=30, description="Default guidance scale.")
    output: OutputStatistics
    class_table: ClassTable | None = Field(
        None, description="The class order and ids of the training dataset, unused classes too."
    )

    def get_class_table(self, labels: Collection[str] = ()) -> ClassTable:
        """Return the class table for generated slices whose boxes have these `labels`.

        A label that differs from its class only in case takes that class's index and COCO id,
        unless `labels` also has the class's own spelling.
        """
        table = (self.class_table or ClassTable.from_names(self.classes)).with_names(self.classes)
        spellings = {
            name: label
            for label in sorted(labels)
            if label not in table.names
            and (name := self.resolve_class(label))
            and name not in labels
        }
        return ClassTable(
            tuple(spellings.get(name, name) for name in table.names),
            {spellings.get(name, name): coco_id for name, coco_id in table.coco_ids.items()},
        )

"""The file names and the metadata that generator and detector directories have in common."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

CARD_FILE = "card.json"
WEIGHTS_FILE = "weights.safetensors"
# Cached curation state of a detector. Exports omit it because its name starts with a dot.
CACHE_DIRECTORY = ".kept"


class ModelCard(BaseModel):
    """The metadata of a trained model, stored as `card.json` beside its weights."""

    format_version: Literal[1] = 1
    description: str = ""
    data: dict[str, Any] = Field(description="A summary of the training data.")
    training: dict[str, Any] = Field(description="Training settings, step count and final loss.")
    quality: dict[str, float] = Field(default={}, description="Metrics measured after training.")

    @classmethod
    def read(cls, model_directory: Path) -> Self:
        """Read the card in `model_directory`.

        Raises:
            OSError: The file cannot be read.
            pydantic.ValidationError: It is not a valid card of this class.
        """
        return cls.model_validate_json((model_directory / CARD_FILE).read_bytes())

    def write(self, model_directory: Path) -> None:
        """Write the card into `model_directory`, replacing any existing one."""
        (model_directory / CARD_FILE).write_text(self.model_dump_json(indent=1) + "\n", "utf-8")

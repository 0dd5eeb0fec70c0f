"""Validation of an uploaded model export. No code or pickle in it is ever loaded."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from sarsynth.core.data.archive import iter_files
from sarsynth.core.data.histograms import HISTOGRAMS_FILE
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.diffusion.card import SPECKLE_STATISTICS_FILE, GeneratorCard
from sarsynth.core.errors import ErrorCollector, InputError
from sarsynth.core.model_card import CACHE_DIRECTORY, CARD_FILE, WEIGHTS_FILE, ModelCard
from sarsynth.core.storage.file_storage import remove_path

_REQUIRED_FILES_BY_BASE = {
    "compact": [WEIGHTS_FILE],
    "sd": ["unet/config.json", "vae/config.json"],
}
_TEXT_SUFFIXES = (".json", ".txt", ".md")


class _CardHeader(ModelCard):
    kind: Literal["generator", "detector"] = "generator"


def read_card(directory: Path) -> GeneratorCard | DetectorCard:
    """Read the card of the model in `directory`. Raises `ValidationError` if it is invalid."""
    if _CardHeader.read(directory).kind == "detector":
        return DetectorCard.read(directory)
    return GeneratorCard.read(directory)


def validate_model_directory(extracted_directory: Path) -> Path:
    """Return the model's directory: `extracted_directory` or the subdirectory that has the card.

    Deletes the model's cache directory, since uploaded caches are not trusted. Raises `InputError`
    for a missing or invalid card, a missing file, or weights that are not valid safetensors.
    """
    card_paths = [*extracted_directory.glob(CARD_FILE), *extracted_directory.glob(f"*/{CARD_FILE}")]
    if len(card_paths) != 1:
        raise InputError(
            f"the zip must hold one {CARD_FILE}, as a model's export does; found {len(card_paths)}",
            "file",
        )
    model_directory = card_paths[0].parent
    try:
        card = read_card(model_directory)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{CARD_FILE}: {field}: {first_error['msg']}", "file") from None
    _check_model_files(model_directory, card)
    remove_path(model_directory / CACHE_DIRECTORY)
    return model_directory


def _check_model_files(model_directory: Path, card: GeneratorCard | DetectorCard) -> None:
    required_names = [WEIGHTS_FILE]
    if isinstance(card, GeneratorCard):
        required_names = [
            SPECKLE_STATISTICS_FILE,
            HISTOGRAMS_FILE,
            *_REQUIRED_FILES_BY_BASE[card.base],
        ]
    errors = ErrorCollector()
    paths_by_name = dict(iter_files(model_directory))
    for name in required_names:
        if name not in paths_by_name:
            errors.add(name, "is missing")
    for name, path in paths_by_name.items():
        if path.suffix == ".safetensors":
            try:
                safe_open(path, "numpy")
            except SafetensorError as error:
                errors.add(name, error)
        elif path.suffix not in _TEXT_SUFFIXES:
            errors.add(name, "only safetensors weights are accepted")
    errors.raise_if_any()

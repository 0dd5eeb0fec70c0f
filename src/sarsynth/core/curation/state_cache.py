"""Caches what a curation step fits to a detector and a reference dataset, which takes minutes."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from sarsynth.core.model_card import CACHE_DIRECTORY, WEIGHTS_FILE
from sarsynth.core.training.time_budget import TimeBudget

_FORMAT_VERSION = 1  # increment it when the meaning of a cached state changes

ScorerState = dict[str, Tensor]


class ScorerStateCache:
    """The states of one detector on one reference dataset, which `reference_key` identifies.

    States that are bundled in `detector_directory` are read first, but never written. New states
    go to `cache_directory`, which all detectors share and whose files may be deleted at any time.
    """

    def __init__(self, cache_directory: Path, detector_directory: Path, reference_key: str) -> None:
        self._cache_directory = cache_directory
        self._bundled_directory = detector_directory / CACHE_DIRECTORY
        self._reference_key = reference_key
        with (detector_directory / WEIGHTS_FILE).open("rb") as weights:
            self._prefix = f"{hashlib.file_digest(weights, 'sha256').hexdigest()[:32]}-"
        self._used_paths: list[Path] = []

    def load_or_fit(
        self, name: str, fit: Callable[[TimeBudget], ScorerState], budget: TimeBudget
    ) -> ScorerState:
        """Return the state called `name`. On a miss, compute it with `fit(budget)` and cache it.

        A state that `budget` truncated is reused only by calls with the same number of seconds.
        """
        stem = f"{name}-{self._reference_key}-{_FORMAT_VERSION}"
        complete_name = f"{stem}.safetensors"
        truncated_name = f"{stem}-{budget.seconds:.0f}s.safetensors"
        path = self._find_file(complete_name) or self._find_file(truncated_name)
        if path is None:
            state = fit(budget)
            file_name = truncated_name if budget.was_truncated else complete_name
            path = self._cache_directory / (self._prefix + file_name)
            write_cache_file(state, path)
        self._used_paths.append(path)
        return load_file(path)

    def bundle_states(self, detector_directory: Path) -> None:
        """Copy the states that `load_or_fit` has returned into a copy of the detector."""
        directory = detector_directory / CACHE_DIRECTORY
        directory.mkdir(exist_ok=True)
        for path in self._used_paths:
            target = directory / path.name.removeprefix(self._prefix)
            if not target.exists():
                shutil.copyfile(path, target)

    def _find_file(self, name: str) -> Path | None:
        if (bundled := self._bundled_directory / name).exists():
            return bundled
        path = self._cache_directory / (self._prefix + name)
        try:
            os.utime(path)  # Eviction goes by the modification time.
        except FileNotFoundError:
            return None
        return path


def write_cache_file(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Write `tensors` to the safetensors file `path` atomically, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch_directory:
        temporary_path = Path(scratch_directory, path.name)
        # safetensors rejects tensors that share memory.
        save_file(
            {key: value.contiguous().clone() for key, value in tensors.items()}, temporary_path
        )
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)

"""Caches the weights of baseline detectors, which self-training and later evaluations reuse."""

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from safetensors.torch import load_file

from sarsynth.core.curation.state_cache import write_cache_file
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.training import DetectorRunConfig


class BaselineCache:
    """The weights that the untrained `detector` has after the run `config` on `slices`.

    The key is a hash of the content, so datasets with the same real slices share an entry. The
    files in `cache_directory` may be deleted at any time.
    """

    def __init__(
        self,
        cache_directory: Path,
        detector: Detector,
        config: DetectorRunConfig,
        slices: Sequence[Slice],
    ) -> None:
        # A registered architecture's config file can be edited, so its content is in the key.
        config_path = config.architecture.config
        config_text = config_path.read_bytes() if config_path and config_path.exists() else None
        versions = version("sarsynth"), version("torch")
        digest = hashlib.sha256(
            repr((versions, config, config_text, detector.classes, detector.device.type)).encode()
        )
        for tensor in detector.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        for source in slices:
            outlines = [outline.tolist() for outline in source.ignore_regions]
            digest.update(repr((source.pixels.shape, source.boxes, source.tags, outlines)).encode())
            digest.update(source.pixels.tobytes())
        self._detector = detector
        self._path = cache_directory / f"baseline-{digest.hexdigest()[:32]}.safetensors"

    def load_weights(self) -> bool:
        """Load the cached weights into the detector. Return whether there are any."""
        try:
            os.utime(self._path)  # Eviction goes by the modification time.
            self._detector.load_state_dict(load_file(self._path))
        except FileNotFoundError:
            return False
        return True

    def store_weights(self) -> None:
        """Store the detector's current weights."""
        write_cache_file(self._detector.state_dict(), self._path)

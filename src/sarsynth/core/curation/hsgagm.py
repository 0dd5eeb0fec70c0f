"""HSGAGM: histogram specification guided by average greyscale matching (SVDDD, section 2.2)."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sarsynth.core.curation.step import CurationBatch, CurationStep, add_scores
from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.histograms import Histogram, compute_histogram, match_histogram
from sarsynth.core.data.images import GrayImage, encode_png

_GRAY_LEVELS = np.arange(256)
# Targets are a few pixels in a thousand, so half of the quantiles lie in the bright tail.
_QUANTILES = np.concatenate([np.linspace(0.05, 0.9, 12), 1 - np.geomspace(0.06, 3e-4, 12)])
_MAX_RELATIVE_CHANGE = 0.1  # of a pixel's grey level, in `match_bounded`


class ReferenceHistograms:
    """The histograms of real slices. `counts` has the shape (slices, 256)."""

    def __init__(self, counts: NDArray[np.integer]) -> None:
        self._counts = counts.astype(np.int64)
        self._means = self._counts @ _GRAY_LEVELS / self._counts.sum(axis=1)
        self._set_mean = self._means.mean()
        self._set_std = self._means.std()
        self._quantiles = np.array([_compute_quantiles(row) for row in self._counts])

    @classmethod
    def from_images(cls, images: Iterable[GrayImage]) -> ReferenceHistograms:
        """Compute the histogram of each of `images`."""
        return cls(np.stack([compute_histogram(pixels) for pixels in images]))

    def match(
        self, pixels: GrayImage, set_mean: float, set_std: float, choice: float = 0
    ) -> GrayImage:
        """Match `pixels` to the real slice with the nearest standardised mean grey level.

        `set_mean` and `set_std` describe the mean grey levels of the set that `pixels` is from;
        a `set_std` of 0 turns standardisation off. With a `choice` above 0, which the paper does
        not have, it takes the most similar histogram among that fraction of nearest slices.
        """
        counts = compute_histogram(pixels)
        target_mean = counts @ _GRAY_LEVELS / pixels.size
        if set_std > 0:
            # Equal standardised means: (m - mu) / sigma = (a - mu_a) / sigma_a.
            target_mean = self._set_mean + self._set_std * (target_mean - set_mean) / set_std
        order = np.argsort(np.abs(self._means - target_mean), kind="stable")
        nearest = order[: 1 + int(choice * len(order))]
        best = 0
        if len(nearest) > 1:
            differences = self._quantiles[nearest] - _compute_quantiles(counts)
            best = (differences**2).sum(axis=1).argmin()
        return match_histogram(pixels, self._counts[nearest[best]], counts)

    def match_bounded(self, pixels: GrayImage, choice: float) -> GrayImage:
        """Match a slice whose brightness is already realistic, changing no pixel by over 10%.

        The mean is not standardised, so the result does not depend on the other slices. The bound
        protects targets where no real histogram is similar. `choice` is as in `match`.
        """
        matched = self.match(pixels, set_mean=0, set_std=0, choice=choice)
        max_change = np.floor(_MAX_RELATIVE_CHANGE * pixels)
        return np.clip(matched, pixels - max_change, pixels + max_change).astype(np.uint8)


def _compute_quantiles(counts: Histogram) -> NDArray[np.float64]:
    """Return the square root of the grey level at each of `_QUANTILES`."""
    return np.sqrt(np.searchsorted(np.cumsum(counts) / counts.sum(), _QUANTILES))


@dataclass(frozen=True)
class HsgagmStep(CurationStep):
    """Replaces each image by its matched version, and keeps the original as `Sample.unmatched`.

    Attributes:
        get_histograms: Returns the reference histograms for a sample.
        choice: See `ReferenceHistograms.match`.
        is_bounded: Use `ReferenceHistograms.match_bounded`.
    """

    name = "hsgagm"
    relative_cost = 2
    can_reject = False

    get_histograms: Callable[[Sample], ReferenceHistograms]
    choice: float
    is_bounded: bool = False

    def process_batch(self, batch: CurationBatch) -> Iterator[Sample]:
        if not batch.samples:
            return
        if statistics := batch.generator_statistics:
            set_mean, set_std = statistics.mean_grey, statistics.mean_grey_std
        else:
            means = np.array([sample.scores["mean_grey"] for sample in batch.samples])
            set_mean, set_std = float(means.mean()), float(means.std())
        for sample in batch.samples:
            if sample.origin and sample.origin.scene and sample.origin.scene.use == "insert":
                yield sample  # Its background, and so its histogram, is real.
                continue
            histograms = self.get_histograms(sample)
            if self.is_bounded:
                matched = histograms.match_bounded(sample.read_pixels(), self.choice)
            else:
                matched = histograms.match(sample.read_pixels(), set_mean, set_std, self.choice)
            yield _replace_image(sample, matched, batch.output_directory)


def _replace_image(sample: Sample, matched: GrayImage, output_directory: Path) -> Sample:
    image = output_directory / f"{uuid.uuid4().hex}.png"
    image.write_bytes(encode_png(matched))
    unmatched = sample.image
    if sample.white is not None:  # The original is deeper than 8 bits and needs its white level.
        unmatched = image.with_suffix(".unmatched.png")
        unmatched.write_bytes(encode_png(sample.read_pixels()))
    sample = replace(sample, image=image, white=None, unmatched=unmatched)
    return add_scores(sample, {"matched_grey": float(matched.mean())})

"""Checks that an augmentation's detector recognizes real targets, and then the generated ones."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from sarsynth.core.curation.target_check import TargetRates, measure_target_rates
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import iter_tiles
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.jobs.augmentation.result import TargetQuality

_MAX_MEASURED_SLICES = 32  # of each kind
_MIN_REAL_RECALL = 0.25
# Generated targets fail if a rate is below this fraction of the same rate on real targets.
_MIN_RELATIVE_RATE = 0.4
_MIN_BOXES_FOR_VERDICT = 20
_SAME_BOX_IOU = 0.9


@dataclass(frozen=True)
class QualityCheck:
    """A detector, and its rates on the annotated training slices of `dataset`."""

    detector: Detector
    dataset: Dataset
    real_rates: TargetRates
    on_slice: Callable[[], None]

    @classmethod
    def from_dataset(
        cls, detector: Detector, dataset: Dataset, on_slice: Callable[[], None]
    ) -> QualityCheck:
        """Measure `detector` on a bounded random sample. `on_slice` is called for each slice."""
        rates = measure_target_rates(detector, _iter_real_examples(dataset, on_slice))
        return cls(detector, dataset, rates, on_slice)

    def find_detector_problem(self) -> str | None:
        """Return why the detector cannot verify slices, or None if it can."""
        recall = self.real_rates.recall or 0
        if recall >= _MIN_REAL_RECALL:
            return None
        return (
            f"the detector finds only {recall:.0%} of the real training targets, so it cannot "
            "verify the synthetic slices"
        )

    def check_candidates(self, candidates: Sequence[Sample]) -> tuple[TargetQuality, str | None]:
        """Return the rates on the accepted `candidates`, and why they are unusable, if they are."""
        accepted = [sample for sample in candidates if sample.dropped is None]
        sampled = random.Random(0).sample(accepted, min(len(accepted), _MAX_MEASURED_SLICES))
        rates = measure_target_rates(self.detector, map(self._read_new_targets, sampled))
        quality = TargetQuality(
            detector_is_reliable=self.find_detector_problem() is None,
            real_recall=self.real_rates.recall,
            real_class_accuracy=self.real_rates.class_accuracy,
            generated_recall=rates.recall,
            generated_class_accuracy=rates.class_accuracy,
        )
        if not quality.detector_is_reliable or rates.box_count < _MIN_BOXES_FOR_VERDICT:
            return quality, None
        comparisons = (
            ("finds", rates.recall, self.real_rates.recall),
            ("gives the requested class to", rates.class_accuracy, self.real_rates.class_accuracy),
        )
        for action, generated_rate, real_rate in comparisons:
            if (generated_rate or 0) < _MIN_RELATIVE_RATE * (real_rate or 0):
                return quality, (
                    f"the detector {action} {generated_rate or 0:.0%} of the generated targets, "
                    f"against {real_rate:.0%} of the real ones, so all slices were dropped; give "
                    "the generator more `minutes`, or inspect the dropped slices"
                )
        return quality, None

    def _read_new_targets(self, sample: Sample) -> tuple[GrayImage, list[Box]]:
        """Return the pixels, and the boxes that are not annotations of the sample's real scene."""
        self.on_slice()
        boxes = [box for box in sample.boxes or () if not box.difficult]
        if sample.origin and (scene := sample.origin.scene) and scene.use != "guide":
            annotations = self.dataset.all_samples[scene.sample].boxes or ()
            real_boxes = [box.translate(-scene.x, -scene.y) for box in annotations]
            ious = compute_iou_matrix(boxes, real_boxes).max(axis=1, initial=0)
            boxes = [box for box, iou in zip(boxes, ious, strict=True) if iou < _SAME_BOX_IOU]
        return sample.read_pixels(), boxes


def _iter_real_examples(
    dataset: Dataset, on_slice: Callable[[], None]
) -> Iterator[tuple[GrayImage, list[Box]]]:
    samples = [sample for sample in dataset.select_real().select_training() if sample.boxes]
    random.Random(0).shuffle(samples)
    tiles = (tile for tile in iter_tiles(samples) if tile.centered_boxes)
    for tile in islice(tiles, _MAX_MEASURED_SLICES):
        on_slice()
        yield tile.pixels, tile.centered_boxes

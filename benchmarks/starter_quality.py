"""Measures a starter model against real slices. docs/results.md defines each metric.

Choose settings with `--split val`, and report with `--split test`.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from reference_models import load_or_train_classifier, load_or_train_detector

from sarsynth.core.data.dataset import Dataset, Window
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.sharpness import compute_clarity
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.evaluation.image_metrics import NearestPatchIndex
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.geometry.masks import render_box_mask
from sarsynth.core.training.device import select_device

MIN_SCORE = 0.3
MIN_MATCH_IOU = 0.5
MAX_FALSE_POSITIVE_IOU = 0.1
IGNORE_REGION_MARGIN_PIXELS = 8
MIN_BRIGHTNESS_RATIO = 1.5  # of a box to the ring around it
CLARITY_PEER_COUNT = 9

# The keys are stored in a model card's `quality`.
Metrics = dict[str, float]


class SliceGenerator:
    """Generates slices with consecutive seeds. `steps` and `guidance` default to the card's."""

    def __init__(self, directory: Path, steps: int | None, guidance: float | None) -> None:
        card = GeneratorCard.read(directory)
        self._pipeline = DiffusionPipeline.load(directory, select_device(None))
        self._steps = steps or card.steps
        self._guidance = guidance or card.guidance
        self._seed = 0

    def generate_like(self, templates: Sequence[Slice], tags: tuple[str, ...] = ()) -> list[Slice]:
        """Return a slice with each template's size and boxes, and its tags unless `tags` is set."""
        slices = []
        for template in templates:
            self._seed += 1
            request = SliceRequest(
                template.width, template.height, template.boxes or (), tags or template.tags
            )
            pixels = self._pipeline.generate(request, self._seed, self._steps, self._guidance)
            slices.append(Slice(pixels, template.boxes, request.tags, ()))
        return slices


def measure_detection(detector: CompactDetector, prefix: str, slices: Sequence[Slice]) -> Metrics:
    """Return the recall of boxes that are wholly inside a slice, and false positives per slice."""
    matches = []
    false_positive_count = 0
    for item in slices:
        boxes = item.boxes or ()
        predictions = [detection.box for detection in detector.predict(item.pixels, MIN_SCORE)]
        ious = compute_iou_matrix(boxes, predictions)
        for box, iou in zip(boxes, ious.max(axis=1, initial=0), strict=True):
            if (box.corners >= 0).all() and (box.corners <= (item.width, item.height)).all():
                matches.append(iou >= MIN_MATCH_IOU)
        for box, iou in zip(predictions, ious.max(axis=0, initial=0), strict=True):
            is_ignored = any(
                cv2.pointPolygonTest(np.float32(region), (box.cx, box.cy), measureDist=True)
                > -IGNORE_REGION_MARGIN_PIXELS
                for region in item.ignore_regions
            )
            false_positive_count += iou < MAX_FALSE_POSITIVE_IOU and not is_ignored
    return {
        f"{prefix}_recall": np.mean(matches),
        f"{prefix}_outside_per_slice": false_positive_count / len(slices),
    }


def is_brighter(pixels: GrayImage, box: Box, all_boxes: Sequence[Box]) -> bool:
    """Return whether `box` is brighter than the background 2 to 10 pixels outside it."""
    height, width = pixels.shape
    inside = render_box_mask([box], width, height) > 0.5
    ring = render_box_mask([box], width, height, 10) > 0.5
    ring &= render_box_mask(all_boxes, width, height, 2) == 0
    return bool(ring.any() and pixels[inside].mean() > MIN_BRIGHTNESS_RATIO * pixels[ring].mean())


def measure_brightness(prefix: str, slices: Sequence[Slice]) -> Metrics:
    """Return the fraction of bright boxes, overall and in the worst 30-degree heading bin."""
    pairs = [(item, box) for item in slices for box in item.boxes or ()]
    is_bright = np.array([is_brighter(item.pixels, box, item.boxes or ()) for item, box in pairs])
    bins = np.array([np.degrees(box.heading_rad) % 180 // 30 for _, box in pairs])
    return {
        f"{prefix}_brighter": is_bright.mean(),
        f"{prefix}_brighter_worst_heading": min(is_bright[bins == key].mean() for key in set(bins)),
    }


def compute_clarity_ratio(slices: Sequence[Slice], training: Sequence[Slice]) -> float:
    """Return the median ratio of a slice's clarity to that of equally bright training slices."""
    means = np.array([item.pixels.mean() for item in training])
    clarities = np.array([compute_clarity(item.pixels) for item in training])
    ratios = []
    for item in slices:
        peers = np.argsort(np.abs(means - item.pixels.mean()))[:CLARITY_PEER_COUNT]
        ratios.append(compute_clarity(item.pixels) / np.median(clarities[peers]))
    return float(np.median(ratios))


def measure_similarity(
    prefix: str, slices: Sequence[Slice], training: Sequence[Slice], index: NearestPatchIndex
) -> Metrics:
    """Return the clarity ratio and the distances to the nearest training patches."""
    distances = [index.compute_distance(item.pixels) for item in slices]
    return {
        f"{prefix}_clarity_ratio": compute_clarity_ratio(slices, training),
        f"{prefix}_neighbour_median": np.median(distances),
        f"{prefix}_neighbour_least": min(distances),
    }


def sample_grid_templates(
    count: int, label: str, length_range: tuple[int, int], aspect_ratio: float
) -> list[Slice]:
    """Return blank 512 x 512 slices with boxes of random headings on a jittered 3 x 3 grid."""
    rng = np.random.default_rng(0)
    grid = np.stack(np.meshgrid([96, 256, 416], [96, 256, 416]), axis=-1).reshape(-1, 2)
    templates = []
    for _ in range(count):
        boxes = []
        for cx, cy in (grid + rng.uniform(-25, 25, grid.shape)).tolist():
            length = rng.uniform(*length_range)
            boxes.append(Box(cx, cy, length, length / aspect_ratio, rng.uniform(0, 180), label))
        templates.append(Slice(np.zeros((512, 512), np.uint8), tuple(boxes), (), ()))
    return templates


def evaluate_ships(
    data_directory: Path, split: str, generator: SliceGenerator, cache_directory: Path
) -> Metrics:
    """Evaluate a ship model against SSDD."""
    dataset = load_dataset(data_directory / "ssdd")
    training = list(iter_slices(dataset.select_training()))
    real = list(iter_slices(dataset.select_split(split)))
    detector = load_or_train_detector(training, "ship", cache_directory / "ships.pt")
    harbor_classifier = load_or_train_classifier(
        [[item for item in training if tag in item.tags] for tag in ("sea", "harbor")],
        scale=4,
        cache_path=cache_directory / "harbours.pt",
    )
    index = NearestPatchIndex([item.pixels for item in training])
    metrics: Metrics = {}
    for prefix, slices in (("real", real), ("made", generator.generate_like(real))):
        metrics |= measure_detection(detector, prefix, slices)
        metrics |= measure_brightness(prefix, slices)
        metrics |= measure_similarity(prefix, slices, training, index)
    templates = sample_grid_templates(40, "ship", length_range=(20, 90), aspect_ratio=2.8)
    metrics |= measure_brightness("random", generator.generate_like(templates))
    for tag in ("sea", "harbor"):
        real_tagged = [item for item in real if tag in item.tags]
        # Both tags use the same layouts, so that only the tag differs.
        generated = generator.generate_like(real[::3], (tag,))
        for prefix, slices in (("real", real_tagged), ("made", generated)):
            is_harbor = np.array([harbor_classifier.predict_class(item.pixels) for item in slices])
            metrics[f"{prefix}_{tag}_recognised"] = np.mean(is_harbor == (tag == "harbor"))
    return metrics


def evaluate_vehicles(
    data_directory: Path, split: str, generator: SliceGenerator, cache_directory: Path
) -> Metrics:
    """Evaluate a vehicle model against MiniSAR (urban scenes) and mosaics of MSTAR chips."""
    minisar = load_dataset(data_directory / "minisar")
    mstar = Dataset(
        replace(sample, boxes=tuple(replace(box, label="vehicle") for box in sample.boxes or ()))
        for sample in load_dataset(data_directory / "mstar")
    )
    windows = tuple(Window(x, y, 128, 128) for x in range(0, 512, 128) for y in range(0, 512, 128))
    urban = list(iter_slices(minisar.select_training()))
    chips = list(iter_slices(replace(item, windows=windows) for item in mstar.select_training()))
    detector = load_or_train_detector([*urban, *chips], "vehicle", cache_directory / "vehicles.pt")
    urban_classifier = load_or_train_classifier(
        [chips, urban], scale=1, cache_path=cache_directory / "towns.pt"
    )
    index = NearestPatchIndex([sample.read_pixels() for sample in minisar.select_training()])
    real = list(iter_slices(minisar.select_split(split)))
    metrics: Metrics = {}
    for prefix, slices in (("real", real), ("made", generator.generate_like(real * 2))):
        metrics |= measure_detection(detector, prefix, slices)
        metrics |= measure_similarity(prefix, slices, urban, index)
    mosaics = list(iter_slices(mstar.select_split(split)))
    metrics |= measure_detection(detector, "real_mstar", mosaics)
    generated_mosaics = generator.generate_like(mosaics, ("vehicle",))
    metrics |= measure_detection(detector, "made_mstar", generated_mosaics)
    templates = sample_grid_templates(30, "vehicle", length_range=(42, 56), aspect_ratio=2.4)
    prompted = generator.generate_like(templates, ("road", "tree"))
    metrics |= measure_detection(detector, "random", prompted)
    for prefix, slices in (("road_tree", prompted), ("real", real), ("real_mstar", mosaics)):
        is_urban = [urban_classifier.predict_class(item.pixels) for item in slices]
        metrics[f"{prefix}_called_town"] = np.mean(is_urban)
    return metrics


def main() -> None:
    """Print the metrics as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("starter", choices=["ships", "vehicles"])
    parser.add_argument("data", type=Path, help="directory with ssdd/, minisar/ and mstar/")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--model", type=Path, help="exported model (default: the starter)")
    parser.add_argument("--steps", type=int, help="sampling steps (default: the card's)")
    parser.add_argument("--guidance", type=float, help="guidance scale (default: the card's)")
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path("build/reference_models"),
        help="directory for the weights of the reference models",
    )
    parser.add_argument("--write-card", action="store_true", help="record the metrics in the card")
    options = parser.parse_args()
    directory = options.model or STARTERS_DIRECTORY / options.starter
    generator = SliceGenerator(directory, options.steps, options.guidance)
    evaluate = evaluate_ships if options.starter == "ships" else evaluate_vehicles
    metrics = evaluate(options.data, options.split, generator, options.cache)
    quality = {name: round(float(value), 3) for name, value in metrics.items()}
    print(json.dumps(quality, indent=1))
    if options.write_card:
        GeneratorCard.read(directory).model_copy(update={"quality": quality}).write(directory)


if __name__ == "__main__":
    main()

"""How well the label audit and the influence scores detect label errors injected into real slices.

Usage: python benchmarks/label_noise.py DATASET DETECTOR [--split test]
DETECTOR is a directory from `sarsynth models export`, trained on DATASET's training split.
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sarsynth.core.curation.audit import LabelAuditor, train_box_classifier
from sarsynth.core.curation.config import CURATION_PRESETS
from sarsynth.core.curation.influence import InfluenceScorer, fit_influence_state
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import Slice, iter_tiles
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.detection.metrics import select_background_boxes
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.training.device import select_device
from sarsynth.core.training.time_budget import TimeBudget

ERROR_TYPES = ("shifted", "missing", "spurious")
# Thresholds of the baseline, which rejects a slice for any error of the detector.
MIN_DETECTION_SCORE = 0.3
MIN_MATCH_IOU = 0.25

# Both map "clean" and each error type to one item per slice, in the same order.
SlicesByVariant = Mapping[str, Sequence[Slice]]
ScoresByVariant = Mapping[str, np.ndarray]


def inject_label_error(source: Slice, error_type: str, rng: random.Random) -> Slice:
    """Return `source` with one box shifted by its short side, deleted, or copied to background."""
    boxes = list(source.boxes or ())
    box = rng.choice(source.centered_boxes)
    index = boxes.index(box)
    if error_type == "missing":
        del boxes[index]
    elif error_type == "shifted":
        angle_rad = rng.uniform(0, math.tau)
        distance = min(box.w, box.h)
        boxes[index] = box.translate(distance * math.cos(angle_rad), distance * math.sin(angle_rad))
    else:
        centers = [(rng.uniform(0.05, 0.95), rng.uniform(0.05, 0.95)) for _ in range(50)]
        copies = [replace(box, cx=x * source.width, cy=y * source.height) for x, y in centers]
        boxes.append(select_background_boxes(copies, source)[0])
    return replace(source, boxes=tuple(boxes))


def compute_auc(clean_scores: np.ndarray, corrupted_scores: np.ndarray) -> float:
    """Return the probability that a random corrupted slice scores above a random clean slice."""
    return float(np.mean(np.sign(corrupted_scores[:, None] - clean_scores) + 1) / 2)


def has_detection_error(detector: Detector, source: Slice) -> bool:
    """Return whether `detector` has a false negative or a false positive on `source`."""
    boxes = [detection.box for detection in detector.predict(source.pixels, MIN_DETECTION_SCORE)]
    best_ious = compute_iou_matrix(source.centered_boxes, boxes).max(axis=1, initial=0)
    return bool((best_ious < MIN_MATCH_IOU).any() or select_background_boxes(boxes, source))


def load_shuffled_slices(dataset: Dataset) -> list[Slice]:
    """Return the tiles of `dataset` in a fixed random order."""
    slices = list(iter_tiles(dataset))
    random.Random(0).shuffle(slices)
    return slices


def score_variants(variants: SlicesByVariant, score: Callable[[Slice], float]) -> ScoresByVariant:
    """Apply `score` to every slice of every variant."""
    return {name: np.array(list(map(score, slices))) for name, slices in variants.items()}


def print_row(*cells: str) -> None:
    """Print a Markdown table row."""
    print(f"| {' | '.join(cells)} |", flush=True)


def print_rejection_rates(name: str, is_rejected: ScoresByVariant, is_hard: np.ndarray) -> None:
    """Print the rejected fraction of the easy and hard clean slices, and of each error type."""
    groups = [is_rejected["clean"][~is_hard], is_rejected["clean"][is_hard]]
    groups += [is_rejected[error_type] for error_type in ERROR_TYPES]
    print_row(name, *(f"{np.mean(group):.0%}" for group in groups))


def print_auc_row(name: str, scores: ScoresByVariant) -> None:
    """Print each error type's AUC, and the fraction of slices whose score the error raises."""
    cells = []
    for error_type in ERROR_TYPES:
        auc = compute_auc(scores["clean"], scores[error_type])
        cells.append(f"{auc:.2f} ({np.mean(scores[error_type] > scores['clean']):.2f})")
    print_row(name, *cells)


def evaluate_audit(
    detector: Detector, training_slices: Sequence[Slice], variants: SlicesByVariant
) -> ScoresByVariant:
    """Print the rejection rates of the audit and its baseline, and return the audit's scores."""
    has_error = score_variants(variants, lambda source: has_detection_error(detector, source))
    is_hard = has_error["clean"]
    auditor = LabelAuditor(detector, train_box_classifier(detector, training_slices, TimeBudget()))
    scores = score_variants(
        variants, lambda source: max(error.score for error in auditor.audit_slice(source))
    )
    threshold = CURATION_PRESETS["default"].audit_doubt
    is_rejected = {name: values > threshold for name, values in scores.items()}
    print(f"{len(is_hard)} slices, of which {is_hard.sum()} are hard: the detector errs on them\n")
    print_row("rejected", "clean, easy", "clean, hard", *ERROR_TYPES)
    print_rejection_rates("audit", is_rejected, is_hard)
    print_rejection_rates("any detection error", has_error, is_hard)
    return scores


def main() -> None:
    """Print the table of rejection rates and the table of AUCs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="directory of an annotated dataset")
    parser.add_argument("detector", type=Path, help="directory of an exported detector")
    parser.add_argument("--split", default="val", help="split to corrupt (default: %(default)s)")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.dataset)
    detector = load_detector(
        arguments.detector, ArchitectureRegistry(Path("none")), select_device(None)
    )
    training_slices = load_shuffled_slices(dataset.select_training())
    tiles = iter_tiles(dataset.select_split(arguments.split))
    clean_slices = [tile for tile in tiles if tile.centered_boxes]
    rng = random.Random(0)
    variants = {"clean": clean_slices}
    for error_type in ERROR_TYPES:
        variants[error_type] = [inject_label_error(tile, error_type, rng) for tile in clean_slices]

    audit_scores = evaluate_audit(detector, training_slices, variants)
    print()
    print_row("AUC (fraction that scores above its clean version)", *ERROR_TYPES)
    print_auc_row("audit", audit_scores)
    with torch.no_grad():
        losses = score_variants(variants, lambda tile: float(detector.build_loss_function(tile)()))
    print_auc_row("loss", losses)

    for name, target_slices, use_lissa in (
        ("self, ekfac", None, False),
        ("training, lissa", training_slices, True),
        ("training, ekfac", training_slices, False),
        ("validation, ekfac", load_shuffled_slices(dataset.select_split("val")), False),
    ):
        start_time = time.monotonic()
        state = fit_influence_state(
            detector, training_slices, target_slices, use_lissa, TimeBudget()
        )
        setup_seconds = time.monotonic() - start_time
        scores = score_variants(variants, InfluenceScorer(detector, state).score)
        print_auc_row(f"{name}, setup {setup_seconds:.0f} s", scores)


if __name__ == "__main__":
    main()

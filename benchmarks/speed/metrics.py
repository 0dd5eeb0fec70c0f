"""Rotated-box AP at the ten IoU thresholds of an evaluation, compared with mmrotate."""

import math
import multiprocessing.dummy
from pathlib import Path
from unittest.mock import patch

import numpy as np
from mmrotate.evaluation import eval_rbbox_map

from benchmarks.speed.timing import measure_seconds, print_comparison
from sarsynth.core.data.dataset import Sample
from sarsynth.core.detection.metrics import IOU_THRESHOLDS, compute_detection_metrics
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection

IMAGE_COUNT = 1000
TARGETS_PER_IMAGE = 10
DETECTIONS_PER_IMAGE = 100


def create_box_arrays() -> tuple[np.ndarray, np.ndarray]:
    """Return ground truth, (images, targets, 5), and predictions, (images, detections, 6).

    The columns are cx, cy, w, h, the angle in radians and, for predictions, the score.
    """
    rng = np.random.default_rng(0)
    ground_truth = rng.uniform(
        (0, 0, 30, 10, 0), (512, 512, 70, 25, math.pi), (IMAGE_COUNT, TARGETS_PER_IMAGE, 5)
    )
    predicted_boxes = ground_truth.repeat(DETECTIONS_PER_IMAGE // TARGETS_PER_IMAGE, axis=1)
    predicted_boxes += rng.normal(0, (4, 4, 2, 1, 0.1), predicted_boxes.shape)
    scores = rng.random((IMAGE_COUNT, DETECTIONS_PER_IMAGE, 1))
    return ground_truth, np.concatenate([predicted_boxes, scores], axis=2)


def convert_to_box(row: list[float]) -> Box:
    """Return the box in the first five columns of a row from `create_box_arrays`."""
    return Box(*row[:4], math.degrees(row[4]))


def main() -> None:
    """Print one row for each way of running mmrotate, and check that AP50 agrees."""
    ground_truth, predictions = create_box_arrays()
    samples = [
        Sample("", Path(), 512, 512, tuple(map(convert_to_box, rows)))
        for rows in ground_truth.tolist()
    ]
    detections = [
        [Detection(convert_to_box(row), row[5]) for row in rows] for rows in predictions.tolist()
    ]
    mmrotate_annotations = [
        {
            "bboxes": rows,
            "labels": np.zeros(TARGETS_PER_IMAGE),
            "bboxes_ignore": np.zeros((0, 5)),
            "labels_ignore": np.zeros(0),
        }
        for rows in ground_truth
    ]

    def compute_mmrotate_ap(iou_threshold: float) -> float:
        mean_ap, _ = eval_rbbox_map(
            [[rows] for rows in predictions],
            mmrotate_annotations,
            iou_thr=iou_threshold,
            use_07_metric=False,
            logger="silent",
            nproc=1,
        )
        return 100 * mean_ap

    task_name = f"AP of {IMAGE_COUNT * DETECTIONS_PER_IMAGE:,} detections"
    seconds = measure_seconds(
        lambda: compute_detection_metrics(samples, detections), repeat_count=3
    )
    baseline_seconds = measure_seconds(lambda: compute_mmrotate_ap(0.5))
    print_comparison(task_name, seconds, "unmodified mmrotate, one threshold", baseline_seconds)

    # A thread pool removes the startup time of mmrotate's process pool.
    get_context_path = "mmrotate.evaluation.functional.mean_ap.get_context"
    with patch(get_context_path, return_value=multiprocessing.dummy):
        ap50 = compute_detection_metrics(samples, detections).ap50
        assert math.isclose(ap50, compute_mmrotate_ap(0.5), abs_tol=0.01)
        baseline_name = "mmrotate without its process pool"
        baseline_seconds = measure_seconds(lambda: compute_mmrotate_ap(0.5), repeat_count=3)
        print_comparison(task_name, seconds, f"{baseline_name}, one threshold", baseline_seconds)
        baseline_seconds = measure_seconds(lambda: list(map(compute_mmrotate_ap, IOU_THRESHOLDS)))
        print_comparison(task_name, seconds, f"{baseline_name}, ten thresholds", baseline_seconds)


if __name__ == "__main__":
    main()

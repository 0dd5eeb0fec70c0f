"""The dataset report."""

import tracemalloc
from pathlib import Path

import numpy as np

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.import_log import IgnoredFile, ImportLog, SkippedBox
from sarsynth.core.data.report import build_dataset_report
from sarsynth.core.geometry.box import Box


def build_report(boxes):
    sample = Sample(
        name="scene", image=Path("scene.png"), width=512, height=512, boxes=tuple(boxes)
    )
    return build_dataset_report(Dataset([sample]))


def test_report_duplicates_match_a_comparison_of_all_pairs():
    rng = np.random.default_rng(0)
    boxes = [Box(*rng.normal((99, 99, 20, 20, 0), (1.5, 1.5, 1, 1, 3))) for _ in range(150)]
    boxes += [Box(200, 200, 40, 10, 30), Box(200, 200, 10, 40, 120), Box(200, 200, 40, 10, -30)]
    corners = np.array([box.corners for box in boxes])
    distances = np.min(
        [
            np.linalg.norm(corners[:, None] - np.roll(corners, shift, axis=1), axis=3).max(axis=2)
            for shift in range(4)
        ],
        axis=0,
    )
    expected = np.flatnonzero(np.tril(distances < 1.5, -1).any(axis=1)).tolist()
    assert 20 < len(expected) < 130 and expected[-1] == 151
    assert [suspect.box for suspect in build_report(boxes).suspects] == expected


def test_report_memory_does_not_grow_with_the_number_of_overlapping_pairs():
    boxes = [Box(256, 256, 100 + 4 * (index % 50), 80) for index in range(2000)]
    tracemalloc.start()
    try:
        report = build_report(boxes)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert report.suspect_boxes == 1950
    assert peak_bytes < 10 * 2**20  # The indices of all pairs alone take 61 MiB.


def test_report_lists_ignored_files_and_skipped_boxes():
    masks = [IgnoredFile(path=f"masks/{index}.png", reason="a mask") for index in range(300)]
    ignored_files = [IgnoredFile(path="README.md", reason="documentation"), *masks]
    skipped_boxes = [SkippedBox(location="a.txt, line 3", reason="no area")]
    import_log = ImportLog(7, ignored_files, skipped_boxes, warnings=["mixed units"])
    report = build_dataset_report(Dataset([], import_log=import_log))
    assert report.used_file_count == 7
    assert (report.ignored_files, report.skipped_boxes) == (ignored_files, skipped_boxes)
    assert report.warnings == [
        "mixed units",
        "invalid boxes skipped: 1: a.txt, line 3 (no area)",
        "files ignored (a mask): 300: masks/0.png, masks/1.png, masks/2.png and 297 more",
        "files ignored (documentation): 1: README.md",
    ]

"""Tests of the mapping of a subtask's progress to its task."""

import pytest

from sarsynth.core.training.progress import Progress


def test_nested_ranges_compose_fractions_and_stage_prefixes():
    reports = []
    task = Progress(lambda *report: reports.append(report))
    subtask = task.select_range(0.5, 1, "round 1").select_range(0, 1).select_range(0.5, 1, "audit")
    subtask.report(0, "preparing")
    subtask.report(0.5, "training", 2.5)
    task.report(1, "storing")
    assert reports == [
        (0.75, "round 1: audit: preparing", None),
        (0.875, "round 1: audit: training", 2.5),
        (1, "storing", None),
    ]


def test_exception_from_the_callback_cancels_the_subtask():
    def cancel_task(fraction, stage, loss):
        raise InterruptedError(stage)

    with pytest.raises(InterruptedError, match="scoring"):
        Progress(cancel_task).select_range(0, 0.5).report(0, "scoring")

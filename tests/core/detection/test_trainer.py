"""Tests of the detector's training loop and learning rate schedule."""

import pytest
import torch
from safetensors.torch import load_file

from sarsynth.core.detection.trainer import compute_svddd_factor
from sarsynth.core.model_card import WEIGHTS_FILE
from tests.support.contexts import FakeJobContext, InterruptingJobContext, train_toy_detector


def test_resumed_training_matches_uninterrupted_training(tmp_path, toy_data):
    expected_directory = train_toy_detector(FakeJobContext(tmp_path, data=toy_data), steps=6)
    expected = load_file(expected_directory / WEIGHTS_FILE)

    interrupted_context = InterruptingJobContext(tmp_path, 1, data=toy_data)
    with pytest.raises(KeyboardInterrupt):
        train_toy_detector(interrupted_context, steps=6)
    resumed_context = FakeJobContext(tmp_path, data=toy_data)
    resumed_context.checkpoint = interrupted_context.checkpoint
    resumed = load_file(train_toy_detector(resumed_context, steps=6) / WEIGHTS_FILE)

    resumed_step_count = sum(loss is not None for *_, loss in resumed_context.reports)
    assert resumed_step_count < 6
    torch.testing.assert_close(resumed, expected)


@pytest.mark.parametrize(
    ("step", "progress", "expected"),
    [(0, 0, 1 / 3), (1000, 0.05, 2 / 3), (2000, 0.49, 1), (9500, 0.5, 0.1)],
)
def test_svddd_schedule_warms_up_then_decays_at_half_progress(step, progress, expected):
    assert compute_svddd_factor(step, progress) == pytest.approx(expected)

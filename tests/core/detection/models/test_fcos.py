"""Tests of the FCOS detector."""

import pytest

from sarsynth.core.detection.card import DetectorCard
from tests.support.contexts import FakeJobContext, train_toy_detector


@pytest.mark.slow
def test_fcos_reaches_ap50_above_80(tmp_path, ships):
    context = FakeJobContext(tmp_path, data=ships)
    model_directory = train_toy_detector(context, detector="fcos", steps=300)
    assert DetectorCard.read(model_directory).quality["val_ap50"] > 80

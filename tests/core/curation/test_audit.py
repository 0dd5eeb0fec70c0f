from dataclasses import replace

import pytest

from sarsynth.core.curation.audit import LabelAuditor
from sarsynth.core.curation.box_classifier import BoxClassifier
from sarsynth.core.data.slices import Slice
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection
from tests.support.factories import create_speckle_image

SHIP = Box(40, 40, 30, 12, 20, "ship")


class FixedDetector:
    def __init__(self, scores_by_class):
        self.scores_by_class = scores_by_class

    def predict(self, pixels, min_score):
        scores = self.scores_by_class.items()
        return [Detection(replace(SHIP, label=label), score) for label, score in scores]


@pytest.mark.parametrize(
    ("scores_by_class", "expected"),
    [({}, 0), ({"ship": 0.9}, 0), ({"buoy": 0.9}, 0.9), ({"buoy": 0.9, "ship": 0.6}, 0.3)],
)
def test_wrong_class_score_is_the_detectors_margin_for_another_class(scores_by_class, expected):
    auditor = LabelAuditor(FixedDetector(scores_by_class), BoxClassifier().state_dict())
    result = auditor.audit_slice(Slice(create_speckle_image([SHIP]), (SHIP,), (), ()))
    assert result.wrong_class.score == pytest.approx(expected)

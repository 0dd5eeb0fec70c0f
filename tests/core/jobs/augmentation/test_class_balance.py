from pathlib import Path

import pytest

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.augmentation.class_balance import resolve_class_weights
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec

COUNTS = {"A220": 100, "A330": 10}
DATASET = Dataset(
    Sample(label, Path(), 64, 64, (Box(30, 30, 20, 10, 0, label),) * count)
    for label, count in COUNTS.items()
)


@pytest.mark.parametrize(
    ("options", "expected_shares"),
    [
        ({"class_weights": {"A330": 5}}, {"A220": 100, "A330": 50}),
        ({"balance_classes": True}, {"A220": 20, "A330": 90}),
        ({"balance_classes": True, "class_weights": {"A220": 2}}, {"A220": 40, "A330": 90}),
    ],
)
def test_class_weights_scale_the_annotated_frequencies(options, expected_shares):
    weights = resolve_class_weights(AugmentationSpec(dataset_id="data", **options), DATASET)
    shares = {label: weights[label] * count for label, count in COUNTS.items()}
    assert shares == pytest.approx(expected_shares)


def test_weight_of_unknown_class_is_refused_with_the_known_classes():
    spec = AugmentationSpec(dataset_id="data", class_weights={"a330": 5})
    with pytest.raises(InputError, match=r"'a330' has no training box.*'A220', 'A330'"):
        resolve_class_weights(spec, DATASET)

"""Tests that apply to the requests of several job kinds."""

import pytest
from pydantic import ValidationError

from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.generation.spec import GenerationSpec

INVALID_BOXES = [{"cx": "left"}] * 500


@pytest.mark.parametrize(
    ("spec_class", "body"),
    [
        (GenerationSpec, {"boxes": INVALID_BOXES}),
        (GenerationSpec, {"layouts": [{"boxes": INVALID_BOXES}] * 50}),
        (GenerationSpec, {"boxes": [{"corners": [None] * 4}]}),
        (AugmentationSpec, {"dataset_id": "data", "sources": ["unknown"] * 10}),
        (AugmentationSpec, {"dataset_id": "data", "steps": ["unknown"] * 500}),
    ],
)
def test_list_validation_stops_at_the_first_invalid_item(spec_class, body):
    with pytest.raises(ValidationError) as raised:
        spec_class.model_validate(body)
    assert raised.value.error_count() == 1

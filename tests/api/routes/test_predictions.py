"""POST /v1/predictions."""

import pytest

from sarsynth.core.data.formats import WRITERS
from tests.support.factories import zip_directory


@pytest.mark.parametrize(
    ("detector", "expected_message"),
    [("compact", "is an architecture"), ("ships", "is a generator"), ("absent", "neither")],
)
def test_prediction_requires_a_stored_detector(client, dataset_id, detector, expected_message):
    response = client.post("/v1/predictions", json={"dataset_id": dataset_id, "detector": detector})
    assert response.status_code == 422
    assert expected_message in response.text


def test_prediction_creates_an_exportable_dataset(service, toy_id, ship_detector):
    service.upload(zip_directory(ship_detector), "/v1/models", name="predictor")
    result = service.run_job("/v1/predictions", dataset_id=toy_id, detector="predictor")
    assert result["image_count"] == 6
    assert result["boxes_by_class"]["ship"] == result["box_count"] > 0
    for label_format in WRITERS:
        url = f"/v1/datasets/{result['dataset_id']}/export"
        assert service.get(url, params={"format": label_format}).status_code == 200

"""`POST /v1/splittings`."""

from tests.support.factories import read_zip, write_dataset, zip_directory


def test_splitting_creates_a_dataset_with_three_splits(service, tmp_path):
    dataset_id = service.upload(zip_directory(write_dataset(tmp_path, count=10)))
    result = service.run_job("/v1/splittings", dataset_id=dataset_id, val_share=0.2, test_share=0.2)
    assert result["splits"] == {"train": 6, "val": 2, "test": 2}
    assert result["boxes"]["test"] == {"ship": 1, "buoy": 1}
    export = read_zip(service.get(f"/v1/datasets/{result['dataset_id']}/export").content)
    assert sum(name.startswith("val/images/") for name in export) == 2


def test_splitting_rejects_a_dataset_with_too_few_images(service, tmp_path):
    dataset_id = service.upload(zip_directory(write_dataset(tmp_path, count=2)))
    response = service.post("/v1/splittings", json={"dataset_id": dataset_id})
    assert response.status_code == 422 and "at least 3 real images, got 2" in response.text

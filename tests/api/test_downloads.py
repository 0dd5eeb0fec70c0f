"""File responses."""


def test_export_leaves_no_scratch_file(client, store, dataset_id):
    for byte_range, status in [("bytes=999999999-", 416), ("lines=1", 400), ("bytes=0-9", 206)]:
        response = client.get(f"/v1/datasets/{dataset_id}/export", headers={"Range": byte_range})
        assert response.status_code == status
        assert not list((store.settings.home / "scratch").iterdir())


def test_missing_file_of_existing_dataset_returns_500(client, store, dataset_id):
    store.datasets.get_sample(dataset_id, 0).image.unlink()
    for path in ("export", "samples/0/original"):
        assert client.get(f"/v1/datasets/{dataset_id}/{path}").status_code == 500

"""The client, against a service without workers."""

import inspect
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from sarsynth import Client
from sarsynth.client import Box, ClientError, JobError, RequestError, ServiceUnavailableError
from sarsynth.client.jobs import RESULT_TYPES
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.registry import JOB_KINDS
from sarsynth.core.storage import Store
from tests.support.attempts import begin_attempt
from tests.support.factories import decode_png, write_dataset, write_text
from tests.support.servers import find_free_port, start_service


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with start_service(tmp_path_factory.mktemp("home"), "--no-worker") as api:
        yield api


@pytest.fixture
def client(api):
    with Client(str(api.base_url)) as client:
        yield client


def test_samples_have_the_uploaded_pixels_and_boxes(client, toy_data):
    dataset = client.get_dataset(toy_data)
    assert len(dataset) == 6 and [sample.name for sample in dataset[1:5:2]] == ["1", "3"]
    for sample, expected in zip(dataset, load_dataset(toy_data), strict=True):
        np.testing.assert_array_equal(sample.image, expected.read_pixels(), strict=True)
        assert sample.boxes == expected.boxes and sample.labels == [expected.boxes[0].label]
        np.testing.assert_allclose(sample.corners[0], expected.boxes[0].corners, atol=1e-4)
    assert dataset[-1].name == "5"
    with pytest.raises(IndexError):
        dataset[6]


def test_select_filters_by_split_origin_and_labels(client, ships):
    dataset = client.get_dataset(ships)
    assert len(dataset.select(split="val", generated=False, labelled=True)) == 8
    assert not dataset.select(generated=True) and not dataset.select(labelled=False)
    with pytest.raises(ValueError, match="'valid'"):
        dataset.select(split="valid")


def test_notebook_image_shows_the_boxes(client, toy_data):
    dataset = client.get_dataset(toy_data)
    for displayed in (dataset[0], dataset):
        pixels = decode_png(displayed._repr_png_()).astype(int)
        assert (np.ptp(pixels, axis=2) > 60).sum() > 30


def test_dataset_is_readable_from_threads_and_other_processes(client, toy_data):
    dataset = client.get_dataset(toy_data)
    expected = [int(sample.image.sum()) for sample in dataset]

    def check_samples(samples):
        assert [int(sample.image.sum()) for sample in samples] == expected

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=check_samples, args=(dataset,)) for _ in range(2)]
    for process in processes:
        process.start()
    with ThreadPoolExecutor() as pool:
        list(pool.map(check_samples, [dataset, dataset, pickle.loads(pickle.dumps(dataset))]))
    for process in processes:
        process.join()
        assert process.exitcode == 0


def test_only_preloaded_samples_outlive_the_client(client, toy_data):
    dataset = client.get_dataset(toy_data)
    dataset[:1].preload()
    client.close()
    assert dataset[0].image.shape == (80, 96)
    with pytest.raises(ClientError, match="the client is closed"):
        dataset[1]


def test_dataset_can_be_renamed_exported_and_deleted(client, tmp_path):
    dataset = client.upload_dataset(write_dataset(tmp_path / "data", seed=7))
    dataset.rename("my ships?")
    assert client.submit_job("slicing", dataset_id="my ships?").dataset.id == dataset.id
    client.cancel_job(client.list_jobs()[0].id)
    assert len(load_dataset(client.get_dataset("my ships?").export(tmp_path / "out", "coco"))) == 6
    with pytest.raises(ClientError, match="not an empty directory"):
        dataset.export(tmp_path / "out")
    dataset.delete()
    for source in ("my ships?", "", "missing/directory"):
        with pytest.raises(ClientError, match=r"is not a directory"):
            client.get_dataset(source)


def test_upload_is_reused_only_with_the_same_options(client, tmp_path):
    pixels = np.random.default_rng(0).exponential(size=(64, 64)).astype(np.float32)
    tifffile.imwrite(tmp_path / "scene.tif", pixels)
    amplitude = client.upload_dataset(tmp_path)
    intensity = client.upload_dataset(tmp_path, radiometry="intensity")
    assert intensity[0].image.mean() > 2 * amplitude[0].image.mean()
    assert client.upload_dataset(tmp_path, radiometry="intensity").id == intensity.id
    assert client.upload_dataset(tmp_path, radiometry="amplitude").id == amplitude.id
    with pytest.raises(RequestError) as raised:
        client.upload_dataset(tmp_path, band=0)
    assert raised.value.field == "band"


def test_upload_logs_ignored_files_and_skipped_boxes(client, toy_data, tmp_path, caplog):
    data = shutil.copytree(toy_data, tmp_path / "data")
    write_text(next(data.rglob("0.txt")), "5 5 5 5 5 5 5 5 ship 0")
    write_text(data / "notes.pdf", "text")
    with pytest.raises(RequestError, match="skip-invalid-boxes"):
        client.upload_dataset(data)
    report = client.upload_dataset(data, skip_invalid_boxes=True).get_report()
    assert len(report.skipped_boxes) == 1
    assert "invalid boxes skipped: 1" in caplog.text and "notes.pdf" in caplog.text


def test_request_error_has_the_field_and_the_cause(client):
    with pytest.raises(RequestError) as raised:
        client.generate(boxes=[{"cx": 9, "cy": 9, "w": float("nan"), "h": 9}], promt="road")
    assert raised.value.status == 422 and raised.value.field == "boxes[0].w"
    assert raised.value.errors["promt"] == "is not a known field"


def test_options_may_be_boxes_arrays_and_datasets(api, client, toy_data):
    dataset = client.get_dataset(toy_data)
    corners = Box(60, 50, 20, 8).corners
    job = client.submit_job(
        "generation",
        model="ships",
        boxes=[Box(20, 20, 20, 8, label="ship"), {"corners": corners}],
        scene={"dataset_id": dataset, "use": "guide"},
        seed=np.int64(3),
    )
    spec = api.get(f"/v1/jobs/{job.id}").json()["spec"]
    assert (spec["seed"], spec["scene"]["dataset_id"]) == (3, dataset.id)
    assert len(spec["boxes"]) == 2


def test_waiting_for_a_canceled_job_raises_job_error(client, toy_data):
    job = client.cancel_job(client.submit_job("slicing", dataset_id=toy_data).id)
    with pytest.raises(JobError) as raised:
        client.wait_for_job(job.id)
    assert (raised.value.job_id, raised.value.status) == (job.id, "canceled")


def test_wait_returns_typed_result_and_logs_its_warnings(api, client, toy_data, caplog):
    job = client.submit_job("filtering", dataset_id=toy_data, steps=["clarity"])
    store = Store(api.settings)
    summary = {"candidates": 6, "kept": 0, "dropped": {"clarity": 6}, "overlap": {"a": "b\u2028c"}}
    begin_attempt(store, job.id).succeed(summary, store.datasets.load(job.dataset.id), {})
    store.database.engine.dispose()
    caplog.clear()
    assert client.wait_for_job(job.id).result.dropped == {"clarity": 6}
    assert caplog.messages == ["a: b\u2028c", "kept 0 of 6 slices: dropped 6 at clarity"]


def test_unreachable_service_raises_service_unavailable_error():
    port = find_free_port()
    with pytest.raises(ServiceUnavailableError, match=str(port)):
        Client(f"http://127.0.0.1:{port}").list_jobs()


def test_result_types_match_the_registry():
    submittable = {name: kind.result_type for name, kind in JOB_KINDS.items() if kind.validate}
    assert submittable == RESULT_TYPES


def test_method_signature_and_docstring_list_the_spec_fields():
    parameters = inspect.signature(Client.augment).parameters
    assert set(parameters) == {"self", "dataset", *AugmentationSpec.model_fields} - {"dataset_id"}
    assert AugmentationSpec.model_fields["ratio"].description in Client.augment.__doc__

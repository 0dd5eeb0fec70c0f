"""Submission, resubmission and retry against deletions and model names, on each database."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset, Provenance
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import ConflictError, InputError, TooLargeError
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.generation.spec import GenerationSpec
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from sarsynth.core.jobs.submission import retry_job, submit_job
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.storage.attempts import Attempt
from sarsynth.core.storage.models import list_starters
from tests.support.factories import write_dataset, zip_directory


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return load_dataset(write_dataset(tmp_path_factory.mktemp("data"), labels=("ship",)))


@pytest.fixture
def dataset_id(store, dataset):
    return store.datasets.add(dataset, "real").id


@pytest.fixture(scope="module")
def model_archive():
    return zip_directory(list_starters()["vehicles"].directory)


@pytest.fixture
def upload_model(store, model_archive):
    return lambda name: store.models.upload(io.BytesIO(model_archive), name).id


def submit_and_cancel(store, spec):
    job_id = submit_job(store, spec).id
    store.jobs.cancel(job_id)
    return job_id


def run_before_queueing(monkeypatch, store, method_name, action):
    """Runs `action` after a request's checks and before the transaction that queues its job."""
    method = getattr(store.jobs, method_name)

    def run_action_first(*arguments):
        action()
        return method(*arguments)

    monkeypatch.setattr(store.jobs, method_name, run_action_first)


def test_generator_named_by_an_origin_cannot_be_deleted_under_a_job(store, dataset, upload_model):
    model_id = upload_model("generator-1")
    origin = Provenance("generator-1", (), seed=0, steps=1, guidance=1)
    generated = store.datasets.add(Dataset(replace(s, origin=origin) for s in dataset), "generated")
    job = submit_job(store, FilteringSpec(dataset_id=generated.id, steps=["hsgagm"]))
    with pytest.raises(ConflictError, match=job.id):
        store.models.delete(model_id)


def test_generator_cannot_be_deleted_under_a_stored_job_that_lists_its_name(store, upload_model):
    model_id = upload_model("generator-1")
    job = store.jobs.create("filtering", {"dataset_id": "d"}, "long", [])
    Attempt.claim(store, job.id).renew(input_ids=["generator-1"])
    with pytest.raises(ConflictError, match=job.id):
        store.models.delete(model_id)


def test_layout_dataset_cannot_be_deleted_under_a_generation(store, dataset_id):
    job = submit_job(store, GenerationSpec(layouts_from={"dataset_id": dataset_id}))
    with pytest.raises(ConflictError, match=job.id):
        store.datasets.delete(dataset_id)


def test_concurrent_submit_and_delete_never_both_succeed(store, dataset):
    def is_accepted(request, *arguments):
        with suppress(ConflictError, InputError):
            request(*arguments)
            return True
        return False

    with ThreadPoolExecutor(2) as pool:
        for _ in range(12):
            dataset_id = store.datasets.add(dataset, "real").id
            spec = FilteringSpec(dataset_id=dataset_id, steps=["clarity"])
            submitted = pool.submit(is_accepted, submit_job, store, spec)
            deleted = pool.submit(is_accepted, store.datasets.delete, dataset_id)
            assert submitted.result() != deleted.result()


@pytest.mark.parametrize("request_kind", ["submit", "resubmit", "retry"])
@pytest.mark.parametrize("conflict", ["dataset deleted", "parent deleted", "name taken"])
def test_change_between_the_checks_and_the_transaction_is_refused(
    store, dataset_id, upload_model, monkeypatch, request_kind, conflict
):
    parent_id = upload_model("parent")
    spec = TrainingSpec(dataset_id=dataset_id, name="child", from_model="parent")
    job_id = None if request_kind == "submit" else submit_and_cancel(store, spec)
    action, expected_message = {
        "dataset deleted": (lambda: store.datasets.delete(dataset_id), dataset_id),
        "parent deleted": (lambda: store.models.delete(parent_id), parent_id),
        "name taken": (lambda: upload_model("child"), "'child' exists"),
    }[conflict]
    for method_name in ("create", "retry"):
        run_before_queueing(monkeypatch, store, method_name, action)
    with pytest.raises(ConflictError, match=expected_message):
        retry_job(store, job_id) if request_kind == "retry" else submit_job(store, spec)
    assert not store.maintenance.list_queued_jobs("long")


def test_retry_queues_the_same_job_with_its_spec(store, dataset_id):
    for spec in (
        GenerationSpec(boxes=[{"cx": 40, "cy": 40, "w": 20, "h": 10}]),
        GenerationSpec(layouts_from={"dataset_id": dataset_id}),
        TrainingSpec(dataset_id=dataset_id, name="child", from_model="vehicles"),
        FilteringSpec(dataset_id=dataset_id, steps=["clarity"]),
        SlicingSpec(dataset_id=dataset_id),
    ):
        job_id = submit_and_cancel(store, spec)
        expected_spec = store.jobs.get(job_id).spec
        assert retry_job(store, job_id).status == "queued"
        assert store.jobs.get(job_id).spec == expected_spec
        with pytest.raises(ConflictError, match="only a failed or canceled"):
            retry_job(store, job_id)


def test_retry_names_a_deleted_dataset(store, dataset_id):
    job_id = submit_and_cancel(store, TrainingSpec(dataset_id=dataset_id, name="child"))
    store.datasets.delete(dataset_id)
    with pytest.raises(ConflictError, match=f"dataset_id: there is no dataset '{dataset_id}'"):
        retry_job(store, job_id)


def test_retry_is_refused_over_the_storage_quota(store, dataset_id):
    job_id = submit_and_cancel(store, TrainingSpec(dataset_id=dataset_id, name="child"))
    store.settings.max_storage_gb = 1e-9
    with pytest.raises(TooLargeError):
        retry_job(store, job_id)


def test_queued_training_reserves_its_model_name(store, dataset_id, upload_model):
    spec = TrainingSpec(dataset_id=dataset_id, name="child")
    canceled_id = submit_and_cancel(store, spec)
    queued = submit_job(store, spec.model_copy(update={"seed": 1}))
    for request in (
        lambda: retry_job(store, canceled_id),
        lambda: submit_job(store, spec),
        lambda: upload_model("child"),
    ):
        with pytest.raises(ConflictError, match=f"job {queued.id} is training"):
            request()


def test_training_is_not_resumed_from_another_parent_with_the_same_name(
    store, dataset_id, upload_model
):
    upload_model("parent")
    spec = TrainingSpec(dataset_id=dataset_id, name="child", from_model="parent")
    job_id = submit_and_cancel(store, spec)
    assert submit_and_cancel(store, spec) == job_id
    store.models.delete("parent")
    new_parent_id = upload_model("parent")
    with pytest.raises(ConflictError, match="now names another model"):
        retry_job(store, job_id)
    new_job = submit_job(store, spec)
    assert new_job.id != job_id and new_parent_id in new_job.input_ids

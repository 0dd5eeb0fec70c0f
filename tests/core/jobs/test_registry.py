"""Tests that apply to the validation of each job kind."""

import pytest

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.jobs.inputs import InputResolver
from sarsynth.core.jobs.registry import JOB_KINDS
from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store

BOX = {"cx": 40, "cy": 40, "w": 20, "h": 10}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(Settings(home=tmp_path_factory.mktemp("home")))
    yield store
    store.database.engine.dispose()


@pytest.fixture(scope="module")
def dataset_id(store, ships):
    return store.datasets.add(load_dataset(ships), "ships").id


@pytest.mark.parametrize(
    ("kind", "body", "is_resolved"),
    [
        ("generation", {"boxes": [BOX]}, True),
        ("generation", {"layouts": [{"boxes": [BOX]}]}, True),
        ("training", {"name": "child", "from_model": "ships"}, False),
        ("filtering", {"steps": ["clarity", "audit"]}, False),
        ("scoring", {}, False),
        ("augmentation", {"model": "ships"}, False),
        ("evaluation", {"controls": ["flip"]}, True),
        ("slicing", {}, False),
    ],
)
def test_validation_does_not_mutate_the_spec(store, dataset_id, kind, body, is_resolved):
    job_kind = JOB_KINDS[kind]
    inputs = {} if kind == "generation" else {"dataset_id": dataset_id}
    spec = job_kind.spec_type.model_validate(inputs | body)
    original = spec.model_copy(deep=True)
    validated = job_kind.validate(spec, InputResolver(store))
    assert spec == original and spec.model_fields_set == original.model_fields_set
    if is_resolved:
        assert validated.spec != original

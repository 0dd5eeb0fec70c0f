"""Test scheduling, and the datasets and trained models that all tests share."""

import compileall
import os
import shutil
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import sarsynth
from tests.support.contexts import FakeJobContext, train_toy_detector, train_toy_generator
from tests.support.factories import write_dataset, write_split_dataset

pytest_plugins = ["tests.support.service_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_CORE_TESTS_DIRECTORY = Path(__file__).parent / "core"


def pytest_configure(config):
    # Otherwise xdist starts the groups with the most tests first, and the longest ones last.
    config.option.loadscopereorder = False
    # With PYTHONDONTWRITEBYTECODE set, each subprocess would compile the package again.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(sarsynth.__file__).parent, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the tests of one database backend, or else of one file, in one process.

    The groups that start services take longest, so they run first.
    """
    for item in items:
        backend = hasattr(item, "callspec") and item.callspec.params.get("backend")
        group = backend or f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: item.path.is_relative_to(_CORE_TESTS_DIRECTORY))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SARSYNTH_TEST_DATA"):
        pytest.skip("SARSYNTH_TEST_DATA is not set to a directory of real data")
    return Path(os.environ["SARSYNTH_TEST_DATA"])


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """The directory of six tagged images without splits, with the classes buoy and ship."""
    return write_dataset(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def ships(tmp_path_factory):
    """The directory of a dataset with one class, in 40 train, 8 val and 8 test images."""
    return write_split_dataset(tmp_path_factory.mktemp("ships"))


@pytest.fixture(scope="session")
def train_shared_model(tmp_path_factory):
    """A function that trains the model `name` once for all xdist workers, and returns a copy."""
    base_directory = tmp_path_factory.getbasetemp()
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    shared_directory = base_directory.parent if is_worker else base_directory

    def train_or_copy_model(name, train, dataset_directory, **options):
        model_directory = shared_directory / f"trained-{name}"
        with FileLock(model_directory.with_suffix(".lock")):
            if not model_directory.exists():
                context = FakeJobContext(tmp_path_factory.mktemp(name), data=dataset_directory)
                train(context, **options).rename(model_directory)
        return shutil.copytree(model_directory, tmp_path_factory.mktemp(name) / "model")

    return train_or_copy_model


@pytest.fixture(scope="session")
def toy_model(train_shared_model, toy_data):
    """The directory of a generator of the classes buoy and ship, and the tags calm and rough."""
    options = {"scene_steps": 10, "box_steps": 250, "batch_size": 4, "learning_rate": 4e-3}
    return train_shared_model("generator", train_toy_generator, toy_data, **options)


@pytest.fixture(scope="session")
def ship_detector(train_shared_model, ships):
    """The directory of a detector that is trained on `ships`."""
    return train_shared_model("detector", train_toy_detector, ships, steps=350)


@pytest.fixture(scope="session", autouse=True)
def reset_ignored_signals():
    """Child processes inherit the ignored signals of a run under `nohup` or in the background."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)

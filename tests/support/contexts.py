"""A `JobContext` on plain directories, for running jobs without the service."""

import os
import tempfile
from pathlib import Path

import torch

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.errors import NotFoundError
from sarsynth.core.jobs.context import WorkSizes
from sarsynth.core.jobs.registry import run_job
from sarsynth.core.jobs.spec import serialize_spec
from sarsynth.core.jobs.training.runner import run_training
from sarsynth.core.jobs.training.spec import TrainingSpec


class FakeJobContext:
    """Implements `JobContext` in subdirectories of `root`, and runs shards in this process.

    Each keyword argument is a resource that the job may fetch under that id: a `Dataset`, or the
    directory of a dataset, a model or a pretrained checkpoint.

    Attributes:
        checkpoint: The directory of the latest checkpoint, or None.
        previews: The PNG files that the job has saved.
        reports: The (fraction, stage, loss) of each progress report.
    """

    device = os.environ.get("SARSYNTH_TEST_DEVICE", "cpu")
    devices = ()
    job_id = "job"
    checkpoint_seconds = 3600
    checkpoint_interval_ratio = 0
    work_sizes = WorkSizes(statistics_slice_count=4, classifier_step_count=150, lissa_step_count=20)

    def __init__(self, root, **resources):
        self._root = root
        self._resources = resources
        self.work_directory = Path(tempfile.mkdtemp(dir=root))
        self.cache_directory = root / "scorer-cache"
        self.architectures = ArchitectureRegistry(root / "detectors")
        self.checkpoint = None
        self.previews = []
        self.reports = []

    def report_progress(self, fraction, stage, loss=None):
        self.reports.append((fraction, stage, loss))

    def fetch_dataset(self, dataset_id, indices=None):
        resource = self._resources[dataset_id]
        dataset = load_dataset(resource) if isinstance(resource, Path) else resource
        return Dataset(dataset.all_samples[indices.start : indices.stop]) if indices else dataset

    def fetch_model_directory(self, model):
        if model not in self._resources:
            raise NotFoundError(f"there is no model {model!r}")
        return self._resources[model]

    def find_pretrained_checkpoint(self, name):
        return self._resources.get(name)

    def fetch_checkpoint(self):
        return self.checkpoint

    def save_checkpoint(self, write):
        directory = Path(tempfile.mkdtemp(dir=self._root))
        write(directory)
        self.checkpoint = directory

    def run_cached_stage(self, name, write):
        directory = self.work_directory / f"stage-{name}"
        if not directory.exists():
            temporary_directory = Path(tempfile.mkdtemp(dir=self._root))
            write(temporary_directory)
            temporary_directory.rename(directory)
        return directory

    def fetch_parent_stage(self, name):
        return self.work_directory / f"stage-{name}"

    def run_shards(self, create_specs, stage):
        return [
            run_job(spec.job_kind, serialize_spec(spec), self).serialize_summary()
            for spec in create_specs()
        ]

    def save_preview(self, png):
        self.previews.append(png)


class InterruptingJobContext(FakeJobContext):
    """Saves a checkpoint at each step, and raises `KeyboardInterrupt` after `checkpoint_count`."""

    checkpoint_seconds = 1e-9

    def __init__(self, root, checkpoint_count, **resources):
        super().__init__(root, **resources)
        self._remaining_checkpoint_count = checkpoint_count

    def save_checkpoint(self, write):
        super().save_checkpoint(write)
        self._remaining_checkpoint_count -= 1
        if self._remaining_checkpoint_count == 0:
            raise KeyboardInterrupt


def train_toy_generator(context, **options):
    """Train a generator on the context's `data`, and return its directory. Default: five steps."""
    defaults = {"scene_steps": 2, "box_steps": 3, "batch_size": 2, "name": "m"}
    return _train_model(TrainingSpec(**{"dataset_id": "data", **defaults, **options}), context)


def train_toy_detector(context, **options):
    """Train a detector on the context's `data`, and return its directory."""
    return _train_model(
        TrainingSpec(dataset_id="data", name="d", kind="detector", **options), context
    )


def load_toy_detector(directory, root=Path("nonexistent")):
    """Load a detector, with the architectures that are registered in `root`/detectors."""
    device = torch.device(FakeJobContext.device)
    return load_detector(directory, ArchitectureRegistry(root / "detectors"), device)


def _train_model(spec, context):
    _, directory = run_training(spec, context).models["model_id"]
    return directory

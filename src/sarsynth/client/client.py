"""`Client`: a method for each kind of job."""

from typing import Any

from sarsynth.client.datasets import Dataset
from sarsynth.client.resources import DatasetSource, ResourceClient
from sarsynth.client.signatures import document_options
from sarsynth.core.jobs.augmentation.result import AugmentationResult
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.evaluation.result import EvaluationResult
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec
from sarsynth.core.jobs.filtering.result import FilteringResult
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.generation.spec import GenerationSpec
from sarsynth.core.jobs.prediction.result import PredictionResult
from sarsynth.core.jobs.prediction.spec import PredictionSpec
from sarsynth.core.jobs.scoring.result import ScoringResult
from sarsynth.core.jobs.scoring.spec import ScoringSpec
from sarsynth.core.jobs.slicing.result import SlicingResult
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from sarsynth.core.jobs.splitting.result import SplittingResult
from sarsynth.core.jobs.splitting.spec import SplittingSpec
from sarsynth.core.jobs.tagging.result import TaggingResult
from sarsynth.core.jobs.tagging.spec import TaggingSpec
from sarsynth.core.jobs.training.result import TrainingResult
from sarsynth.core.jobs.training.spec import TrainingSpec

_MAX_PRELOADED_SAMPLES = 256


class Client(ResourceClient):
    """Runs jobs on a sarsynth service, and reads their results. It is thread-safe.

        with Client() as client:
            samples = client.generate(boxes=[{"cx": 200, "cy": 140, "w": 46, "h": 19}])
            samples[0].image, samples[0].boxes

    A job method waits for its job, and a `KeyboardInterrupt` cancels the job. Its `dataset` is a
    directory, a zip, an id, a name, a `Dataset` or an earlier job's result. Its options are the
    fields of the API's request. `get_dataset(result)` returns the samples of a result.

    A method raises `RequestError` for an invalid request, `JobError` if the job fails, and
    `ServiceUnavailableError` without a response. Warnings go to the logger `sarsynth.client`.

    Args:
        url: The service. Default: SARSYNTH_URL, or else an embedded service on SARSYNTH_HOME,
            which stops on `close` or when the process exits.
        api_key: Default: SARSYNTH_API_KEY.
        show_progress: Display the progress of jobs on standard error.
        preload_queue: The queue (`interactive`, `long` or None) whose embedded worker starts
            immediately. Any other starts with its first job.
    """

    @document_options(GenerationSpec)
    def generate(self, **options: Any) -> Dataset:
        """Generate labelled slices. A box is a dictionary, a `Box`, or a `BoxSpec`.

        Up to 256 slices are preloaded, so they remain readable after the client is closed.
        """
        dataset = self.get_dataset(self.run_job("generation", **options).result)
        if len(dataset) <= _MAX_PRELOADED_SAMPLES:
            dataset.preload()
        return dataset

    @document_options(AugmentationSpec)
    def augment(self, dataset: DatasetSource, **options: Any) -> AugmentationResult:
        """Create a copy of a dataset with curated synthetic slices in its training split."""
        return self.run_job("augmentation", dataset_id=dataset, **options).result

    @document_options(EvaluationSpec)
    def evaluate(self, dataset: DatasetSource, **options: Any) -> EvaluationResult:
        """Train detectors with and without synthetic slices, and compare their accuracy."""
        return self.run_job("evaluation", dataset_id=dataset, **options).result

    @document_options(TrainingSpec, "kind", *TrainingSpec.fields_by_kind["detector"])
    def train_generator(self, dataset: DatasetSource, **options: Any) -> TrainingResult:
        """Train a generator, which `generate` then takes as `model`."""
        return self.run_job("training", dataset_id=dataset, kind="generator", **options).result

    @document_options(TrainingSpec, "kind", *TrainingSpec.fields_by_kind["generator"])
    def train_detector(self, dataset: DatasetSource, **options: Any) -> TrainingResult:
        """Train a detector, which other jobs then take as `detector`."""
        return self.run_job("training", dataset_id=dataset, kind="detector", **options).result

    @document_options(PredictionSpec)
    def predict(self, dataset: DatasetSource, **options: Any) -> PredictionResult:
        """Create a copy of a dataset with a stored detector's boxes and their confidences."""
        return self.run_job("prediction", dataset_id=dataset, **options).result

    @document_options(FilteringSpec)
    def filter(self, dataset: DatasetSource, **options: Any) -> FilteringResult:
        """Drop blurry, mislabelled or harmful slices, and match histograms to real ones."""
        return self.run_job("filtering", dataset_id=dataset, **options).result

    @document_options(ScoringSpec)
    def score(self, dataset: DatasetSource, **options: Any) -> ScoringResult:
        """Create a copy of a dataset with clarity, audit and influence scores for its samples."""
        return self.run_job("scoring", dataset_id=dataset, **options).result

    @document_options(SlicingSpec)
    def slice(self, dataset: DatasetSource, **options: Any) -> SlicingResult:
        """Crop large scenes into slices, with their boxes."""
        return self.run_job("slicing", dataset_id=dataset, **options).result

    @document_options(SplittingSpec)
    def split(self, dataset: DatasetSource, **options: Any) -> SplittingResult:
        """Create a copy of a dataset with new splits, with overlapping images in the same split."""
        return self.run_job("splitting", dataset_id=dataset, **options).result

    @document_options(TaggingSpec)
    def tag(self, dataset: DatasetSource, **options: Any) -> TaggingResult:
        """Assign to each untagged slice the tags of the most similar tagged slices."""
        return self.run_job("tagging", dataset_id=dataset, **options).result

"""Runs the filtering job."""

from collections.abc import Sequence

from sarsynth.core.curation.factory import build_curation_steps
from sarsynth.core.curation.hsgagm import ReferenceHistograms
from sarsynth.core.curation.pipeline import CurationPipeline
from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.histograms import load_histograms
from sarsynth.core.data.slices import iter_slices
from sarsynth.core.diffusion.card import GeneratorCard, OutputStatistics
from sarsynth.core.errors import NotFoundError
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.filtering.result import FilteringSummary
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.filtering.validation import find_candidate_indices
from sarsynth.core.jobs.shared.detector_setup import (
    create_reference_step_factory,
    prepare_reference_detector,
)
from sarsynth.core.training.progress import Progress


def run_filtering(spec: FilteringSpec, context: JobContext) -> JobOutput[FilteringSummary]:
    """Return the dataset with its candidates scored, matched, and marked if dropped."""
    dataset = context.fetch_dataset(spec.dataset_id)
    config = spec.resolve_curation_config()
    progress = Progress(context.report_progress)
    detector = step_factory = None
    if config.needs_detector:
        detector, remaining = prepare_reference_detector(spec, context)
        step_factory = create_reference_step_factory(
            spec, detector.directory, context, remaining.select_range(0, 0.5)
        )
        progress = remaining.select_range(0.5, 1)

    samples = list(dataset.all_samples)
    indices = find_candidate_indices(dataset)
    candidates = [samples[index] for index in indices]
    histograms = _HistogramSource(spec.reference_dataset_id, context)
    pipeline = CurationPipeline(
        build_curation_steps(config, histograms.get_histograms, step_factory),
        _find_generator_statistics(candidates, context),
    )
    curated = pipeline.curate_samples(candidates, context.work_directory, progress)
    for index, sample in zip(indices, curated, strict=True):
        samples[index] = sample

    summary = FilteringSummary(
        candidates=len(curated),
        kept=sum(sample.dropped is None for sample in curated),
        dropped=pipeline.count_dropped(curated),
        unlabelled=sum(sample.boxes is None for sample in curated) if detector else None,
        overlap=detector.overlap if detector else None,
    )
    return JobOutput(
        summary, dataset.with_samples(samples), detector.new_models if detector else {}
    )


class _HistogramSource:
    """Loads the reference dataset's histograms, or else those stored with each generator."""

    def __init__(self, reference_dataset_id: str | None, context: JobContext) -> None:
        self._reference_dataset_id = reference_dataset_id
        self._context = context
        self._loaded: dict[str, ReferenceHistograms] = {}

    def get_histograms(self, sample: Sample) -> ReferenceHistograms:
        if (dataset_id := self._reference_dataset_id) is not None:
            if dataset_id not in self._loaded:
                slices = iter_slices(self._context.fetch_dataset(dataset_id).select_training())
                images = (source.pixels for source in slices)
                self._loaded[dataset_id] = ReferenceHistograms.from_images(images)
            return self._loaded[dataset_id]
        assert sample.origin is not None, "validation requires a reference for such a sample"
        if (model := sample.origin.model) not in self._loaded:
            counts = load_histograms(self._context.fetch_model_directory(model))
            self._loaded[model] = ReferenceHistograms(counts)
        return self._loaded[model]


def _find_generator_statistics(
    candidates: Sequence[Sample], context: JobContext
) -> OutputStatistics | None:
    """Return the output statistics of the stored generator of all `candidates`, if there is one."""
    model, *other_models = {sample.origin.model if sample.origin else None for sample in candidates}
    if model is None or other_models:
        return None
    try:
        return GeneratorCard.read(context.fetch_model_directory(model)).output
    except NotFoundError:
        return None

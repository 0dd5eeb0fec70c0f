"""Runs the generation job, and its shards."""

from functools import cache

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.sample_generator import SampleGenerator, load_cached_pipeline
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.generation.layout_expansion import expand_layouts
from sarsynth.core.jobs.generation.result import (
    GenerationShardSummary,
    GenerationSummary,
    SliceSummary,
)
from sarsynth.core.jobs.generation.sharding import is_single_shard, split_into_shards
from sarsynth.core.jobs.generation.spec import GenerationShardSpec, GenerationSpec

_MAX_LISTED_SLICES = 16


def run_generation(spec: GenerationSpec, context: JobContext) -> JobOutput[GenerationSummary]:
    """Return the generated slices. A large request is generated in shards."""
    card = GeneratorCard.read(context.fetch_model_directory(spec.model))
    if is_single_shard(spec):
        expanded = expand_layouts(spec, card, context)
        indices = range(len(expanded.list_layouts()) * expanded.count)
        samples = _generate_slices(expanded, 0, indices, context)
    else:
        results = context.run_shards(
            lambda: split_into_shards(expand_layouts(spec, card, context)), "generating"
        )
        samples = [
            sample for result in results for sample in context.fetch_dataset(result["dataset_id"])
        ]
    listed = [
        SliceSummary(
            id=index,
            name=sample.name,
            boxes=sample.boxes or (),
            tags=sample.tags,
            seed=spec.seed + index,
        )
        for index, sample in enumerate(samples[:_MAX_LISTED_SLICES])
    ]
    labels = {box.label for sample in samples for box in sample.boxes or ()}
    dataset = Dataset(samples, card.get_class_table(labels))
    return JobOutput(GenerationSummary(count=len(samples), slices=listed), dataset)


def run_generation_shard(
    spec: GenerationShardSpec, context: JobContext
) -> JobOutput[GenerationShardSummary]:
    """Return the shard's slices."""
    indices = range(spec.start, spec.stop)
    samples = _generate_slices(spec.request, spec.first_layout, indices, context)
    return JobOutput(GenerationShardSummary(), Dataset(samples))


def _generate_slices(
    spec: GenerationSpec, first_layout: int, indices: range, context: JobContext
) -> list[Sample]:
    assert spec.steps is not None and spec.guidance is not None, "validation resolves both"

    @cache
    def fetch_scene(dataset_id: str, index: int) -> Sample:
        return context.fetch_dataset(dataset_id, range(index, index + 1)).all_samples[0]

    pipeline = load_cached_pipeline(context.fetch_model_directory(spec.model), context.device)
    generator = SampleGenerator(pipeline, spec.model, spec.steps, spec.guidance, fetch_scene)
    layouts = spec.list_layouts()
    seeded_requests = (
        (spec.build_slice_request(layouts[index // spec.count - first_layout]), spec.seed + index)
        for index in indices
    )
    samples: list[Sample] = []

    def report_progress() -> None:
        context.report_progress(len(samples) / len(indices), "generating")

    directory = context.work_directory
    for sample in generator.generate_samples(seeded_requests, directory, report_progress):
        samples.append(sample)
    return samples

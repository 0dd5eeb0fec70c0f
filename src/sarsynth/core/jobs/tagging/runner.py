"""Runs the tagging job."""

from collections.abc import Sequence
from dataclasses import replace

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.slices import compute_tile_windows, iter_tiles
from sarsynth.core.data.tagging import Tagger, TextureFeatures, compute_texture_features
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.tagging.result import TaggingSummary
from sarsynth.core.jobs.tagging.spec import TaggingSpec


def run_tagging(spec: TaggingSpec, context: JobContext) -> JobOutput[TaggingSummary]:
    """Return the dataset with predicted tags on each tile that had none."""
    dataset = context.fetch_dataset(spec.dataset_id)
    samples = dataset.all_samples
    features_by_sample = []
    for index, sample in enumerate(samples):
        context.report_progress(index / len(samples), "measuring")
        tiles = () if sample.dropped else iter_tiles([sample])
        features_by_sample.append([compute_texture_features(tile.pixels) for tile in tiles])

    examples = [
        (features, window.tags)
        for sample, tile_features in zip(samples, features_by_sample, strict=True)
        for window, features in zip(compute_tile_windows(sample), tile_features, strict=False)
        if window.tags and not sample.is_held_out
    ]
    tagger = Tagger(*zip(*examples, strict=True))
    tagged_samples = []
    tagged_count = 0
    for sample, tile_features in zip(samples, features_by_sample, strict=True):
        tagged_sample, count = _tag_sample(sample, tile_features, tagger)
        tagged_samples.append(tagged_sample)
        tagged_count += count
    summary = TaggingSummary(examples=len(examples), suggested=tagged_count)
    return JobOutput(summary, dataset.with_samples(tagged_samples))


def _tag_sample(
    sample: Sample, tile_features: Sequence[TextureFeatures], tagger: Tagger
) -> tuple[Sample, int]:
    """Return `sample` with tags on its untagged tiles, and the number of those tiles."""
    windows = compute_tile_windows(sample)
    untagged = [index for index in range(len(tile_features)) if not windows[index].tags]
    if not untagged:
        return sample, 0
    for index in untagged:
        windows[index] = replace(windows[index], tags=tagger.suggest(tile_features[index]))
    if len(windows) == 1 and not sample.windows:
        return replace(sample, tags=windows[0].tags), 1
    return sample.with_windows(windows), len(untagged)

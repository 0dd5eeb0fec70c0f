"""Runs the splitting job."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.import_log import format_examples
from sarsynth.core.data.overlap_groups import MAX_REGISTERED_IMAGES, group_overlapping_samples
from sarsynth.core.data.splitting import SplitConfig, assign_splits
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.splitting.result import SplittingSummary
from sarsynth.core.jobs.splitting.spec import SplittingSpec

_SHARE_TOLERANCE = 0.05  # a split whose share misses its target by more gets a warning


def run_splitting(spec: SplittingSpec, context: JobContext) -> JobOutput[SplittingSummary]:
    """Return the dataset with new splits. Its existing splits are ignored.

    Generated and dropped samples go to train, with the images that overlap them. So do unlabeled
    samples, unless no sample is labeled.

    Raises:
        InputError: There are too few groups of overlapping images to fill every split.
    """
    source = context.fetch_dataset(spec.dataset_id)
    samples = source.all_samples
    config = spec.to_config()
    groups = group_overlapping_samples(
        samples, lambda fraction: context.report_progress(fraction, "finding overlaps")
    )
    has_labels = any(sample.boxes is not None for sample in source.select_real())
    can_hold_out = [
        sample.origin is None
        and not sample.pseudo_labelled
        and sample.dropped is None
        and (sample.boxes is not None or not has_labels)
        for sample in samples
    ]
    splits = assign_splits(samples, groups, can_hold_out, config)
    largest_group_size = max(map(len, groups))
    if missing := [split for split in config.shares if split not in splits]:
        raise InputError(
            f"no images are left for {' and '.join(missing)}: overlapping images must stay "
            f"together, and the {len(samples):,} images form {len(groups):,} groups, the largest "
            f"of {largest_group_size:,}. Add labeled images of other scenes, set a share to 0, or "
            "slice the scenes with `step` equal to `size`",
            "dataset_id",
        )

    dataset = source.with_samples(
        replace(sample, split=split) for sample, split in zip(samples, splits, strict=True)
    )
    subsets = {split: dataset.select_split(split) for split in reversed(config.shares)}
    summary = SplittingSummary(
        splits={split: len(subset) for split, subset in subsets.items()},
        boxes={
            split: Counter(box.label for sample in subset for box in sample.boxes or ())
            for split, subset in subsets.items()
        },
        groups=len(groups),
        largest_group=largest_group_size,
        warnings=list(_iter_warnings(dataset, config)),
    )
    return JobOutput(summary, dataset)


def _iter_warnings(dataset: Dataset, config: SplitConfig) -> Iterator[str]:
    real = dataset.select_real()
    for split, target_share in config.shares.items():
        subset = real.select_split(split)
        share = len(subset) / len(real)
        if abs(share - target_share) > _SHARE_TOLERANCE:
            yield f"{split} has {share:.0%} of the real images instead of {target_share:.0%}"
        if missing := sorted(set(real.used_classes) - set(subset.used_classes)):
            yield f"{split} has no box of these classes: {format_examples(missing)}"
    if generated_count := len(dataset) - len(real):
        yield (
            f"the {generated_count:,} generated images are in train, but their generator may have "
            "been trained on images that are now in val or test; split before augmenting"
        )
    if len(dataset.all_samples) > MAX_REGISTERED_IMAGES:
        yield (
            "resized and rotated copies were not searched for, because the dataset has over "
            f"{MAX_REGISTERED_IMAGES:,} images"
        )

"""Runs the slicing job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sarsynth.core.data.dataset import Sample, Split
from sarsynth.core.data.images import encode_png
from sarsynth.core.data.overlap_groups import group_overlapping_samples
from sarsynth.core.data.slicing import compute_no_data_fraction, slice_scene
from sarsynth.core.data.splitting import SplitConfig, assign_splits
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.slicing.result import SlicingSummary
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from sarsynth.core.training.progress import Progress

_SPLITTING_TIME_FRACTION = 0.5


def run_slicing(spec: SlicingSpec, context: JobContext) -> JobOutput[SlicingSummary]:
    """Return the slices of every scene. Scenes are assigned to splits if none has one.

    Raises:
        InputError: Every slice is dropped for having nearly no data.
    """
    dataset = context.fetch_dataset(spec.dataset_id)
    needs_splits = not any(s.split for s in dataset) and spec.val_share + spec.test_share > 0
    progress = Progress(context.report_progress)
    slicing_stop = 1 - _SPLITTING_TIME_FRACTION if needs_splits else 1
    progress_step = slicing_stop / len(dataset)
    scenes = []  # those that have at least one slice
    slices_by_scene = []
    for index, scene in enumerate(dataset):
        scene_progress = progress.select_range(index * progress_step, (index + 1) * progress_step)
        directory = context.work_directory / str(index)
        if scene_slices := _write_slices(scene, spec, directory, scene_progress):
            scenes.append(scene)
            slices_by_scene.append(scene_slices)
    if not scenes:
        raise InputError(
            f"over {spec.max_no_data_share:.0%} of every slice has no data; set "
            "`max_no_data_share` to 1 to keep them",
            "max_no_data_share",
        )

    splits: Sequence[Split | None] = [scene.split for scene in scenes]
    if needs_splits:
        splits = _split_scenes(scenes, spec, progress.select_range(slicing_stop, 1))
    samples = [
        replace(sample, split=split)
        for scene_slices, split in zip(slices_by_scene, splits, strict=True)
        for sample in scene_slices
    ]
    summary = SlicingSummary(
        scenes=len(dataset),
        slices=len(samples),
        no_data_slices=sum(map(spec.to_config().count_slices, dataset)) - len(samples),
        splits=Counter(sample.split for sample in samples if sample.split),
    )
    return JobOutput(summary, dataset.with_samples(samples))


def _write_slices(
    scene: Sample, spec: SlicingSpec, directory: Path, progress: Progress
) -> list[Sample]:
    directory.mkdir(exist_ok=True)
    pixels = scene.read_pixels()
    config = spec.to_config()
    slice_count = config.count_slices(scene)
    samples = []
    for index, (window, sample) in enumerate(slice_scene(scene, config)):
        progress.report(index / slice_count, "slicing")
        crop = pixels[window.y : window.y + window.height, window.x : window.x + window.width]
        if not sample.boxes and compute_no_data_fraction(crop) > spec.max_no_data_share:
            continue
        image = directory / f"{index}.png"
        image.write_bytes(encode_png(crop))
        samples.append(replace(sample, image=image))
    return samples


def _split_scenes(scenes: Sequence[Sample], spec: SlicingSpec, progress: Progress) -> list[Split]:
    """Unlabeled scenes cannot be evaluated on, so they go to train."""
    groups = group_overlapping_samples(
        scenes, lambda fraction: progress.report(fraction, "finding overlaps")
    )
    can_hold_out = [scene.boxes is not None and not scene.pseudo_labelled for scene in scenes]
    config = SplitConfig(val_share=spec.val_share, test_share=spec.test_share, seed=spec.seed)
    return assign_splits(scenes, groups, can_hold_out, config)

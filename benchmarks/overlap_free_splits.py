"""The groups and splits that `sarsynth split` makes, with the overlaps before and after.

Usage: python benchmarks/overlap_free_splits.py DATASET_DIRECTORY...
"""

import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.overlap_groups import group_overlapping_samples
from sarsynth.core.data.report import find_split_overlaps
from sarsynth.core.data.splitting import assign_splits
from sarsynth.core.jobs.splitting.spec import SplittingSpec


def measure_dataset(directory: Path) -> None:
    """Print the split of a labeled dataset with the default options."""
    dataset = load_dataset(directory)
    samples = dataset.samples
    start_time = time.process_time()
    groups = group_overlapping_samples(samples, lambda fraction: None)
    config = SplittingSpec(dataset_id="benchmark").to_config()
    splits = assign_splits(samples, groups, [True] * len(samples), config)
    seconds = time.process_time() - start_time
    resplit = dataset.with_samples(
        replace(sample, split=split) for sample, split in zip(samples, splits, strict=True)
    )
    print(
        f"{directory.name}: {len(groups)} groups, the largest of {max(map(len, groups))}, in "
        f"{seconds:.0f} CPU seconds; {dict(Counter(splits))}; overlaps in the report: "
        f"{len(find_split_overlaps(dataset))} before, {len(find_split_overlaps(resplit))} after"
    )
    reference_path = directory / "same_scene_groups.txt"
    if reference_path.exists():
        lines = reference_path.read_text().splitlines()
        scene_by_name = {name: scene for scene, line in enumerate(lines) for name in line.split()}
        scenes = [scene_by_name.get(sample.name, sample.name) for sample in samples]
        mixed_count = sum(len({scenes[index] for index in group}) > 1 for group in groups)
        training_scenes = {s for s, split in zip(scenes, splits, strict=True) if split == "train"}
        held_out = [s for s, split in zip(scenes, splits, strict=True) if split != "train"]
        print(
            f"  {len(set(scenes))} known scenes; {mixed_count} groups mix two; "
            f"{sum(scene in training_scenes for scene in held_out)} of {len(held_out)} held-out "
            "images are from a scene that train has"
        )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure_dataset(Path(argument))

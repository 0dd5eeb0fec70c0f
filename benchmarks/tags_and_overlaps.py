"""The accuracy of tag suggestion on MiniSAR, and of overlap detection on SSDD.

Usage: python benchmarks/tags_and_overlaps.py DATA_DIRECTORY
"""

import csv
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from sarsynth.core.data.fingerprints import DescriptorIndex
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.report import iter_descriptors
from sarsynth.core.data.slices import iter_tiles
from sarsynth.core.data.tagging import Tagger, compute_texture_features

EXAMPLE_COUNT = 40  # tagged windows that the tagger is fitted to
TRIAL_COUNT = 20  # random samples of those windows


def measure_tagging(dataset_directory: Path) -> None:
    """Print each site's per-tag accuracy, with a tagger fitted to windows of the other sites."""
    with (dataset_directory / "sites.csv").open() as file:
        site_by_name = {Path(row["file"]).stem: row["site"] for row in csv.DictReader(file)}
    windows = [
        (site_by_name[scene.name], compute_texture_features(tile.pixels), tile.tags)
        for scene in load_dataset(dataset_directory)
        for tile in iter_tiles([scene])
        if tile.tags
    ]
    tag_count = len({tag for _, _, tags in windows for tag in tags})
    print("| site | windows | per-tag accuracy | majority baseline |")
    for test_site in sorted(set(site_by_name.values())):
        test_windows = [(features, tags) for site, features, tags in windows if site == test_site]
        candidates = [(features, tags) for site, features, tags in windows if site != test_site]
        accuracies = defaultdict(list)
        for seed in range(TRIAL_COUNT):
            examples = random.Random(seed).sample(candidates, EXAMPLE_COUNT)
            example_features, example_tags = zip(*examples, strict=True)
            tagger = Tagger(example_features, example_tags)
            counts = Counter(tag for tags in example_tags for tag in tags)
            majority_tags = {tag for tag, count in counts.items() if count > EXAMPLE_COUNT / 2}
            for features, expected in test_windows:
                predictions = {"tagger": set(tagger.suggest(features)), "baseline": majority_tags}
                for method, predicted in predictions.items():
                    accuracies[method].append(1 - len(predicted ^ set(expected)) / tag_count)
        print(
            f"| {test_site} | {len(test_windows)} | {np.mean(accuracies['tagger']):.0%} "
            f"| {np.mean(accuracies['baseline']):.0%} |"
        )


def measure_overlap_detection(dataset_directory: Path) -> None:
    """Print how many images match another inside, and outside, their known same-scene group."""
    samples = load_dataset(dataset_directory).samples
    lines = (dataset_directory / "same_scene_groups.txt").read_text().splitlines()
    group_by_name = {name: group for group, line in enumerate(lines) for name in line.split()}
    groups = [group_by_name.get(sample.name, sample.name) for sample in samples]
    descriptors = list(iter_descriptors(samples))
    index = DescriptorIndex(descriptors)
    true_match_count = false_match_count = 0
    for image_index, group in enumerate(groups):
        matches = index.find_matches(descriptors[image_index])
        matched_groups = {groups[match] for match in matches if match != image_index}
        true_match_count += group in matched_groups
        false_match_count += bool(matched_groups - {group})
    grouped_count = sum(size for size in Counter(groups).values() if size > 1)
    print(
        f"{true_match_count} of {grouped_count} images in a group are matched within it; "
        f"{false_match_count} outside theirs"
    )


if __name__ == "__main__":
    measure_tagging(Path(sys.argv[1], "minisar"))
    measure_overlap_detection(Path(sys.argv[1], "ssdd"))

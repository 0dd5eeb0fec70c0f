"""Bounds the pixels that are held in memory, by a seeded subset of a large dataset."""

from collections import defaultdict
from itertools import chain, zip_longest

import numpy as np

from sarsynth.core.data.dataset import Dataset


def select_training_subset(dataset: Dataset, max_pixel_count: float, seed: int) -> Dataset:
    """Return random samples, in the dataset's order, until they reach `max_pixel_count` pixels.

    Each class, each tag and the dataset as a whole contribute a sample in turn, so rare classes and
    tags are kept whole. The first turn is always completed, even if it exceeds the limit. No image
    is read.
    """
    order = np.random.default_rng(seed).permutation(len(dataset)).tolist()
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index in order:
        sample = dataset.samples[index]
        for label in dict.fromkeys(box.label for box in sample.boxes or () if not box.difficult):
            groups["class", label].append(index)
        for tag in sample.tags:
            groups["tag", tag].append(index)
    selected = {indices[0] for indices in groups.values()}
    areas = [sample.width * sample.height for sample in dataset]
    pixel_count = sum(areas[index] for index in selected)
    for index in chain.from_iterable(zip_longest(*groups.values(), order)):
        if pixel_count >= max_pixel_count:
            break
        if index is not None and index not in selected:
            selected.add(index)
            pixel_count += areas[index]
    return dataset.with_samples(dataset.samples[index] for index in sorted(selected))

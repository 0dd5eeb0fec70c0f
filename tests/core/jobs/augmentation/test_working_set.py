from collections import Counter
from pathlib import Path

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.augmentation.working_set import select_working_indices


def create_samples(count, label, split="train"):
    boxes = label and (Box(30, 30, 20, 10, 0, label),)
    return [Sample(f"{label}{i}", Path(), 1000, 1000, boxes, split=split) for i in range(count)]


def test_small_dataset_is_used_whole():
    dataset = Dataset(create_samples(300, "ship") + create_samples(300, None))
    assert select_working_indices(dataset, 55 * 60) == set(range(600))


def test_large_dataset_is_bounded_and_keeps_rare_classes_and_held_out_images():
    samples = create_samples(3000, None) + create_samples(3000, "ship") + create_samples(3, "wreck")
    dataset = Dataset(samples + create_samples(500, "ship", "val"))
    selected = [dataset.all_samples[index] for index in select_working_indices(dataset, 60)]
    counts = Counter((sample.split, sample.boxes and sample.boxes[0].label) for sample in selected)
    assert counts == {("train", "wreck"): 3, ("train", "ship"): 17, ("val", "ship"): 20}

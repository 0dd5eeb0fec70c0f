"""Compares the targets that a generator inserts into a dataset's images with its real targets.

Usage: python benchmarks/target_realism.py DATASET MODEL_DIRECTORY OUT.png [--classes]

By default, a small classifier learns to tell real targets from inserted ones, and is scored on
other training images. With `--classes`, it learns the classes of the real training targets, and is
scored on the real `val` targets and on inserted ones. It then sees only the inside of each box. The
`shuffled` control shows how much of its accuracy the box's size and gray levels explain.
"""

import argparse
import random
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from reference_models import SceneClassifier

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.images import GrayImage, encode_png
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.diffusion.sample_generator import SampleGenerator, load_cached_pipeline
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask

CROP_SIDE_PIXELS = 96
PICTURE_COLUMN_COUNT = 14
TEST_IMAGE_PERIOD = 3  # every third image is held out from the real-or-inserted classifier


class Target(NamedTuple):
    """The crop of one target, and the index of its image in `Dataset.all_samples`."""

    pixels: GrayImage
    label: str
    sample_index: int


def crop_target(pixels: GrayImage, box: Box, is_masked: bool) -> GrayImage:
    """Return a crop around `box`. A masked one is at half scale, and black outside the box."""
    side = CROP_SIDE_PIXELS * (2 if is_masked else 1)
    # The corner is a whole pixel, because interpolation would smooth the speckle.
    left, top = round(box.cx - side / 2), round(box.cy - side / 2)
    crop = cv2.getRectSubPix(pixels, (side, side), (left + (side - 1) / 2, top + (side - 1) / 2))
    if is_masked:
        crop *= render_box_mask([box.translate(-left, -top)], side, side) > 0
    return cv2.resize(crop, (CROP_SIDE_PIXELS,) * 2, interpolation=cv2.INTER_AREA)


def shuffle_pixels(target: Target) -> Target:
    """Return the masked `target` with only its size and gray levels left to show its class."""
    pixels = target.pixels.copy()
    pixels[pixels > 0] = np.random.default_rng(0).permutation(pixels[pixels > 0])
    return target._replace(pixels=pixels)


def list_real_targets(dataset: Dataset, is_held_out: bool, is_masked: bool) -> list[Target]:
    """Return the targets of the `val` split if `is_held_out`, or else of the training split."""
    targets = []
    for index, sample in enumerate(dataset.all_samples):
        if sample.split == "val" if is_held_out else not sample.is_held_out:
            pixels = sample.read_pixels()
            targets += [
                Target(crop_target(pixels, box, is_masked), box.label, index)
                for box in sample.boxes or ()
                if not box.difficult
            ]
    random.Random(0).shuffle(targets)
    return targets


def generate_targets(dataset: Dataset, options: argparse.Namespace) -> list[Target]:
    """Insert at least `options.count` targets into the training images, as `augment` does."""
    card = GeneratorCard.read(options.model)
    generator = SampleGenerator(
        load_cached_pipeline(options.model, None),
        "model",
        options.steps or card.steps,
        options.guidance or card.guidance,
        lambda _, index: dataset.all_samples[index],
    )
    layouts = LayoutSampler(dataset, "dataset", "training", 0, ("inserted",))
    targets: list[Target] = []
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(options.count):
            request = layouts.sample_layout(seed)
            request = replace(request, tags=tuple(t for t in request.tags if t in card.tags))
            (sample,) = generator.generate_samples([(request, seed)], Path(directory), lambda: None)
            pixels = sample.read_pixels()
            targets += [
                Target(crop_target(pixels, box, options.classes), box.label, request.scene.sample)
                for box in request.boxes
            ]
            if len(targets) >= options.count:
                break
    return targets


def train_classifier(targets_by_class: Sequence[Sequence[Target]]) -> SceneClassifier:
    """Return a classifier that is trained on the crops of each class."""
    torch.manual_seed(0)
    classifier = SceneClassifier(len(targets_by_class), scale=1)
    classifier.fit([[Slice(t.pixels, (), (), ()) for t in group] for group in targets_by_class])
    return classifier.eval()


def print_detectability(real: Sequence[Target], inserted: Sequence[Target]) -> None:
    """Print the balanced accuracy of telling `real` from `inserted`. 50% is chance."""
    groups = real[: len(inserted)], inserted
    classifier = train_classifier(
        [[t for t in group if t.sample_index % TEST_IMAGE_PERIOD] for group in groups]
    )
    tests = [[t for t in group if not t.sample_index % TEST_IMAGE_PERIOD] for group in groups]
    accuracies = [
        np.mean([classifier.predict_class(target.pixels) == index for target in group])
        for index, group in enumerate(tests)
    ]
    print(f"real or inserted: {np.mean(accuracies):.1%} of {sum(map(len, tests))} crops")


def print_class_accuracy(training: Sequence[Target], tests: dict[str, Sequence[Target]]) -> None:
    """Print the accuracy on each of `tests`, overall and as the mean of the classes."""
    labels = sorted({target.label for target in training})
    classifier = train_classifier([[t for t in training if t.label == label] for label in labels])
    for name, targets in tests.items():
        expected = np.array([labels.index(target.label) for target in targets])
        is_correct = expected == [classifier.predict_class(target.pixels) for target in targets]
        class_mean = np.mean([is_correct[expected == index].mean() for index in set(expected)])
        print(f"{name}: {is_correct.mean():.1%} of {len(targets)}; class mean {class_mean:.1%}")


def main() -> None:
    """Print the accuracies, and write a picture of real targets above inserted ones."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--classes", action="store_true")
    parser.add_argument("--count", type=int, default=300, help="inserted targets")
    parser.add_argument("--steps", type=int, help="sampling steps (default: the card's)")
    parser.add_argument("--guidance", type=float, help="guidance scale (default: the card's)")
    options = parser.parse_args()

    dataset = load_dataset(options.dataset)
    real = list_real_targets(dataset, is_held_out=False, is_masked=options.classes)
    inserted = generate_targets(dataset, options)
    if options.classes:
        validation = list_real_targets(dataset, is_held_out=True, is_masked=True)
        shuffled = list(map(shuffle_pixels, validation))
        tests = {"real val": validation, "real val, shuffled": shuffled, "inserted": inserted}
        print_class_accuracy(real, tests)
    else:
        print_detectability(real, inserted)
    shown = inserted[:PICTURE_COLUMN_COUNT]
    peers = [[t for t in real if t.label == target.label] for target in shown]
    rows = [group[index % len(group)] for index, group in enumerate(peers)], shown
    picture = np.vstack([np.hstack([target.pixels for target in row]) for row in rows])
    options.picture.write_bytes(encode_png(picture))


if __name__ == "__main__":
    main()

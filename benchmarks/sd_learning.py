"""Shows that the sd base learns: a small U-Net in Stable Diffusion's layout, with the real VAE.

Usage: python -m benchmarks.sd_learning SSDD OUTPUT_DIRECTORY
Both stages train from random weights on crops of SSDD's training split. Slices are then generated
for the boxes of unseen crops, and the starter detector, trained on the same split, looks for ships
in them. The result checks the training and sampling code. It says nothing of SD 1.5's quality.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel

from benchmarks.speed.timing import DEVICE
from sarsynth.core.data.contact_sheet import ContactSheetCell, render_contact_sheet
from sarsynth.core.data.dataset import Dataset, Window
from sarsynth.core.data.images import GrayImage, encode_png
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.detection.config import ArchitectureRegistry, find_starter_detector
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.config import GENERATOR_PRESETS, GeneratorTrainingConfig
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.training import train_generator
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.runner import TrainingEnvironment
from tests.support.tiny_sd import create_tiny_pipeline

CROP_MARGIN = 16  # pixels between a crop's edge and the center of its ship
SAMPLING_STEP_COUNTS = (12, 25, 50)
SAMPLING_BATCH_SIZE = 16
MIN_SCORE = 0.3
MIN_IOU = 0.5
PICTURE_COLUMN_COUNT = 8
PRESET = GENERATOR_PRESETS["sd", "default"]


def crop_around_ships(dataset: Dataset, crop_size: int, crop_count: int) -> Dataset:
    """Return samples with `crop_count` windows in all, each around a ship that fits in it."""
    rng = np.random.default_rng(0)
    ships = [
        (sample, box)
        for sample in dataset
        for box in sample.boxes or ()
        if max(box.w, box.h) < crop_size
    ]
    windows = defaultdict(list)
    for index in np.resize(rng.permutation(len(ships)), crop_count):
        sample, box = ships[index]
        corner = (box.cx, box.cy) - rng.uniform(CROP_MARGIN, crop_size - CROP_MARGIN, 2)
        max_corner = (sample.width - crop_size, sample.height - crop_size)
        x, y = corner.clip(0, max_corner).astype(int).tolist()
        windows[sample.name].append(Window(x, y, crop_size, crop_size, sample.tags))
    return dataset.with_samples(
        replace(sample, windows=tuple(windows[sample.name]))
        for sample in dataset
        if sample.name in windows
    )


def write_checkpoint(directory: Path, vae_name: str, width: int, crop_size: int) -> None:
    """Write a pipeline with the real VAE, and a random U-Net of `width` to 2 * `width` channels."""
    components = create_tiny_pipeline().components
    components["vae"] = AutoencoderKL.from_pretrained(vae_name)
    components["unet"] = UNet2DConditionModel(
        sample_size=crop_size // 8,
        down_block_types=["DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        block_out_channels=[width, 2 * width, 2 * width],
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=components["text_encoder"].config.hidden_size,
    )
    StableDiffusionPipeline(**components, requires_safety_checker=False).save_pretrained(directory)


def train_both_stages(crops: Dataset, work_directory: Path, options: argparse.Namespace) -> Path:
    """Train both stages in full, and return the model's directory."""
    checkpoint, model_directory = work_directory / "start", work_directory / "model"
    write_checkpoint(checkpoint, options.vae, options.width, options.crop_size)
    generator = GeneratorConfig(
        base="sd",
        classes=crops.used_classes,
        tags=crops.tags,
        prompt=PRESET.prompt,
        inputs=PRESET.inputs,
        restore_speckle=PRESET.restore_speckle,
    )
    preset = replace(
        PRESET,
        scene_batch_size=options.batch_size,
        box_batch_size=options.batch_size,
        scene_rate=options.learning_rate,
        box_rate=options.learning_rate,
        fine_tune="full",
    )
    config = GeneratorTrainingConfig(
        generator=generator,
        preset=preset,
        seconds=options.generator_seconds,
        checkpoint=checkpoint,
        statistics_slice_count=4,
    )
    model_directory.mkdir()
    environment = TrainingEnvironment(device=DEVICE)
    training = train_generator(config, crops, model_directory, environment, Progress()).training
    print(f"generator: {training['steps']} steps, loss {training['loss']}", flush=True)
    return model_directory


def generate_slices(
    pipeline: DiffusionPipeline, crops: Sequence[Slice], step_count: int
) -> list[GrayImage]:
    """Return a slice with the boxes and tags of each crop."""
    requests = [
        (SliceRequest(crop.width, crop.height, crop.boxes, crop.tags), seed)
        for seed, crop in enumerate(crops)
    ]
    images = []
    for batch in batched(requests, SAMPLING_BATCH_SIZE):  # noqa: B911 - the last may be shorter
        images += pipeline.generate_batch(batch, step_count, PRESET.guidance, lambda: None)
    return images


def format_row(
    name: str, detector: Detector, crops: Sequence[Slice], images: Sequence[GrayImage]
) -> str:
    """Return the share of the crops' boxes that `detector` finds in `images`, and its extras."""
    is_found, extra_count = [], 0
    for crop, pixels in zip(crops, images, strict=True):
        detected = [detection.box for detection in detector.predict(pixels, MIN_SCORE)]
        ious = compute_iou_matrix(crop.centered_boxes, detected)
        is_found += (ious >= MIN_IOU).any(axis=1).tolist()
        extra_count += np.sum(~compute_iou_matrix(crop.boxes, detected).any(axis=0))
    return (
        f"| {name} | {sum(is_found)} of {len(is_found)} ({np.mean(is_found):.1%}) "
        f"| {extra_count / len(crops):.2f} | {np.mean(images):.1f} |"
    )


def parse_arguments() -> argparse.Namespace:
    """Return the command line's options. The defaults suit a GPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ssdd", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--vae", default="stabilityai/sd-vae-ft-mse")
    parser.add_argument("--width", type=int, default=128, help="channels of the first block")
    parser.add_argument("--crop-size", type=int, default=128, help="pixels")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--generator-seconds", type=float, default=600)
    parser.add_argument("--training-crops", type=int, default=3000)
    parser.add_argument("--unseen-crops", type=int, default=128)
    return parser.parse_args()


def main() -> None:
    """Print the table, and write `sd-learning.png` with one row of slices for each of its rows."""
    options = parse_arguments()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    dataset = load_dataset(options.ssdd)
    training, validation = dataset.select_training(), dataset.select_split("val")
    crops = list(
        iter_slices(crop_around_ships(validation, options.crop_size, options.unseen_crops))
    )

    detector_directory = find_starter_detector("ships", "compact")
    detector = load_detector(detector_directory, ArchitectureRegistry(detector_directory), DEVICE)
    with tempfile.TemporaryDirectory() as work_directory:
        training_crops = crop_around_ships(training, options.crop_size, options.training_crops)
        model_directory = train_both_stages(training_crops, Path(work_directory), options)
        pipeline = DiffusionPipeline.load(model_directory, DEVICE)
    images_by_name = {"real": [crop.pixels for crop in crops]}
    for step_count in SAMPLING_STEP_COUNTS:
        images_by_name[f"{step_count} steps"] = generate_slices(pipeline, crops, step_count)
    # The control: what the detector finds in the boxes if the generator is not given them.
    empty_crops = [replace(crop, boxes=()) for crop in crops]
    images_by_name["no boxes given"] = generate_slices(pipeline, empty_crops, PRESET.steps)

    print("| slices | boxes found | detections outside every box, per slice | mean gray |")
    cells = []
    for name, images in images_by_name.items():
        print(format_row(name, detector, crops, images), flush=True)
        for crop, pixels in zip(crops[:PICTURE_COLUMN_COUNT], images, strict=False):
            cells.append(ContactSheetCell(pixels, crop.boxes, name))
    picture = render_contact_sheet(cells, min(PICTURE_COLUMN_COUNT, len(crops)))
    (options.output_directory / "sd-learning.png").write_bytes(encode_png(picture))


if __name__ == "__main__":
    main()

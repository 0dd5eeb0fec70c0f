"""Synthetic images, labels and datasets for the tests."""

import io
import zipfile

import cv2
import numpy as np

from sarsynth.core.data.archive import iter_files, write_zip
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask


def create_speckle_image(boxes=(), width=96, height=80, level=30, seed=0):
    """Return uint8 Rayleigh speckle with a mean of about `level`, and 150 more inside `boxes`."""
    rng = np.random.default_rng(seed)
    amplitude = level + 150 * render_box_mask(boxes, width, height)
    return np.clip(amplitude * rng.rayleigh(0.8, (height, width)), 0, 255).astype(np.uint8)


def create_random_box(rng, label="ship"):
    """Return a box of 30 x 12 pixels at a random angle, with cx and cy between 25 and 55."""
    cx, cy = rng.uniform(25, 55, 2).tolist()
    return Box(cx, cy, w=30, h=12, angle_deg=rng.uniform(0, 180), label=label)


def write_image(path, pixels):
    """Write `pixels` in the format of the path's suffix, creating parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def write_text(path, text, encoding="utf-8"):
    """Write `text` without newline translation, creating parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def format_dota_line(box):
    """Return `box` as a line of a DOTA label file, with its newline."""
    return " ".join(f"{value:.3f}" for value in box.corners.ravel()) + f" {box.label} 0\n"


def write_dataset(directory, count=6, labels=("ship", "buoy"), tags=("calm", "rough"), seed=0):
    """Write a DOTA dataset without splits, and return `directory`.

    Each of the `count` images has one box and one tag, taken from `labels` and `tags` in rotation.
    If `labels` is empty, the images are unlabeled.
    """
    rng = np.random.default_rng(seed)
    tag_rows = ["file,tags"]
    for index in range(count):
        boxes = [create_random_box(rng, labels[index % len(labels)])] if labels else []
        pixels = create_speckle_image(boxes, level=20 + 8 * index, seed=seed + index)
        write_image(directory / f"images/{index}.png", pixels)
        if labels:
            write_text(directory / f"labelTxt/{index}.txt", format_dota_line(boxes[0]))
        tag_rows.append(f"{index}.png,{tags[index % len(tags)]}")
    write_text(directory / "tags.csv", "\n".join(tag_rows))
    return directory


def write_split_dataset(directory, train=40, val=8, test=8, seed=100):
    """Write a DOTA dataset with these numbers of images in each split, and return `directory`.

    Each image is 128 x 96 pixels, with one ship in its left half and none in its right half.
    """
    rng = np.random.default_rng(seed)
    for index, split in enumerate(["train"] * train + ["val"] * val + ["test"] * test):
        box = create_random_box(rng)
        pixels = create_speckle_image([box], 128, 96, level=rng.uniform(20, 40), seed=seed + index)
        write_image(directory / f"{split}/images/{index}.png", pixels)
        write_text(directory / f"{split}/labelTxt/{index}.txt", format_dota_line(box))
    return directory


def zip_directory(directory):
    """Return the bytes of a zip file of `directory`."""
    buffer = io.BytesIO()
    write_zip(iter_files(directory), buffer)
    return buffer.getvalue()


def read_zip(content):
    """Return the bytes of each member of the zip file `content`, by name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def decode_png(content):
    """Return the pixels of the image file `content`, with its own depth and channels."""
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)


def measure_contrast(pixels, box):
    """Return the mean gray level inside `box`, divided by that from 3 to 12 pixels outside it."""
    height, width = pixels.shape
    is_inside = render_box_mask([box], width, height) > 0.5
    outer_mask = render_box_mask([box], width, height, margin=12)
    inner_mask = render_box_mask([box], width, height, margin=3)
    return pixels[is_inside].mean() / max(pixels[outer_mask - inner_mask > 0.5].mean(), 1)

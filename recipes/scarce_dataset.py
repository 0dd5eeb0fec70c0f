"""Copy SSDD or HRSID, keeping the annotations of only the training images that LIST names.

The other training images become unlabeled and keep their tags. Held-out images are unchanged.

Usage: python recipes/scarce_dataset.py DATASET LIST OUT
DATASET is in SSDD's VOC layout, or in the DOTA layout with a `train/labelTxt` directory.
"""

import shutil
import sys
from pathlib import Path


def list_training_label_files(dataset_directory: Path) -> list[Path]:
    """Return the annotation file of each training image."""
    split_list = dataset_directory / "ImageSets/Main/train.txt"
    if not split_list.exists():
        return sorted((dataset_directory / "train/labelTxt").iterdir())
    training_stems = set(split_list.read_text().split())
    return [path for path in dataset_directory.rglob("*.xml") if path.stem in training_stems]


def main(dataset_directory: Path, list_file: Path, output_directory: Path) -> None:
    """Write the copy to `output_directory`. `list_file` has one image stem on each line."""
    label_files = list_training_label_files(dataset_directory)
    labeled_stems = set(list_file.read_text().split())
    if unknown_stems := labeled_stems - {path.stem for path in label_files}:
        sys.exit(f"{list_file}: {min(unknown_stems)!r} is not the stem of a labeled training image")
    excluded_files = {path for path in label_files if path.stem not in labeled_stems}

    def select_excluded_names(directory: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(directory, name) in excluded_files]

    shutil.copytree(dataset_directory, output_directory, ignore=select_excluded_names)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

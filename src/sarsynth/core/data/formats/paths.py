"""What the names of a dataset's files and directories mean.

Every path is a string relative to the dataset root, with `/` as the separator. A string takes a
fifth of the memory of a `Path`, and an import holds one for every file.
"""

import posixpath
import re
from functools import lru_cache

from sarsynth.core.data.dataset import SPLIT_NAMES, Split

LABEL_DIRECTORIES = frozenset({"labeltxt", "annfiles", "labels", "annotations"})
IMAGE_DIRECTORIES = frozenset({"images", "jpegimages", "allimages", "img", "imgs"})
UNLABELED_DIRECTORY = "unlabelled"

_MASK_WORD = re.compile(r"(land|sea)?masks?|seg|segmentation.*|gts?|groundtruth|panoptic|instance")
_RENDERING_WORD = re.compile(
    r"vis|visuali[sz](ation|ed)s?|(preview|thumb|thumbnail|quicklook|plot|overlay|figure)s?"
    r"|runs|results?|predictions?"
)
_UNLABELED_WORDS = frozenset({"unlabelled", "unlabeled", "unannotated"})
_NEGATION_WORDS = frozenset({"no", "without"})
# The output directories of Ultralytics, YOLOv5, MMDetection and Weights & Biases.
_TRAINING_OUTPUT = re.compile(
    r"(^|/)(runs/(detect|obb|segment|pose|classify|train|val|test|predict|exp)[0-9]*|work_dirs|wandb)/"
)


def get_stem(file: str) -> str:
    """Return the name of `file` without its directory and its last suffix."""
    return posixpath.splitext(posixpath.basename(file))[0]


def get_suffix(file: str) -> str:
    """Return the last suffix of `file` in lower case, with its dot."""
    return posixpath.splitext(file)[1].lower()


def split_words(text: str) -> list[str]:
    """Return the runs of ASCII letters in `text`, in lower case."""
    return re.findall("[a-z]+", text.lower())


def parse_split_name(name: str) -> Split | None:
    """Return the split that is a word of `name`, as in `val2017`; None for none or several."""
    splits = {SPLIT_NAMES[word] for word in split_words(name) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def infer_split(file: str) -> Split | None:
    """Return the split of the innermost directory of `file` that names one."""
    return _infer_directory_split(posixpath.dirname(file))


@lru_cache(maxsize=1024)
def _infer_directory_split(directory: str) -> Split | None:
    return next(filter(None, map(parse_split_name, reversed(directory.split("/")))), None)


def is_in_label_directory(file: str) -> bool:
    """Whether a directory of `file` has a conventional name for labels, such as `labelTxt`."""
    return not LABEL_DIRECTORIES.isdisjoint(file.lower().split("/")[:-1])


def is_in_unlabeled_directory(file: str) -> bool:
    """Whether a directory name of `file` states that its images have no labels."""
    return not _UNLABELED_WORDS.isdisjoint(split_words(posixpath.dirname(file)))


def is_training_output(file: str) -> bool:
    """Whether `file` is under a directory that a training tool writes, such as `runs/obb`."""
    return _TRAINING_OUTPUT.search(file) is not None


def is_mask_name(name: str) -> bool:
    """Whether a directory name, or the end of a file stem, denotes segmentation masks."""
    words = split_words(name)
    has_mask_word = any(map(_MASK_WORD.fullmatch, words)) and _NEGATION_WORDS.isdisjoint(words)
    return has_mask_word or name.lower() in LABEL_DIRECTORIES


def is_auxiliary_name(name: str) -> bool:
    """Whether a directory name, or the end of a file stem, denotes masks, plots or previews."""
    return is_mask_name(name) or any(map(_RENDERING_WORD.fullmatch, split_words(name)))

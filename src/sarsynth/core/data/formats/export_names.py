"""File and class names for an export: valid in the target format, and never equal to each other."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from unicodedata import normalize

from sarsynth.core.data.dataset import Dataset, Sample

# A character class body: control characters, and the other code points that XML 1.0 forbids.
CONTROL_CHARACTERS = r"\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff"
_UNSAFE_IN_FILE_NAME = re.compile(rf"^\.|[/\\{CONTROL_CHARACTERS}]")
_MAX_STEM_BYTES = 240  # leaves room for a counter and a suffix in a 255-byte file name


def assign_file_stems(
    dataset: Dataset, get_directory: Callable[[Sample], str] = lambda sample: sample.split_prefix
) -> list[tuple[str, Sample]]:
    """Return each kept sample with the stem of its exported files, in dataset order.

    The stem is the sample's name, with `_` for each character that a file name cannot hold.
    Stems that collide within one `get_directory(sample)` get `_2`, `_3` and so on.
    """
    indices_by_directory = defaultdict(list)
    for index, sample in enumerate(dataset):
        indices_by_directory[get_directory(sample)].append(index)
    stems: dict[int, str] = {}
    for indices in indices_by_directory.values():
        names = [dataset.samples[index].name for index in indices]
        unique_stems = _make_unique(names, _sanitize_stem, "_", _fold_file_name)
        stems.update(zip(indices, unique_stems, strict=True))
    return [(stems[index], sample) for index, sample in enumerate(dataset)]


def assign_class_names(dataset: Dataset, forbidden: re.Pattern[str]) -> dict[str, str]:
    """Return the exported name of each class, with `-` for each match of `forbidden`.

    A name without a match is unchanged. Names that would collide get `-2`, `-3` and so on.
    """
    names = dataset.classes
    exported_names = _make_unique(names, lambda name: forbidden.sub("-", name), "-", str)
    return dict(zip(names, exported_names, strict=True))


def _sanitize_stem(name: str) -> str:
    encoded = _UNSAFE_IN_FILE_NAME.sub("_", name).encode()
    return encoded[:_MAX_STEM_BYTES].decode(errors="ignore")


def _fold_file_name(name: str) -> str:
    """The default file systems of macOS and Windows do not distinguish `A.png` from `a.png`."""
    return normalize("NFC", name).casefold()


def _make_unique(
    names: Sequence[str],
    sanitize: Callable[[str], str],
    separator: str,
    get_key: Callable[[str], str],
) -> list[str]:
    """Sanitize `names`, and append a counter to those whose `get_key` is already in use."""
    results = [sanitize(name) for name in names]
    owner_indices: dict[str, int] = {}
    # Names that are valid as they are have priority over sanitized ones.
    for index in sorted(range(len(names)), key=lambda index: results[index] != names[index]):
        owner_indices.setdefault(get_key(results[index]), index)
    counters: dict[str, int] = defaultdict(lambda: 1)
    for index, base_name in enumerate(results):
        base_key = get_key(base_name)
        while owner_indices.setdefault(get_key(results[index]), index) != index:
            counters[base_key] += 1
            results[index] = f"{base_name}{separator}{counters[base_key]}"
    return results

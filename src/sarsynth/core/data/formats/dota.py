"""DOTA: one text file for each image, with one line of four corners for each box."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from sarsynth.core.data.dataset import Annotation, Dataset
from sarsynth.core.data.formats.export_files import write_images_and_sidecars
from sarsynth.core.data.formats.export_names import (
    CONTROL_CHARACTERS,
    assign_class_names,
    assign_file_stems,
)
from sarsynth.core.data.formats.labels import PolygonShape

_HEADER_PREFIXES = ("imagesource:", "gsd:", "acquisition dates:")
_FORBIDDEN_IN_CLASS_NAME = re.compile(rf"[\s{CONTROL_CHARACTERS}]+")
_SYNTAX = "a DOTA line is `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`"
_DIFFICULT_VALUES = ("0", "1", "2")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
# An integer in a class name, as in `Boeing 737`, is no angle, score or flag if it exceeds this.
_MAX_EXTRA_COLUMN_VALUE = 360


def is_dota_header(line: str) -> bool:
    """Whether `line` is one of the metadata lines that precede the boxes."""
    return line.strip().lower().startswith(_HEADER_PREFIXES)


def parse_dota_line(
    fields: list[str], location: str, declared_names: Collection[str] = ()
) -> PolygonShape:
    """Parse the whitespace-separated `fields` of a line. A class name may have several words.

    Raises:
        ValueError: The line is malformed, or has a number that may be an extra column and is not
            part of one of `declared_names`.
    """
    if len(fields) < 9:
        alternative = ", and a YOLO line has values from 0 to 1" if len(fields) in (5, 6) else ""
        raise ValueError(f"found {len(fields)} fields; {_SYNTAX}{alternative}")
    try:
        coordinates = tuple(map(float, fields[:8]))
    except ValueError as error:
        raise ValueError(f"{error}; {_SYNTAX}") from None
    if all(abs(value) < 2 for value in coordinates[1:]) and _NUMBER.fullmatch(fields[8]):
        raise ValueError(f"this looks like YOLO; {_SYNTAX}, in pixels")
    words, difficult = fields[8:], False
    if len(words) > 1 and words[-1] in _DIFFICULT_VALUES and " ".join(words) not in declared_names:
        difficult = words.pop() != "0"
    class_name = " ".join(words)
    if len(words) > 1 and class_name not in declared_names:
        _check_no_extra_column(words)
    if _NUMBER.fullmatch(words[0]) and not _is_rectangle(fields[:8]) and _is_rectangle(fields[1:9]):
        raise ValueError(f"the class seems to come first here; {_SYNTAX}")
    return PolygonShape(
        coordinates=coordinates, class_name=class_name, location=location, difficult=difficult
    )


def _check_no_extra_column(words: list[str]) -> None:
    for index, word in enumerate(words):
        is_model_number = index > 0 and word.isdecimal() and float(word) > _MAX_EXTRA_COLUMN_VALUE
        if _NUMBER.fullmatch(word) and not is_model_number:
            raise ValueError(
                f"{word!r} looks like an extra column; {_SYNTAX}, and `difficult` is 0, 1 or 2. "
                f"If {' '.join(words)!r:.60} is the class name, list it in classes.txt"
            )


def _is_rectangle(fields: list[str]) -> bool:
    with suppress(ValueError):
        return Annotation.from_coordinates(list(map(float, fields)), "", False).is_rectangle
    return False


def write_dota(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Yield the files of an export. All images are PNG, since mmrotate takes a single suffix."""
    class_names = assign_class_names(dataset, _FORBIDDEN_IN_CLASS_NAME)
    samples_by_file = {}
    for stem, sample in assign_file_stems(dataset):
        samples_by_file[f"{sample.split_prefix}images/{stem}.png"] = sample
        if sample.boxes is not None:
            text = "".join(
                _format_line(annotation, class_names[annotation.box.label])
                for annotation in sample.annotations
            )
            yield f"{sample.split_prefix}labelTxt/{stem}.txt", text.encode()
    yield from write_images_and_sidecars(samples_by_file, dataset, class_names=class_names)


def _format_line(annotation: Annotation, class_name: str) -> str:
    coordinates = " ".join(
        np.format_float_positional(value, min_digits=2) for value in np.ravel(annotation.outline)
    )
    return f"{coordinates} {class_name} {int(annotation.box.difficult)}\n"

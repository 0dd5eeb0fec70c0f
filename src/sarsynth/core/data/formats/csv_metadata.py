"""Tags and splits in CSV tables, and tags in captions."""

import csv
import io
import re
from collections.abc import Iterator

from pydantic import AliasChoices, BaseModel, Field

from sarsynth.core.data.dataset import SPLIT_NAMES, Sample, Window, parse_tags
from sarsynth.core.data.formats.dataset_index import DatasetIndex, ImageRecord
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.paths import infer_split

_WINDOW_COLUMNS = ("x", "y", "width", "height")
_STOP_WORDS = parse_tags("a an the and or with of in on at near by is are sar radar image showing")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


class _Caption(BaseModel):
    """A line of a Hugging Face `metadata.jsonl`."""

    file_name: str
    text: str | list[str] = Field("", validation_alias=AliasChoices("tags", "text", "caption"))


def read_captions(index: DatasetIndex, file: str) -> None:
    """Add the words of each caption, except stop words, to its image's tags."""
    for line_number, line in enumerate(index.inventory.read_text(file).splitlines(), start=1):
        if not line.strip():
            continue
        with collect_errors(index.inventory.errors, f"{file}, line {line_number}"):
            caption = _Caption.model_validate_json(line)
            text = caption.text if isinstance(caption.text, str) else " ".join(caption.text)
            words = parse_tags(re.sub(r'[.:!?()"]', " ", text))
            record = index.reference_image(caption.file_name, file, infer_split(file))
            _add_tags(record, tuple(word for word in words if word not in _STOP_WORDS))


def read_tag_table(index: DatasetIndex, file: str) -> None:
    """Add the tags, and the tagged windows, of each row. Raises ValueError for a wrong header."""
    for location, row in _iter_rows(index, file, "tags"):
        with collect_errors(index.inventory.errors, location):
            record = index.reference_image(row["file"], file)
            tags = parse_tags(row["tags"])
            _add_tags(record, tags)
            cells = [row.get(column, "").strip() for column in _WINDOW_COLUMNS]
            if any(cells):
                record.windows.append((location, _parse_window(cells, tags)))


def read_split_table(index: DatasetIndex, file: str) -> None:
    """Assign the split of each row. Raises ValueError for a wrong header."""
    for location, row in _iter_rows(index, file, "split"):
        with collect_errors(index.inventory.errors, location):
            record = index.reference_image(row["file"], file)
            if (split := SPLIT_NAMES.get(row["split"].strip().lower())) is None:
                raise ValueError(f"the split is {row['split']!r}; use train, val or test")
            record.declare_split(split)


def _iter_rows(index: DatasetIndex, file: str, column: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and the cells by column of each row. `column` and `file` must exist."""
    text = re.sub('^"?sep=.*\n', "", index.inventory.read_text(file).lstrip())  # Excel's hint
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [name.strip().lower() for name in next(reader, [])]
        if not {"file", column} <= set(header):
            raise ValueError(f"line 1 must name the columns `file` and `{column}`")
        for cells in reader:
            row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            if not any(cell.strip() for cell in cells) or row["file"] in index.deleted_images:
                continue
            location = f"{file}, line {reader.line_num}"
            extra_cells = [cell for cell in cells[len(header) :] if cell.strip()]
            if extra_cells and header[-1] != "tags":
                message = f"has {len(cells)} cells under {len(header)} columns"
                index.inventory.errors.append((location, message))
                continue
            if extra_cells:  # a list of tags that was typed without quotes
                row["tags"] = " ".join([row["tags"], *extra_cells])
            yield location, row
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _add_tags(record: ImageRecord, tags: tuple[str, ...]) -> None:
    record.tags = tuple(dict.fromkeys(record.tags + tags))


def _parse_window(cells: list[str], tags: tuple[str, ...]) -> Window:
    digits = [cell.removesuffix(".0") for cell in cells]
    if not all(cell.isdecimal() for cell in digits):
        raise ValueError(f"a window needs integers for x, y, width and height; got {cells}")
    x, y, width, height = map(int, digits)
    return Window(x=x, y=y, width=width, height=height, tags=tags)


def format_tag_table(samples_by_file: dict[str, Sample]) -> str:
    """Return the text of a `tags.csv` with a row for each window, and for each other sample."""
    has_windows = any(sample.windows for sample in samples_by_file.values())
    columns = ["file", *(_WINDOW_COLUMNS if has_windows else ()), "tags"]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns, lineterminator="\n")
    writer.writeheader()
    for file, sample in samples_by_file.items():
        window_tags = {tag for window in sample.windows for tag in window.tags}
        if not sample.windows or set(sample.tags) != window_tags:
            writer.writerow({"file": file, "tags": _format_tag_cell(sample.tags)})
        for window in sample.windows:
            bounds = {"x": window.x, "y": window.y, "width": window.width, "height": window.height}
            writer.writerow({"file": file, **bounds, "tags": _format_tag_cell(window.tags)})
    return buffer.getvalue()


def _format_tag_cell(tags: tuple[str, ...]) -> str:
    # A leading separator stops a spreadsheet from evaluating the cell, and is read as no tag.
    cell = " ".join(tags)
    return f",{cell}" if cell.startswith(_FORMULA_PREFIXES) else cell

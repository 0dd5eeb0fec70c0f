"""Reads the files that add splits, tags and ignore regions to a dataset in any label format."""

import posixpath

from pydantic import ConfigDict, TypeAdapter

from sarsynth.core.data.dataset import Polygon
from sarsynth.core.data.formats.csv_metadata import read_captions, read_split_table, read_tag_table
from sarsynth.core.data.formats.dataset_index import DatasetIndex
from sarsynth.core.data.formats.inventory import collect_errors
from sarsynth.core.data.formats.manifest import MANIFEST_FILE

TAG_FILE = "tags.csv"
IGNORE_REGIONS_FILE = "unresolved.json"
IGNORE_REGIONS = TypeAdapter(dict[str, tuple[Polygon, ...]], config=ConfigDict(allow_inf_nan=False))
_SPLIT_FILES = ("sites.csv", "splits.csv")
_CAPTION_FILE = "metadata.jsonl"
# These have a meaning only at the root of a dataset.
ROOT_FILES = (TAG_FILE, IGNORE_REGIONS_FILE, MANIFEST_FILE, *_SPLIT_FILES)


def read_sidecars(index: DatasetIndex) -> None:
    """Add the content of the tables, the captions and the ignore regions to the image records."""
    inventory = index.inventory
    for file in inventory.list_pending(".csv", ".json") + inventory.list_pending(".jsonl"):
        if file.lower() == TAG_FILE:
            read_file = read_tag_table
        elif file.lower() in _SPLIT_FILES:
            read_file = read_split_table
        elif file.lower() == IGNORE_REGIONS_FILE:
            read_file = _read_ignore_regions
        elif posixpath.basename(file).lower() == _CAPTION_FILE:
            read_file = read_captions
        else:
            continue
        # Hugging Face stores boxes under `objects`. Such a file stays pending, as unread labels.
        if not any('"objects":' in line for line in inventory.read_first_lines(file)):
            inventory.mark_used(file)
        with collect_errors(inventory.errors, file):
            read_file(index, file)


def _read_ignore_regions(index: DatasetIndex, file: str) -> None:
    for image, polygons in IGNORE_REGIONS.validate_json(index.inventory.read_text(file)).items():
        if image in index.deleted_images:
            continue
        if any(len(polygon) < 3 for polygon in polygons):
            raise ValueError(f"a polygon of {image!r} has fewer than three points")
        index.reference_image(image, file).unresolved = polygons

"""The files that exports have in every label format: images, the manifest, tags and regions."""

from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.formats.csv_metadata import format_tag_table
from sarsynth.core.data.formats.manifest import (
    MANIFEST_FILE,
    MANIFEST_VERSION,
    BoxOverride,
    Manifest,
    ManifestEntry,
)
from sarsynth.core.data.formats.sidecars import IGNORE_REGIONS, IGNORE_REGIONS_FILE, TAG_FILE
from sarsynth.core.data.images import encode_png

_JPEG_SIGNATURE = b"\xff\xd8\xff"


def choose_image_suffix(sample: Sample) -> str:
    """Return `.jpg` if the sample's file is a JPEG that can be exported unchanged, else `.png`.

    A JPEG qualifies if a reader that ignores EXIF orientation decodes it to the sample's pixels.
    """
    with sample.image.open("rb") as stream:
        if stream.read(len(_JPEG_SIGNATURE)) != _JPEG_SIGNATURE:
            return ".png"
    flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.fromfile(sample.image, np.uint8), flags)
    return ".jpg" if pixels is not None and np.array_equal(pixels, sample.read_pixels()) else ".png"


def write_images_and_sidecars(
    samples_by_file: dict[str, Sample],
    dataset: Dataset,
    overrides_by_file: Mapping[str, Sequence[BoxOverride]] | None = None,
    class_names: Mapping[str, str] | None = None,
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of each image and each metadata file.

    Args:
        samples_by_file: Each exported sample by the path of its image. The suffix is `.png` or
            that of `choose_image_suffix`.
        overrides_by_file: The boxes of each image that its label file does not hold exactly.
        class_names: The spelling of each class in the label files.
    """
    for file, sample in samples_by_file.items():
        is_jpeg = file.endswith(".jpg")
        yield file, sample.image.read_bytes() if is_jpeg else encode_png(sample.read_pixels())
    entries = [
        _build_entry(sample, file, (overrides_by_file or {}).get(file, ()))
        for file, sample in samples_by_file.items()
    ]
    entries += [
        _build_entry(sample, None, ())
        for sample in dataset.all_samples
        if sample.dropped is not None
    ]
    manifest = Manifest(
        sarsynth_format=MANIFEST_VERSION,
        classes=dataset.classes,
        coco_ids=dataset.class_table.coco_ids,
        class_aliases={alias: name for name, alias in (class_names or {}).items() if alias != name},
        samples=entries,
    )
    yield MANIFEST_FILE, manifest.model_dump_json(indent=1).encode()
    if any(sample.tags or sample.windows for sample in dataset):
        yield TAG_FILE, format_tag_table(samples_by_file).encode()
    regions = {
        file: sample.unresolved for file, sample in samples_by_file.items() if sample.unresolved
    }
    if regions:
        yield IGNORE_REGIONS_FILE, IGNORE_REGIONS.dump_json(regions)


def _build_entry(
    sample: Sample, file: str | None, overrides: Sequence[BoxOverride]
) -> ManifestEntry:
    return ManifestEntry(
        name=sample.name,
        file=file,
        split=sample.split,
        tags=sample.tags,
        scores=sample.scores,
        origin=sample.origin,
        dropped=sample.dropped,
        amendments=overrides,
        pseudo_labelled=sample.pseudo_labelled,
        confidences=sample.confidences,
    )

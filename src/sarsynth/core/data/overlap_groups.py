"""Grouping images that overlap, directly or through others, so that splits keep them together."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import shapely
from scipy.cluster.hierarchy import DisjointSet

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.fingerprints import (
    MAX_IMAGES_PER_INDEX,
    DescriptorIndex,
    Descriptors,
    extract_descriptors,
)
from sarsynth.core.data.images import map_in_parallel
from sarsynth.core.data.registration import (
    NO_KEYPOINTS,
    KeypointIndex,
    Keypoints,
    extract_keypoints,
    has_matching_speckle,
)

ProgressCallback = Callable[[float], None]  # receives the completed fraction, in [0, 1]

# Resized and rotated copies are searched for within these limits, which bound the memory.
MAX_REGISTERED_IMAGES = 20_000
_MAX_REGISTERED_IMAGE_PIXELS = 2**23
_MAX_TOTAL_KEYPOINTS = 1_500_000
_MAX_KEYPOINTS_PER_IMAGE = 800

_EXTRACTION_TIME_FRACTION = 0.6
_FINGERPRINT_TIME_FRACTION = 0.05
_REGISTRATION_TIME_FRACTION = 0.35
_SLICE_NAME = re.compile(r"(?P<scene>.+)__(?P<x>[0-9]{1,9})_(?P<y>[0-9]{1,9})")


class _ImageFeatures(NamedTuple):
    digest: bytes
    descriptors: Descriptors
    keypoints: Keypoints


def group_overlapping_samples(
    samples: Sequence[Sample], report_progress: ProgressCallback
) -> list[list[int]]:
    """Return the connected components of the overlap relation, as sorted lists of indices.

    Two samples overlap if any of these holds:

    - Their pixels are equal.
    - Their speckle fingerprints match.
    - Their speckle matches after resizing and rotation. This is tested for images of up to 8
      megapixels, if there are at most `MAX_REGISTERED_IMAGES` samples.
    - They are named `SCENE__X_Y`, as slices are, and their rectangles in that scene intersect.
    """
    if len(samples) < 2:
        return [[index] for index in range(len(samples))]
    keypoint_count = 0
    if len(samples) <= MAX_REGISTERED_IMAGES:
        keypoint_count = min(_MAX_KEYPOINTS_PER_IMAGE, _MAX_TOTAL_KEYPOINTS // len(samples))
    all_features = map_in_parallel(
        partial(_extract_features, keypoint_count=keypoint_count),
        samples,
        get_path=lambda sample: sample.image,
    )
    components = DisjointSet(range(len(samples)))
    # Only the first of several equal images is searched: n copies would give n^2 matches.
    first_index_by_digest: dict[bytes, int] = {}
    unique_features: dict[int, _ImageFeatures] = {}
    for index, features in enumerate(all_features):
        report_progress(_EXTRACTION_TIME_FRACTION * index / len(samples))
        first_index = first_index_by_digest.setdefault(features.digest, index)
        unique_features.setdefault(first_index, features)
        components.merge(index, first_index)

    for first, second in _iter_intersecting_slices(samples):
        components.merge(first, second)
    _merge_fingerprint_matches(components, unique_features, report_progress)
    _merge_registered_images(components, unique_features, samples, report_progress)
    return sorted(sorted(component) for component in components.subsets())


def _extract_features(sample: Sample, keypoint_count: int) -> _ImageFeatures:
    pixels = sample.read_pixels()
    is_registered = keypoint_count > 0 and pixels.size <= _MAX_REGISTERED_IMAGE_PIXELS
    return _ImageFeatures(
        digest=hashlib.sha256(pixels.data).digest(),
        descriptors=extract_descriptors(pixels),
        keypoints=extract_keypoints(pixels, keypoint_count) if is_registered else NO_KEYPOINTS,
    )


def _merge_fingerprint_matches(
    components: DisjointSet,
    features: Mapping[int, _ImageFeatures],
    report_progress: ProgressCallback,
) -> None:
    batches = list(batched(features, MAX_IMAGES_PER_INDEX, strict=False))
    for batch_index, batch in enumerate(batches):
        descriptor_index = DescriptorIndex([features[index].descriptors for index in batch])
        for query_count, (index, query) in enumerate(features.items()):
            fraction = (batch_index + query_count / len(features)) / len(batches)
            report_progress(_EXTRACTION_TIME_FRACTION + _FINGERPRINT_TIME_FRACTION * fraction)
            for match in descriptor_index.find_matches(query.descriptors):
                components.merge(index, batch[match])


def _merge_registered_images(
    components: DisjointSet,
    features: Mapping[int, _ImageFeatures],
    samples: Sequence[Sample],
    report_progress: ProgressCallback,
) -> None:
    sample_indices = list(features)
    keypoint_index = KeypointIndex([image.keypoints for image in features.values()])
    for row, index in enumerate(sample_indices):
        report_progress(1 - _REGISTRATION_TIME_FRACTION * (1 - row / len(sample_indices)))
        for other_row, transform in keypoint_index.iter_candidates(row):
            other = sample_indices[other_row]
            if not components.connected(index, other) and has_matching_speckle(
                samples[index].read_pixels(), samples[other].read_pixels(), transform
            ):
                components.merge(index, other)


def _iter_intersecting_slices(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    """Yield index pairs of slices that share pixels, even too few for their speckle to match."""
    rectangles_by_scene: dict[str, dict[int, shapely.Polygon]] = defaultdict(dict)
    for index, sample in enumerate(samples):
        if match := _SLICE_NAME.fullmatch(sample.name):
            x, y = int(match["x"]), int(match["y"])
            # The rectangle ends at the last pixel, so adjacent slices do not touch.
            rectangle = shapely.box(x, y, x + sample.width - 1, y + sample.height - 1)
            rectangles_by_scene[match["scene"]][index] = rectangle
    for rectangles in rectangles_by_scene.values():
        indices = list(rectangles)
        tree = shapely.STRtree(list(rectangles.values()))
        for index, rectangle in rectangles.items():
            yield from ((index, indices[other]) for other in tree.query(rectangle).tolist())

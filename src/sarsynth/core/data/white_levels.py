"""Choosing the white level: the amplitude of a high-depth image that maps to gray level 255.

Images in the same units share one white level, which preserves their relative brightness.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.images import AmplitudeStatistics, ImageDecoding, ImageInfo
from sarsynth.core.data.import_log import format_examples

# Scaling by the maximum instead would leave everything but the brightest scatterers black.
_WHITE_LEVEL_TO_MEAN_RATIO = 8
# A larger gap between the mean amplitudes of images (20 dB) is taken as a change of units.
_MAX_MEAN_GAP_RATIO = 10


def assign_white_levels(
    samples: Sequence[Sample], image_infos: Sequence[ImageInfo], decoding: ImageDecoding
) -> tuple[list[Sample], list[str]]:
    """Return `samples` with `white` and `decoding` set, and warnings for the report.

    `image_infos` has the result of `inspect_image(sample.image, decoding)` for each sample. Val
    and test images never affect the white level of a training image.
    """
    statistics = {
        index: info.amplitude_statistics
        for index, info in enumerate(image_infos)
        if info.amplitude_statistics is not None
    }
    means = {index: image.mean for index, image in statistics.items() if image.mean > 0}
    groups = _group_by_units(means, {index for index in means if samples[index].is_held_out})
    groups.sort(key=len, reverse=True)

    white_levels = dict.fromkeys(statistics, 1.0)  # remains for images that have no data
    warnings = []
    for group in groups:
        reference = [index for index in group if not samples[index].is_held_out] or group
        white_level = _compute_white_level([statistics[index] for index in sorted(reference)])
        white_levels.update(dict.fromkeys(group, white_level))
        if group is not groups[0]:
            names = [samples[i].split_prefix + samples[i].image.name for i in sorted(group)]
            warnings.append(
                f"images in other units, with a white level of {white_level:.3g} instead of "
                f"{white_levels[groups[0][0]]:.3g}: {len(group):,}: {format_examples(names)}"
            )
    if decoding.radiometry != "amplitude" and not statistics:
        warnings.append(
            f"`--radiometry {decoding.radiometry}` has no effect: no image is deeper than 8 bits"
        )
    return [
        replace(sample, white=white_levels.get(index), decoding=decoding)
        for index, sample in enumerate(samples)
    ], warnings


def _compute_white_level(images: Sequence[AmplitudeStatistics]) -> float:
    total = sum(image.total for image in images)
    pixel_count = sum(image.pixel_count for image in images)
    maximum = max(image.maximum for image in images)
    return min(_WHITE_LEVEL_TO_MEAN_RATIO * total / pixel_count, maximum)


def _group_by_units(means: Mapping[int, float], held_out: set[int]) -> list[list[int]]:
    """Group sample indices by mean amplitude. A held-out image joins the nearest training group."""
    groups = _split_at_gaps({i: mean for i, mean in means.items() if i not in held_out})
    mean_ranges = [(means[group[0]], means[group[-1]]) for group in groups]
    unassigned = {}
    for index in sorted(held_out):
        gaps = [max(low / means[index], means[index] / high) for low, high in mean_ranges]
        if min(gaps, default=math.inf) <= _MAX_MEAN_GAP_RATIO:
            groups[gaps.index(min(gaps))].append(index)
        else:
            unassigned[index] = means[index]
    return groups + _split_at_gaps(unassigned)


def _split_at_gaps(means: Mapping[int, float]) -> list[list[int]]:
    """Sort the keys by their mean, and start a new group at each gap over the maximum ratio."""
    groups: list[list[int]] = []
    for index in sorted(means, key=lambda index: means[index]):
        if not groups or means[index] > _MAX_MEAN_GAP_RATIO * means[groups[-1][-1]]:
            groups.append([])
        groups[-1].append(index)
    return groups

"""Paired comparison of two evaluation arms across training seeds."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

Verdict = Literal["gain", "loss", "no measurable gain"]

_CONFIDENCE_LEVEL = 0.95
_ROUNDING_TOLERANCE = 1e-9  # percentage points; differences within this range count as equal


class PairedDifference(BaseModel):
    """A mean difference and its 95% confidence interval, from `low` to `high`.

    The verdict is `gain` if the interval is above 0, and `loss` if it is below 0.
    """

    mean: float
    low: float
    high: float
    verdict: Verdict


def compute_paired_difference(first: Sequence[float], second: Sequence[float]) -> PairedDifference:
    """Return the mean of `first - second`, with the confidence interval of a paired t-test.

    Both sequences have one value for each of at least two seeds, in the same order.
    """
    # The API imports this module for its types, and importing scipy.stats is slow.
    from scipy.stats import ttest_rel

    differences = np.subtract(first, second)
    mean = float(differences.mean())
    spread = float(np.ptp(differences))
    if spread <= _ROUNDING_TOLERANCE:
        # With zero variance the t statistic is undefined. Only the rounding error remains.
        low, high = mean - spread, mean + spread
    else:
        low, high = map(float, ttest_rel(first, second).confidence_interval(_CONFIDENCE_LEVEL))

    verdict: Verdict = "no measurable gain"
    if low > 0:
        verdict = "gain"
    elif high < 0:
        verdict = "loss"
    return PairedDifference(mean=mean, low=low, high=high, verdict=verdict)

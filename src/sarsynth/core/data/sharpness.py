"""Clarity, a measure of image sharpness."""

import cv2

from sarsynth.core.data.images import GrayImage


def compute_clarity(pixels: GrayImage) -> float:
    """Return the variance of the 4-neighbor Laplacian, with reflected borders, in gray levels²."""
    _, standard_deviation = cv2.meanStdDev(cv2.Laplacian(pixels, cv2.CV_16S))
    return float(standard_deviation[0, 0]) ** 2

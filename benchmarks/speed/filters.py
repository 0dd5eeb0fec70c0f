"""Clarity and HSGAGM on in-memory slices, compared with OpenCV and scikit-image."""

import cv2
import numpy as np
from skimage.exposure import match_histograms

from benchmarks.speed.timing import measure_seconds, print_comparison
from sarsynth.core.curation.hsgagm import ReferenceHistograms
from sarsynth.core.data.sharpness import compute_clarity

REAL_COUNT = 50
GENERATED_COUNT = 200


def main() -> None:
    """Print the row for both filters together."""
    rng = np.random.default_rng(0)
    images = [
        rng.rayleigh(rng.uniform(10, 60), (512, 512)).clip(0, 255)
        for _ in range(REAL_COUNT + GENERATED_COUNT)
    ]
    real_images = np.uint8(images[:REAL_COUNT])
    generated_images = np.uint8(images[REAL_COUNT:])
    generated_means = generated_images.mean(axis=(1, 2))

    def run_filters() -> None:
        histograms = ReferenceHistograms.from_images(real_images)
        for pixels in generated_images:
            compute_clarity(pixels)
            histograms.match(pixels, generated_means.mean(), generated_means.std())

    def run_baseline() -> None:
        real_means = real_images.mean(axis=(1, 2))
        for pixels, mean in zip(generated_images, generated_means, strict=True):
            cv2.Laplacian(pixels, cv2.CV_64F).var()
            z_score = (mean - generated_means.mean()) / generated_means.std()
            target_mean = real_means.mean() + real_means.std() * z_score
            reference = real_images[np.abs(real_means - target_mean).argmin()]
            match_histograms(pixels, reference).astype(np.uint8)

    print_comparison(
        f"clarity and HSGAGM, {GENERATED_COUNT} slices",
        measure_seconds(run_filters, repeat_count=5, warm_up=True),
        "OpenCV and scikit-image",
        measure_seconds(run_baseline, repeat_count=5, warm_up=True),
    )


if __name__ == "__main__":
    main()

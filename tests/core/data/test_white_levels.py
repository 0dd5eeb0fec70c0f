"""White levels and radiometry: the mapping of a dataset's high-depth images to gray levels."""

import numpy as np
import pytest
import tifffile

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.images import ImageDecoding, inspect_image
from sarsynth.core.data.white_levels import assign_white_levels
from tests.support.factories import create_speckle_image

GRAY = create_speckle_image(width=150, height=70).clip(1)
GRAY[0, 0] = 255
AMPLITUDE = GRAY.astype(np.float32)
EXPECTED = np.rint((AMPLITUDE * (255 / (8 * AMPLITUDE.mean()))).clip(0, 255))


def import_images(directory, images, radiometry="amplitude"):
    """Write each image as a TIFF. A name that starts with `val` is in the val split."""
    decoding = ImageDecoding(radiometry)
    samples = []
    for name, values in images.items():
        path = directory / f"{name}.tif"
        tifffile.imwrite(path, values)
        split = "val" if name.startswith("val") else "train"
        samples.append(Sample(name, path, *values.shape[::-1], split=split))
    infos = [inspect_image(sample.image, decoding) for sample in samples]
    return assign_white_levels(samples, infos, decoding)


@pytest.mark.parametrize(
    ("radiometry", "values"),
    [
        ("amplitude", AMPLITUDE / 900),
        ("intensity", (AMPLITUDE / 900) ** 2),
        ("intensity", GRAY.astype(np.uint16) ** 2),
        ("intensity", AMPLITUDE.astype(np.complex64) * 1j),
        ("db", 20 * np.log10(AMPLITUDE / 900)),
        ("db", 20 * np.log10(AMPLITUDE * 7)),
    ],
)
@pytest.mark.parametrize("no_data_value", [0, np.nan])
def test_every_radiometry_gives_the_same_gray_levels(tmp_path, radiometry, values, no_data_value):
    fill_value = 0 if values.dtype == np.uint16 else no_data_value
    padded = np.pad(values, ((0, 30), (0, 0)), constant_values=fill_value)
    (sample,), warnings = import_images(tmp_path, {"a": padded}, radiometry)
    np.testing.assert_allclose(sample.read_pixels(), np.pad(EXPECTED, ((0, 30), (0, 0))), atol=1)
    assert warnings == []


@pytest.mark.parametrize(
    ("radiometry", "values", "expected_message"),
    [
        ("amplitude", 20 * np.log10(AMPLITUDE / 900), "--radiometry db"),
        ("intensity", 20 * np.log10(AMPLITUDE / 900), "--radiometry db"),
        ("db", AMPLITUDE * 9, "decibels are at most 200"),
    ],
)
def test_values_that_contradict_the_radiometry_are_rejected(
    tmp_path, radiometry, values, expected_message
):
    with pytest.raises(ValueError, match=expected_message):
        import_images(tmp_path, {"a": values}, radiometry)


def test_radiometry_without_high_depth_images_gives_a_warning(tmp_path):
    (sample,), (warning,) = import_images(tmp_path, {"a": GRAY}, "db")
    np.testing.assert_array_equal(sample.read_pixels(), GRAY)
    assert "has no effect" in warning


@pytest.mark.parametrize("outlier_name", ["outlier", "val_outlier"])
@pytest.mark.parametrize("gain", [1e-3, 256])
def test_image_in_other_units_gets_its_own_white_level(tmp_path, outlier_name, gain):
    images = {"a": AMPLITUDE, "b": AMPLITUDE, outlier_name: AMPLITUDE * gain}
    samples, (warning,) = import_images(tmp_path, images)
    for sample in samples:
        np.testing.assert_allclose(sample.read_pixels(), EXPECTED, atol=1)
    assert warning.endswith(f"/{outlier_name}.tif")


def test_held_out_image_does_not_join_training_groups(tmp_path):
    images = {"a": AMPLITUDE, "b": AMPLITUDE * 50, "val": AMPLITUDE * 6}
    (a, b, val), _ = import_images(tmp_path, images)
    assert b.white == pytest.approx(50 * a.white) and val.white == a.white


def test_image_without_data_is_black(tmp_path):
    images = {"a": AMPLITUDE, "empty": np.full_like(AMPLITUDE, np.nan)}
    (a, empty), warnings = import_images(tmp_path, images)
    np.testing.assert_allclose(a.read_pixels(), EXPECTED, atol=1)
    assert not empty.read_pixels().any() and warnings == []

"""Reading image files of every depth."""

import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile

from sarsynth.core.data.images import ImageDecoding, read_image
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from tests.support.factories import create_speckle_image, write_image

GRAY = create_speckle_image(width=150, height=70).clip(1)
GRAY[0, 0] = 255
GDAL_NODATA_OPTIONS = {"extratags": [(42113, "s", 0, "65535", True)]}
PHASE = np.exp(1j * np.random.default_rng(0).uniform(0, 7, GRAY.shape))
# The white level is 8 times the mean amplitude.
EXPECTED = np.rint((GRAY * (255 / (8 * GRAY.mean()))).clip(0, 255))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (GRAY.astype(np.uint16) * 40, {}),
        (GRAY.astype(np.int16) * 9, {"byteorder": ">"}),
        (GRAY.astype(np.uint16) * 40, {"compression": "lzw", "rowsperstrip": 16}),
        (GRAY.astype(np.float32) / 900, {"compression": "zlib", "predictor": 3, "tile": (32, 32)}),
        ((GRAY * PHASE).astype(np.complex64), {"bigtiff": True}),
        (np.dstack([GRAY.astype(np.uint16) * 40] * 3), {"photometric": "rgb"}),
    ],
)
def test_high_depth_tiff_encodings_give_the_same_gray_levels(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    (sample,) = load_dataset(tmp_path)
    np.testing.assert_allclose(sample.read_pixels(), EXPECTED, atol=1)


@pytest.mark.parametrize(
    ("dtype", "no_data_value", "options"),
    [(np.float32, np.nan, {}), (np.float32, -3.4e38, {}), (np.uint16, 65535, GDAL_NODATA_OPTIONS)],
)
def test_no_data_is_black_and_excluded_from_the_white_level(
    tmp_path, dtype, no_data_value, options
):
    values = np.pad(GRAY.astype(dtype), ((0, 70), (0, 0)), constant_values=no_data_value)
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    pixels = load_dataset(tmp_path).samples[0].read_pixels()
    np.testing.assert_allclose(pixels[:70], EXPECTED, atol=1)
    assert not pixels[70:].any()


def test_white_level_is_shared_and_computed_from_training_images(tmp_path):
    for name, gain in (("train/a", 10), ("train/b", 30), ("test/c", 200)):
        write_image(tmp_path / f"{name}.png", GRAY.astype(np.uint16) * gain)
    write_image(tmp_path / "train/eight_bit.png", np.dstack([GRAY] * 3 + [np.full_like(GRAY, 255)]))
    c, a, b, eight_bit = load_dataset(tmp_path)
    assert a.white == b.white == c.white == pytest.approx(8 * 20 * GRAY.mean())
    assert b.read_pixels().mean() == pytest.approx(3 * a.read_pixels().mean(), rel=0.02)
    assert eight_bit.white is None and (eight_bit.read_pixels() == GRAY).all()


@pytest.mark.parametrize(
    ("values", "options", "expected_message"),
    [
        (20 * np.log10(GRAY / 255, dtype=np.float32), {}, "decibels"),
        (np.dstack([GRAY, GRAY // 2]).astype(np.float32), {"planarconfig": "contig"}, "2 bands"),
        (np.stack([GRAY, GRAY // 2]).astype(np.float32), {"planarconfig": "separate"}, "2 bands"),
        (np.stack([GRAY] * 5), {}, "holds 5 images"),
    ],
)
def test_ambiguous_tiff_is_rejected(tmp_path, values, options, expected_message):
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="minisblack", **options)
    with pytest.raises(InputError, match=expected_message):
        load_dataset(tmp_path)


def test_truncated_tiff_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY.astype(np.float32))
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:20_000])
    with pytest.raises(InputError, match="not a readable TIFF"):
        load_dataset(tmp_path)


def test_image_over_the_pixel_limit_is_rejected_by_its_header(tmp_path):
    png = cv2.imencode(".png", GRAY)[1].tobytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + png[24:29]
    (tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    with pytest.raises(InputError, match="has over 1,073,741,824 pixels"):
        load_dataset(tmp_path)


def test_band_selects_a_channel_of_a_color_png(tmp_path):
    red, green, blue = GRAY, GRAY // 2, GRAY // 3
    write_image(tmp_path / "color.png", np.dstack([blue, green, red]))
    write_image(tmp_path / "gray.png", GRAY)
    for band, expected in enumerate([red, green, blue], start=1):
        decoding = ImageDecoding(band=band)
        assert (read_image(tmp_path / "color.png", decoding=decoding) == expected).all()
        assert (read_image(tmp_path / "gray.png", decoding=decoding) == GRAY).all()

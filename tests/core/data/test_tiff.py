"""Bands, codecs, orientation and missing data in TIFFs of every depth."""

import cv2
import numpy as np
import pytest
import tifffile

from sarsynth.core.data.images import ImageDecoding, inspect_image, read_image
from tests.support.factories import create_speckle_image

GRAY = create_speckle_image(width=150, height=70).clip(1, 254)
OTHER = create_speckle_image(width=150, height=70, seed=1).clip(1, 254)
OPAQUE = np.full_like(GRAY, 255)
DEPTHS = [np.uint8, np.uint16, np.float32]
LAYOUTS = [
    {},
    {"compression": "zstd", "rowsperstrip": 16},
    {"compression": "lzw", "tile": (32, 48)},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def create_no_data_tag(text):
    return [(42113, "s", 0, text, True)]


def write_bands(path, bands, planarconfig, **options):
    values = np.stack(bands, axis=0 if planarconfig == "separate" else 2)
    tifffile.imwrite(path, values, planarconfig=planarconfig, **options)


@pytest.mark.parametrize("compression", [None, "zstd", "lzma", "lerc", "packbits", "jpeg2000"])
def test_read_image_decodes_8_bit_codecs(path, compression):
    tifffile.imwrite(path, GRAY, compression=compression)
    assert inspect_image(path) == (150, 70, None)
    np.testing.assert_array_equal(read_image(path), GRAY)


def test_read_image_decodes_gray_stored_as_color_jpeg(path):
    tifffile.imwrite(path, np.dstack([GRAY] * 3), compression="jpeg", compressionargs={"level": 98})
    np.testing.assert_allclose(read_image(path), GRAY, atol=5)


@pytest.mark.parametrize("dtype", DEPTHS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_agrees_with_opencv(tmp_path, path, dtype, orientation):
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(tmp_path / "reference.tif", GRAY, extratags=tags)
    expected = cv2.imdecode(np.fromfile(tmp_path / "reference.tif", np.uint8), cv2.IMREAD_GRAYSCALE)
    tifffile.imwrite(path, GRAY.astype(dtype), extratags=tags, tile=(32, 48))
    info = inspect_image(path)
    assert (info.height, info.width) == expected.shape
    assert (orientation == 1) == np.array_equal(expected, GRAY)
    np.testing.assert_array_equal(read_image(path, 255), expected)


@pytest.mark.parametrize("dtype", DEPTHS)
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_band_selects_one_polarization(path, dtype, planarconfig, layout):
    bands = [GRAY.astype(dtype), OTHER.astype(dtype)]
    write_bands(path, bands, planarconfig, photometric="minisblack", **layout)
    np.testing.assert_array_equal(read_image(path, 255, ImageDecoding(band=1)), GRAY)
    np.testing.assert_array_equal(read_image(path, 255, ImageDecoding(band=2)), OTHER)
    with pytest.raises(ValueError, match=r"2 bands that differ.*--band"):
        inspect_image(path)
    with pytest.raises(ValueError, match="must be 1 to 2, got 3"):
        inspect_image(path, ImageDecoding(band=3))


def test_band_selects_one_page(path):
    tifffile.imwrite(path, np.stack([GRAY, OTHER]))
    np.testing.assert_array_equal(read_image(path, decoding=ImageDecoding(band=2)), OTHER)


def test_overviews_are_not_bands(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(GRAY, metadata=None)
        writer.write(GRAY[::2, ::2], subfiletype=1, metadata=None)
    np.testing.assert_array_equal(read_image(path), GRAY)


def test_fourth_polarization_tagged_as_alpha_is_a_band(path):
    write_bands(path, [GRAY, GRAY, GRAY, OTHER], "contig", photometric="rgb")
    with pytest.raises(ValueError, match="4 bands"):
        inspect_image(path)
    np.testing.assert_array_equal(read_image(path, decoding=ImageDecoding(band=4)), OTHER)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_transparent_pixels_are_black(path, planarconfig):
    alpha = OPAQUE.copy()
    alpha[:, :20] = 0
    write_bands(path, [GRAY, GRAY, GRAY, alpha], planarconfig, photometric="rgb")
    np.testing.assert_array_equal(read_image(path), np.where(alpha, GRAY, 0))


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (255 - GRAY, {"photometric": "miniswhite"}, GRAY),
        (255 - GRAY, {"colormap": np.tile(np.arange(255, -1, -1, "u2") * 257, (3, 1))}, GRAY),
        (GRAY > 30, {"photometric": "minisblack"}, 255 * (GRAY > 30)),
    ],
)
def test_read_image_applies_the_photometric_interpretation(path, values, options, expected):
    tifffile.imwrite(path, values, **options)
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize(
    ("dtype", "no_data_value", "tag_text"),
    [
        (np.uint8, 255, "255"),
        (np.int16, 32767, "32767"),
        (np.float32, 1e20, "1e+20"),
        (np.float32, np.finfo("f4").max, "3.4028234663852886e+38"),
        (np.float32, 3.4e38, None),
        (np.float64, np.finfo("f8").max, None),
    ],
)
def test_no_data_is_black_and_excluded_from_statistics(
    path, caplog, dtype, no_data_value, tag_text
):
    values = np.pad(GRAY.astype(dtype), ((0, 9), (0, 0)), constant_values=no_data_value)
    tifffile.imwrite(path, values, extratags=tag_text and create_no_data_tag(tag_text))
    np.testing.assert_array_equal(read_image(path, 255), np.pad(GRAY, ((0, 9), (0, 0))))
    if dtype != np.uint8:
        assert inspect_image(path).amplitude_statistics == (GRAY.sum(), GRAY.size, GRAY.max())
    assert not caplog.records


def test_uncompressed_planar_scene_is_read_across_blocks(path):
    scene = np.tile(GRAY, (25, 10))
    write_bands(path, [scene // 2, scene], "separate", photometric="minisblack")
    np.testing.assert_array_equal(read_image(path, decoding=ImageDecoding(band=2)), scene)


def test_corrupt_tiffs_raise_only_value_errors(path):
    tifffile.imwrite(path, GRAY[:20, :20], compression="zlib", tile=(16, 16))
    content = path.read_bytes()
    error_count = 0
    for offset in range(4, 260):
        for byte in (0, 3, 255):
            path.write_bytes(content[:offset] + bytes([byte]) + content[offset + 1 :])
            try:
                inspect_image(path)
            except ValueError:
                error_count += 1
    assert error_count > 50


def test_sample_without_decoding_keeps_its_stored_pixels(path):
    values = GRAY.astype(np.float32)
    values[0] = 3.4e38
    tifffile.imwrite(path, values, extratags=[(274, "H", 1, 8, True)])
    expected = np.vstack([OPAQUE[:1], GRAY[1:]])  # neither rotated nor masked
    np.testing.assert_array_equal(read_image(path, 255, decoding=None), expected)

    write_bands(path, [GRAY, OTHER, OTHER], "contig", photometric="rgb")
    luma = 0.299 * GRAY + 0.701 * OTHER
    np.testing.assert_allclose(read_image(path, decoding=None), luma, atol=1)


@pytest.mark.parametrize("layout", [*LAYOUTS, {"tile": (32, 48)}])
def test_truncated_file_is_rejected(path, layout):
    tifffile.imwrite(path, GRAY, **layout)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="not a readable TIFF"):
        inspect_image(path)

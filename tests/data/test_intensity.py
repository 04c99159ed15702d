import numpy as np
import pytest
from PIL import Image

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.intensity import (
    choose_intensity,
    choose_scaling,
    display_pixels,
    network_pixels,
)
from mrcnn_fpn.errors import DataError

RGB = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
GREY = RGB[..., 0]
OPAQUE = np.full_like(GREY, 255)


def suited_to(*images):
    channels, ranges = choose_intensity(images)
    return Config(IMAGE_CHANNEL_COUNT=channels, INTENSITY_RANGE=ranges)


@pytest.mark.parametrize(
    "image",
    [
        np.dstack([RGB, OPAQUE]),
        np.dstack([RGB, GREY.T.reshape(60, 80)]),
        RGB.astype(np.uint16) * 257,
        (RGB.astype(np.uint16) * 257).astype(">u2"),
        RGB.astype(np.int64),
        RGB.astype(np.float32),
        Image.fromarray(RGB).convert("CMYK"),
    ],
)
def test_other_forms_of_an_8_bit_image_equal_it_exactly(image):
    np.testing.assert_array_equal(network_pixels(image, Config()), RGB, strict=True)


@pytest.mark.parametrize("image", [GREY, GREY[..., None], np.dstack([GREY, OPAQUE]), GREY / 255])
def test_grey_fills_three_channels(image):
    np.testing.assert_allclose(network_pixels(image, Config()), np.dstack([GREY] * 3), atol=1e-3)


def test_the_types_range_comes_before_the_stored_one():
    config = Config(INTENSITY_RANGE=[(0.2, 0.8)])
    for image in (RGB, RGB.astype(np.uint16) * 257, RGB / 255):
        np.testing.assert_allclose(network_pixels(image, config), (RGB - 51.0) / 0.6, atol=1e-3)


@pytest.mark.parametrize("image", [RGB - 120.5, RGB.astype(np.uint16) * 16, RGB * 40.0, RGB / 99])
def test_values_that_fit_no_plain_scale_are_refused_until_a_range_is_chosen(image):
    with pytest.raises(DataError, match="INTENSITY_RANGE"):
        network_pixels(image, Config())
    np.testing.assert_allclose(network_pixels(image, suited_to(image)), RGB, atol=0.01)


@pytest.mark.parametrize(
    ("trained_on", "given"),
    [
        (RGB.astype(np.uint16) * 16, RGB),
        (RGB / 255, RGB - 120.5),
        (RGB * 40.0, RGB),
        (RGB * 40.0, RGB / 255),
    ],
)
def test_an_image_on_another_scale_than_training_is_refused(trained_on, given):
    with pytest.raises(DataError, match="another scale"):
        network_pixels(given, suited_to(trained_on))


def test_clipping_is_reported():
    dim = GREY.astype(np.uint16) * 4
    bright = dim.copy()
    bright[:6] = 60000
    with pytest.warns(UserWarning, match="clipped"):
        assert network_pixels(bright, suited_to(dim)).max() == 510


@pytest.mark.parametrize("no_data", [np.nan, np.inf, -3.4e38, -9999])
def test_no_data_takes_no_part_in_the_range_and_becomes_zero(no_data):
    heights = GREY.astype(np.float32) + 1000
    heights[:20] = no_data
    before = heights.copy()
    pixels = network_pixels(heights, suited_to(heights))
    assert not pixels[:20].any()
    np.testing.assert_allclose(pixels[20:, :, 0], GREY[20:], atol=0.01)
    np.testing.assert_array_equal(display_pixels(heights)[20:, :, 0], GREY[20:])
    np.testing.assert_array_equal(heights, before)


def test_a_hot_pixel_does_not_flatten_the_image():
    image = GREY.astype(np.uint16) * 4
    image[0, 0] = 65535
    np.testing.assert_allclose(network_pixels(image, suited_to(image))[1:, :, 0], GREY[1:], atol=1)


def test_each_band_of_many_gets_its_own_range():
    image = GREY[..., None] * np.uint16([1, 5, 20, 80, 250])
    config = suited_to(image)
    assert config.IMAGE_CHANNEL_COUNT == 5
    np.testing.assert_allclose(network_pixels(image, config), np.dstack([GREY] * 5), atol=0.01)
    with pytest.raises(DataError, match=r"5 band.*IMAGE_CHANNEL_COUNT is 3"):
        network_pixels(image, Config())
    with pytest.raises(DataError, match=r"3 band.*IMAGE_CHANNEL_COUNT is 5"):
        network_pixels(RGB, config)


def test_a_fourth_band_counts_unless_it_is_transparency():
    infrared, blank = np.dstack([RGB, GREY[::-1]]), np.zeros((9, 9, 4), np.uint8)
    assert choose_intensity([np.dstack([RGB, OPAQUE]), GREY, RGB, blank]) == (3, None)
    assert choose_intensity([infrared, blank, blank + 255]) == (4, None)
    with pytest.raises(DataError, match=r"bands: \[3, 4\]"):
        choose_intensity([infrared, RGB])


def test_8_bit_beside_12_bit_images_are_refused():
    with pytest.raises(DataError, match="different scales"):
        choose_intensity([RGB, RGB.astype(np.uint16) * 16])


def test_a_dark_crop_is_scaled_as_the_whole_image():
    image = RGB.astype(np.float32)
    image[:10] = 1
    assert (choose_scaling(image, Config())(image[:10]) == 1).all()


@pytest.mark.parametrize("image", [np.zeros((0, 5)), np.zeros((1, 8, 8, 3)), "cat.jpg", None])
def test_what_is_no_image_is_refused(image):
    with pytest.raises(DataError, match="An image must be"):
        network_pixels(image, Config())

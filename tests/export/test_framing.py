"""The graph's preparation of images against the host's."""

import numpy as np
import pytest

from mrcnn_fpn import Config, backend
from mrcnn_fpn.conventions import MATTERPORT, TORCHVISION, Conventions
from mrcnn_fpn.inference.preparation import frame_image

pytestmark = pytest.mark.skipif(backend.NAME != "tensorflow", reason="export needs TensorFlow")
SIZES = {"IMAGE_MIN_DIM": 96, "IMAGE_MAX_DIM": 128}


def both_frames(image, config, conventions):
    from mrcnn_fpn.export.framing import frame_images

    ours, host = (
        frame_images(image[None], config, conventions),
        frame_image(image, config, conventions),
    )
    np.testing.assert_array_equal(ours.window, host.window)
    return ours.molded.numpy()[0], host.molded


@pytest.mark.parametrize("conventions", [Conventions(), TORCHVISION, MATTERPORT])
@pytest.mark.parametrize(
    "settings",
    [
        SIZES,
        {**SIZES, "IMAGE_RESIZE_MODE": "fit"},
        {"IMAGE_RESIZE_MODE": "none"},
        {"IMAGE_SCALE": 1.5},
        {"IMAGE_SCALE": 0.3},
    ],
)
def test_8_bit_images_of_any_size_get_the_same_pixels(conventions, settings):
    rng, config = np.random.default_rng(0), Config(MEAN_PIXEL=100, STD_PIXEL=1, **settings)
    for shape in [(1, 1), (9, 400), *rng.integers(20, 300, (3, 2))]:
        ours, host = both_frames(rng.integers(0, 256, (*shape, 3), np.uint8), config, conventions)
        # Matterport cuts off the fraction, so its own rounding error moves some pixels by one.
        np.testing.assert_allclose(ours, host, atol=1.001)
        assert np.mean(np.abs(ours - host) > 1e-3) <= (0.05 if conventions == MATTERPORT else 0)


def test_measurements_are_scaled_and_no_data_is_blanked():
    image = np.random.default_rng(0).uniform(10, 60, (50, 70, 2)).astype(np.float32)
    image[:3], image[5, :9], image[20, 20] = np.nan, -9999, 1e4
    ranges = [[10, 60], [0, 80]]
    config = Config(IMAGE_CHANNEL_COUNT=2, INTENSITY_RANGE=ranges, IMAGE_SCALE=1.3)
    np.testing.assert_allclose(*both_frames(image, config, Conventions()), atol=1e-4)

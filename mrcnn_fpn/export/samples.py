"""The images that an export is checked on and calibrated with."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.core import Core
from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.data.intensity import network_pixels
from mrcnn_fpn.data.resizing import resize_pixels
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.preparation import Frame
from mrcnn_fpn.inference.sources import find_sources
from mrcnn_fpn.inference.tiles import plan_tiles

MOST_CALIBRATED, _MOST_CHECKED = 64, 3


def pick_images(given: Iterable[Any]) -> list[Any]:
    """Up to MOST_CALIBRATED arrays or paths, evenly spread over images, folders and patterns."""
    images = []
    for each in [given] if isinstance(given, str | os.PathLike) else given:
        if not isinstance(each, str | os.PathLike):
            images.append(each)
            continue
        sources, problems = find_sources([each])
        if problems:
            raise DataError(" ".join(problems))
        images += [source.path for source in sources if not source.is_video]
    return _spread(images, MOST_CALIBRATED)


def _spread(images: list[Any], most: int) -> list[Any]:
    return images[:: -(-len(images) // most) or 1]


def calibration_frames(core: Core, images: list[Any]) -> list[Frame]:
    return [core.frame(*_one_pass(image, core.config)) for image in images]


def check_batches(config: Config, images: list[Any]) -> Iterator[np.ndarray]:
    """Batches as the graph takes them: a pair, and single images of other sizes."""
    spread = _spread(images, _MOST_CHECKED)
    pictures = [network_pixels(_one_pass(image, config)[0], config) for image in spread]
    first, *rest = (_as_input(pixels, config) for pixels in pictures or _generated(config))
    yield np.stack([first, first[::-1]])
    yield from (pixels[None] for pixels in rest)
    yield first[None, : len(first) * 3 // 4 + 1]


def _one_pass(image: Any, config: Config) -> tuple[np.ndarray, float | None]:
    """An image, or its middle tile if it needs tiles, and the scale to see that at."""
    pixels = read_image(image) if isinstance(image, str | os.PathLike) else np.asarray(image)
    plan = plan_tiles(pixels.shape, config)
    if plan is None:
        return pixels, None
    y1, x1, y2, x2 = plan.windows[len(plan.windows) // 2]
    return pixels[y1:y2, x1:x2], plan.scale


def _generated(config: Config) -> list[np.ndarray]:
    """Shapes under noise, which leaves no two scores tied."""
    pixels = resize_pixels(ShapesDataset(1).load_image(0), (200, 264))
    pixels = pixels[..., np.arange(config.IMAGE_CHANNEL_COUNT) % 3]
    return [pixels // 8 * 7 + np.random.default_rng(0).integers(0, 32, pixels.shape, np.uint8)]


def _as_input(pixels: np.ndarray, config: Config) -> np.ndarray:
    """From the network's scale of 0 to 255 back to the graph's input."""
    if config.INTENSITY_RANGE is None:
        return np.rint(pixels).astype(np.uint8)
    low, high = np.asarray(config.INTENSITY_RANGE, np.float64).T
    return (pixels.clip(0, 255) * ((high - low) / 255) + low).astype(np.float32)

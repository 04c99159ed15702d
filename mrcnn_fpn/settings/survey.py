"""Measurements of a sample of a dataset, for settings to be chosen by."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mrcnn_fpn.data.bands import as_bands
from mrcnn_fpn.data.intensity import choose_intensity, display_pixels
from mrcnn_fpn.ops.boxes import box_sides

if TYPE_CHECKING:
    from mrcnn_fpn.data.dataset import Dataset

FROM_DATA = "from the training data"
# A sample stops at these many images, or sooner once it has enough objects or pixels.
_OBJECT_IMAGES, _ENOUGH_OBJECTS, _ENOUGH_MASK_PIXELS = 200, 5000, 2e8
_PIXEL_IMAGES, _ENOUGH_PIXELS = 32, 5e7
_LEAST_IMAGES = 8
_THUMBNAIL = 512


class Objects(NamedTuple):
    """N objects in M images: `image_shapes` [M, 2]; `sides` [N, 2], `class_ids`, `images` [N]."""

    image_shapes: np.ndarray
    sides: np.ndarray
    class_ids: np.ndarray
    images: np.ndarray


class Pixels(NamedTuple):
    """What the images are like.

    Attributes:
        is_picture: They are 8-bit colour, as a camera takes them.
        tilt: How far top and bottom differ in brightness, in units of an image's own contrast.
    """

    channels: int
    intensity_range: list[tuple[float, float]] | None
    is_picture: bool
    tilt: float


def survey_objects(dataset: Dataset) -> Objects:
    shapes, sides, class_ids = [], [], []
    count = area = 0
    for image_id in _shuffled(dataset)[:_OBJECT_IMAGES]:
        instances = dataset.load_instances(image_id)
        shapes.append(instances.shape)
        sides.append(box_sides(instances.boxes[~instances.crowd]))
        class_ids.append(instances.class_ids[~instances.crowd])
        count, area = count + len(sides[-1]), area + instances.shape[0] * instances.shape[1]
        enough = count > _ENOUGH_OBJECTS or (area > _ENOUGH_MASK_PIXELS and count > 50)
        if enough and len(shapes) >= 4 * _LEAST_IMAGES:
            break
    images = np.repeat(np.arange(len(sides)), [len(part) for part in sides])
    return Objects(np.array(shapes), np.concatenate(sides), np.concatenate(class_ids), images)


def survey_pixels(dataset: Dataset) -> Pixels:
    samples, read = [], 0
    for image_id in _shuffled(dataset)[:_PIXEL_IMAGES]:
        pixels = as_bands(dataset.load_image(image_id))
        step = max(1, max(pixels.shape[:2]) // _THUMBNAIL)
        samples.append(pixels[::step, ::step].copy())
        read += pixels.shape[0] * pixels.shape[1]
        if (read > _ENOUGH_PIXELS and len(samples) >= _LEAST_IMAGES) or read > 10 * _ENOUGH_PIXELS:
            break
    channels, intensity_range = choose_intensity(samples)
    coloured = [s.shape[2] >= 3 and (s[..., 0] != s[..., 1]).any() for s in samples]
    is_picture = intensity_range is None and channels == 3 and np.mean(coloured) > 0.5
    tilt = float(np.median([_tilt(sample) for sample in samples]))
    return Pixels(channels, intensity_range, bool(is_picture), tilt)


def _shuffled(dataset: Dataset) -> list[int]:
    return np.random.default_rng(0).permutation(dataset.image_ids).tolist()


def _tilt(pixels: np.ndarray) -> float:
    shown = display_pixels(pixels[::4, ::4]).astype(np.float32)
    third = max(1, len(shown) // 3)
    difference = shown[:third].mean(axis=(0, 1)) - shown[-third:].mean(axis=(0, 1))
    return float(np.abs(difference).mean() / (shown.std(axis=(0, 1)).mean() + 1e-3))

"""`frame_image` inside a TensorFlow graph, for a batch of images of any one size."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data import intensity
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.inference.preparation import canvas_side, resized_sides
from mrcnn_fpn.ops.types import Tensor

# Sides before and after resizing stay under this, which keeps the weights' arithmetic in int32.
LONGEST_SIDE = 2**15
# Pillow resizes 8-bit pixels with weights that are whole multiples of 1 / this.
_PILLOW_UNIT = 2**22


class Framed(NamedTuple):
    """`molded` [B, H, W, C], and the `window` [4] in it of images of `shape` [2]; all float32."""

    molded: Tensor
    window: Tensor
    shape: Tensor


def input_dtype(config: Config) -> str:
    return "uint8" if config.INTENSITY_RANGE is None else "float32"


def frame_images(images: Tensor, config: Config, conventions: Conventions) -> Framed:
    """Scale, resize, pad and normalise [B, H, W, C] pixels of `input_dtype`."""
    shape = tf.shape(images)[1:3]
    sides = tf.cast(shape, tf.float64)
    size = resized_sides(sides, image_scale(sides, config, tf), conventions, tf)
    size = tf.cast(size, tf.int32)
    canvases = [canvas_side(side, config, conventions) for side in range(1, LONGEST_SIDE + 1)]
    canvas = tf.gather(np.array(canvases, np.int32), size - 1)
    is_matterport = conventions.framing == "matterport"
    corner = (canvas - size) // 2 if is_matterport else tf.zeros_like(size)

    pixels = _resized(_on_network_scale(images, config), size, conventions.framing)
    mean, spread = intensity.pixel_statistics(config)
    padding = tf.pad(tf.stack([corner, canvas - size - corner], axis=1), [(1, 1), (0, 0)])
    if is_matterport:
        molded = (tf.pad(pixels, padding) - mean) / spread
    else:
        molded = tf.pad((pixels - mean) / spread, padding)
    window = tf.concat([corner, corner + size], axis=0)
    molded = tf.ensure_shape(molded, (None, None, None, config.IMAGE_CHANNEL_COUNT))
    return Framed(molded, tf.cast(window, tf.float32), tf.cast(shape, tf.float32))


def _on_network_scale(images: Tensor, config: Config) -> Tensor:
    """8-bit pixels as int32, and others as float32 with no-data at 0."""
    if config.INTENSITY_RANGE is None:
        return tf.cast(images, tf.int32)
    low, high = np.asarray(config.INTENSITY_RANGE, np.float64).T
    stretched = (images - low.astype(np.float32)) * (255 / (high - low)).astype(np.float32)
    known = tf.abs(images) <= intensity.NO_DATA_MAGNITUDE
    for value in intensity.NO_DATA_VALUES:
        known &= tf.not_equal(images, value)
    return tf.where(known, tf.clip_by_value(stretched, intensity.LOWEST, intensity.HIGHEST), 0.0)


def _resized(pixels: Tensor, size: Tensor, framing: str) -> Tensor:
    """As `resize_pixels` or `resize_bilinear`, to the rounding of 8-bit values; gives float32."""
    is_8_bit = pixels.dtype == tf.int32
    rounds = is_8_bit and framing == "native"
    resized = pixels if rounds else tf.cast(pixels, tf.float32)
    for axis in (2, 1):
        index, weights = _taps(tf.shape(pixels)[axis], size[axis - 1], framing)
        if rounds:
            weights = tf.cast(tf.floor(weights * _PILLOW_UNIT + 0.5), tf.int32)
        spread = tf.reshape(weights, tf.concat([tf.shape(weights), [1] * (3 - axis)], axis=0))
        resized = tf.reduce_sum(tf.gather(resized, index, axis=axis) * spread, axis=axis + 1)
        if rounds:
            # The remainder goes first, as some runtimes divide integers in float32.
            resized += _PILLOW_UNIT // 2
            resized = (resized - resized % _PILLOW_UNIT) // _PILLOW_UNIT
    resized = tf.cast(resized, tf.float32)
    if framing != "matterport":
        return resized
    given: Any = tf.cast(pixels, tf.float32)
    resized = tf.maximum(resized, tf.reduce_min(given, axis=(1, 2, 3), keepdims=True))
    return tf.floor(resized + 1e-4) if is_8_bit else resized


def _taps(cells: Tensor, size: Tensor, framing: str) -> tuple[Tensor, Tensor]:
    """[size, taps] indices and weights that resample a row of `cells` pixels.

    Positions are integers, in units of 1 / (2 × size) pixels, so every runtime finds the same.
    """
    reach = 2 * (tf.maximum(cells, size) if framing == "native" else size)
    centres = (2 * tf.range(size)[:, None] + 1) * cells
    first = tf.maximum(centres - reach + size, 0) // (2 * size)
    index = first + tf.range((reach + size - 1) // size + 1)
    weights = tf.maximum(reach - tf.abs((2 * index + 1) * size - centres), 0)
    weights = tf.cast(weights * tf.cast(index < cells, tf.int32), tf.float32)
    inside = tf.reduce_sum(weights, axis=1, keepdims=True)
    total = tf.cast(reach, tf.float32) if framing == "matterport" else inside
    return tf.minimum(index, cells - 1), weights / total

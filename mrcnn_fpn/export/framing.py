"""`frame_image` inside a TensorFlow graph, for a batch of images of any one size."""

from typing import NamedTuple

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
_HALF_UNIT = 2**11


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

    is_8_bit = config.INTENSITY_RANGE is None
    pixels = _resized(_on_network_scale(images, config), size, conventions.framing, is_8_bit)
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
    """float32 pixels from 0 to 255, with no-data at 0."""
    if config.INTENSITY_RANGE is None:
        return tf.cast(images, tf.float32)
    low, high = np.asarray(config.INTENSITY_RANGE, np.float64).T
    stretched = (images - low.astype(np.float32)) * (255 / (high - low)).astype(np.float32)
    known = tf.abs(images) <= intensity.NO_DATA_MAGNITUDE
    for value in intensity.NO_DATA_VALUES:
        known &= tf.not_equal(images, value)
    return tf.where(known, tf.clip_by_value(stretched, intensity.LOWEST, intensity.HIGHEST), 0.0)


def _resized(pixels: Tensor, size: Tensor, framing: str, is_8_bit: bool) -> Tensor:
    """As `resize_pixels` or `resize_bilinear`, down to their rounding of 8-bit values."""
    resized = pixels
    for axis in (2, 1):
        index, weights, total = _taps(tf.shape(pixels)[axis], size[axis - 1], framing)
        taps = tf.gather(resized, index, axis=axis)
        if is_8_bit and framing == "native":
            high, low = (_weighted(taps, half, axis) for half in _fixed_point(weights, total))
            resized = tf.floor((high + tf.floor(low / _HALF_UNIT)) / _HALF_UNIT + 0.5)
        else:
            resized = _weighted(taps, weights / total, axis)
    if framing != "matterport":
        return resized
    resized = tf.maximum(resized, tf.reduce_min(pixels, axis=(1, 2, 3), keepdims=True))
    return tf.floor(resized + 1e-4) if is_8_bit else resized


def _taps(cells: Tensor, size: Tensor, framing: str) -> tuple[Tensor, Tensor, Tensor]:
    """[size, taps] indices and whole weights that resample `cells` pixels, and what to divide by.

    Positions are integers, in units of 1 / (2 × size) pixels, so every runtime finds the same.
    """
    reach = 2 * (tf.maximum(cells, size) if framing == "native" else size)
    centres = (2 * tf.range(size)[:, None] + 1) * cells
    first = tf.maximum(centres - reach + size, 0) // (2 * size)
    index = first + tf.range((reach + size - 1) // size)
    weights = tf.maximum(reach - tf.abs((2 * index + 1) * size - centres), 0)
    weights = tf.cast(weights * tf.cast(index < cells, tf.int32), tf.float32)
    inside = tf.reduce_sum(weights, axis=1, keepdims=True)
    total = tf.cast(reach, tf.float32) if framing == "matterport" else inside
    return tf.minimum(index, cells - 1), weights, total


def _fixed_point(weights: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
    """Pillow's weights, rounded to 22 bits, as their upper and lower 11.

    Long division and the halves keep every number exact in float32, which is all that OpenVINO has.
    """
    quotient, rest = 0.0, weights
    for base in (16, 16, 16, 16, 16, 8):
        digit = tf.floor((rest * base + 0.5) / total)
        quotient, rest = quotient * base + digit, rest * base - digit * total
    rounded = tf.floor((quotient + 1) / 2)
    high = tf.floor(rounded / _HALF_UNIT)
    return high, rounded - high * _HALF_UNIT


def _weighted(taps: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Sum the [size, taps] that stand in place of `axis` of [B, H, W, C]."""
    spread = weights[..., None] if axis == 2 else weights[..., None, None]
    return tf.reduce_sum(taps * spread, axis=axis + 1)

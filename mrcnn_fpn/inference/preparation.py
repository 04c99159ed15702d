"""An image on its way into the network, and boxes on their way back."""

from typing import Any, NamedTuple

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data.intensity import network_pixels, pixel_statistics
from mrcnn_fpn.data.resizing import image_scale, padded_side, resize_pixels
from mrcnn_fpn.ops.boxes import box_sides, clip_boxes, unit_boxes
from mrcnn_fpn.ops.interpolation import resize_bilinear
from mrcnn_fpn.ops.types import Namespace, Tensor


class Frame(NamedTuple):
    """An image of `shape` (height, width) as the network takes it.

    Attributes:
        molded: [H, W, C] float32: resized by `scale`, normalised and padded.
        window: [(y1, x1, y2, x2)] float32, where the image lies in `molded`.
    """

    molded: np.ndarray
    window: np.ndarray
    shape: tuple[int, int]
    scale: float

    def meta(self, classes: int, image_id: int = 0) -> np.ndarray:
        """Matterport's row of image metadata."""
        sizes = [*self.shape, self.molded.shape[2], *self.molded.shape]
        return np.array([image_id, *sizes, *self.window, self.scale, *[0] * classes])

    def restore(self, boxes: np.ndarray, conventions: Conventions) -> np.ndarray:
        """[N, 4] boxes from the network's coordinates to the image's own pixels."""
        return _restore(boxes, self.window, np.array(self.shape), conventions).astype(np.float32)

    def restore_inside(self, boxes: np.ndarray, conventions: Conventions) -> np.ndarray:
        """As `restore`, cut to the image."""
        inside = restore_inside(boxes, self.window, np.array(self.shape), conventions)
        return inside.astype(np.float32)

    def unit(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes in the pixels of `molded` as Matterport's normalised boxes."""
        return unit_boxes(boxes, np.array(self.molded.shape[:2])).astype(np.float32)


def _restore(
    boxes: Tensor, window: Tensor, shape: Tensor, conventions: Conventions, xp: Namespace = np
) -> Tensor:
    shift = conventions.end_shift
    factors = (shape - shift[2:]) / xp.maximum(box_sides(window) - shift[2:], 1.0)
    return (boxes - xp.tile(window[:2], [2])) * xp.tile(factors, [2]) + shift


def restore_inside(
    boxes: Tensor, window: Tensor, shape: Tensor, conventions: Conventions, xp: Namespace = np
) -> Tensor:
    """[N, 4] boxes from the `window` [4] of a canvas to an image of `shape` [2], and cut to it."""
    whole = xp.concatenate([shape * 0, shape])
    return clip_boxes(_restore(boxes, window, shape, conventions, xp), whole, xp)


def has_extent(boxes: Tensor, conventions: Conventions, xp: Namespace = np) -> Tensor:
    """[N] bool: which of [N, 4] restored boxes still cover something."""
    drawn = xp.round(boxes) if conventions.framing == "matterport" else boxes
    return xp.min(box_sides(drawn), axis=-1) > 0


def resized_sides(
    shape: Tensor, scale: Tensor, conventions: Conventions, xp: Namespace = np
) -> Tensor:
    """[(height, width)] after resizing, as whole floats."""
    to_whole = xp.floor if conventions.framing == "torchvision" else xp.round
    return xp.maximum(to_whole(shape * scale), 1.0)


def canvas_side(side: int, config: Config, conventions: Conventions, by_rule: bool = True) -> int:
    """What a resized side is padded to. `by_rule`: the scale was the config's own."""
    if conventions.framing == "native":
        return padded_side(side)
    if conventions.framing == "torchvision":
        return -(-side // 32) * 32
    is_square = by_rule and config.IMAGE_SCALE is None and config.IMAGE_RESIZE_MODE == "square"
    return -(-(config.IMAGE_MAX_DIM if is_square else side) // 64) * 64


def frame_image(
    image: Any, config: Config, conventions: Conventions, scale: float | None = None
) -> Frame:
    """Prepare any image as the weights expect it. The padding depends on this image alone."""
    pixels = network_pixels(image, config)
    shape = pixels.shape[0], pixels.shape[1]
    by_rule, scale = scale is None, float(scale or image_scale(shape, config))
    height, width = map(int, resized_sides(np.array(shape), scale, conventions))
    size = height, width
    canvas = [canvas_side(side, config, conventions, by_rule) for side in size]
    corner = np.zeros(2, int)
    if conventions.framing == "native":
        pixels = resize_pixels(pixels, size)
    elif conventions.framing == "torchvision":
        pixels = resize_bilinear(pixels, size)
    else:
        pixels = resize_bilinear(pixels, size, zero_edges=True).astype(pixels.dtype)
        corner = (np.array(canvas) - size) // 2
    window = np.concatenate([corner, corner + size])
    padded = np.zeros((1, *canvas, pixels.shape[2]), pixels.dtype)
    padded[0, window[0] : window[2], window[1] : window[3]] = pixels
    molded = mold(padded, window[None], config, conventions)[0]
    return Frame(molded, window.astype(np.float32), shape, scale)


def mold(
    images: np.ndarray, windows: np.ndarray, config: Config, conventions: Conventions
) -> np.ndarray:
    """Normalise zero-padded [B, H, W, C] pixels that lie in [B, 4] `windows`, as float32."""
    batch, height, width, channels = images.shape
    # Whole rows at a time: broadcasting over three channels is several times slower.
    mean, spread = (np.tile(values, width) for values in pixel_statistics(config))
    rows = images.reshape(batch, height, -1).astype(np.float32)
    rows -= mean
    rows /= spread
    molded = rows.reshape(batch, height, width, channels)
    if conventions.framing != "matterport":
        for image, (bottom, right) in zip(molded, windows[:, 2:].astype(int), strict=True):
            image[bottom:], image[:, right:] = 0, 0
    return molded

"""An image on its way into the network, and boxes on their way back."""

import math
from typing import Any, NamedTuple

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data.intensity import network_pixels, pixel_statistics
from mrcnn_fpn.data.resizing import image_scale, padded_side, resize_pixels, scaled_shape
from mrcnn_fpn.ops.boxes import clip_boxes, unit_boxes
from mrcnn_fpn.ops.interpolation import resize_bilinear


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
        shift = conventions.end_shift.astype(np.float64)
        inside = np.maximum(self.window[2:] - self.window[:2] - shift[2:], 1)
        factors = np.tile((np.array(self.shape) - shift[2:]) / inside, 2)
        return ((boxes - np.tile(self.window[:2], 2)) * factors + shift).astype(np.float32)

    def restore_inside(self, boxes: np.ndarray, conventions: Conventions) -> np.ndarray:
        """As `restore`, cut to the image."""
        whole = np.array([0, 0, *self.shape], np.float32)
        return clip_boxes(self.restore(boxes, conventions), whole)

    def unit(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes in the pixels of `molded` as Matterport's normalised boxes."""
        return unit_boxes(boxes, np.array(self.molded.shape[:2])).astype(np.float32)


def frame_image(
    image: Any, config: Config, conventions: Conventions, scale: float | None = None
) -> Frame:
    """Prepare any image as the weights expect it. The padding depends on this image alone."""
    pixels = network_pixels(image, config)
    shape = pixels.shape[0], pixels.shape[1]
    by_rule = scale is None and config.IMAGE_SCALE is None
    scale = scale or image_scale(shape, config)
    size = scaled_shape(shape, scale)
    corner = np.zeros(2, int)
    if conventions.framing == "native":
        pixels, canvas = resize_pixels(pixels, size), [padded_side(side) for side in size]
    elif conventions.framing == "torchvision":
        size = max(1, math.floor(shape[0] * scale)), max(1, math.floor(shape[1] * scale))
        pixels, canvas = resize_bilinear(pixels, size), [-(-side // 32) * 32 for side in size]
    else:
        pixels = resize_bilinear(pixels, size, zero_edges=True).astype(pixels.dtype)
        square = by_rule and config.IMAGE_RESIZE_MODE == "square"
        canvas = [-(-(config.IMAGE_MAX_DIM if square else side) // 64) * 64 for side in size]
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

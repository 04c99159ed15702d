"""How large an image is when the network sees it. Training and detection share these rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from mrcnn_fpn.ops.types import Namespace, Tensor

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config


def resize_factor(
    shape: Tensor, mode: str, min_dim: int, max_dim: int, min_scale: float, xp: Namespace = np
) -> Tensor:
    """The factor that an `IMAGE_RESIZE_MODE` gives an image of `shape` (height, width, ...)."""
    if mode == "none":
        return 1.0
    short, long = xp.minimum(shape[0], shape[1]), xp.maximum(shape[0], shape[1])
    scale = xp.maximum(min_dim / short, max(min_scale, 0.0 if mode == "fit" else 1.0))
    if mode == "fit":
        return xp.minimum(scale, max_dim / long)
    if mode == "square":
        return xp.where(xp.round(long * scale) > max_dim, max_dim / long, scale)[()]
    return scale


def image_scale(shape: Tensor, config: Config, xp: Namespace = np) -> Tensor:
    """The factor by which `config` resizes an image of `shape`."""
    return config.IMAGE_SCALE or resize_factor(
        shape,
        config.IMAGE_RESIZE_MODE,
        config.IMAGE_MIN_DIM,
        config.IMAGE_MAX_DIM,
        config.IMAGE_MIN_SCALE,
        xp,
    )


def scaled_shape(shape: tuple[int, ...], scale: float) -> tuple[int, int]:
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def padded_side(side: int) -> int:
    """Round a side up to a multiple of 32, or of about a sixteenth of a side over 1,024.

    Sizes then fall into a bounded number of shapes to compile.
    """
    step = max(32, 1 << max((side - 1).bit_length() - 5, 0))
    return -(-side // step) * step


def resize_pixels(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize [H, W, C] uint8 or float32 pixels: bilinear, half-pixel centres, antialiased."""
    if image.shape[:2] == shape:
        return image

    def resized(pixels: np.ndarray) -> np.ndarray:
        # Width first, as exports do. Left to choose, Pillow's order changes with its version.
        wide = Image.fromarray(pixels).resize((shape[1], len(pixels)), Image.Resampling.BILINEAR)
        return np.asarray(wide.resize(shape[::-1], Image.Resampling.BILINEAR))

    if image.dtype == np.uint8 and image.shape[2] == 3:
        return resized(image)
    return np.stack([resized(image[..., band]) for band in range(image.shape[2])], axis=-1)

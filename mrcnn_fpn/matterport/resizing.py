"""Matterport's resizing of images and masks."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.data.masks import expand_masks
from mrcnn_fpn.data.objects import stretch_mask
from mrcnn_fpn.data.resizing import resize_factor, scaled_shape
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.inference.pasting import paste_mask
from mrcnn_fpn.matterport.boxes import as_boxes
from mrcnn_fpn.ops.interpolation import resize_bilinear
from mrcnn_fpn.settings.checks import check_setting

Window = tuple[int, int, int, int]
Padding = list[tuple[int, int]]
Resized = tuple[np.ndarray, Window, float, Padding, Window | None]


def resize(
    image: np.ndarray,
    output_shape: Sequence[int],
    order: int = 1,
    mode: str = "constant",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool = False,
    anti_aliasing_sigma: Any = None,
) -> np.ndarray:
    """scikit-image's `resize` with Matterport's defaults. Bool images give floats."""
    from skimage import transform

    image = image.astype(np.float64) if image.dtype == bool else image
    options = order, mode, cval, clip, preserve_range, anti_aliasing, anti_aliasing_sigma
    return transform.resize(image, output_shape, *options)


def resize_image(
    image: np.ndarray,
    min_dim: int | None = None,
    max_dim: int | None = None,
    min_scale: float | None = None,
    mode: str = "square",
) -> Resized:
    """Resize and pad, or crop, as `IMAGE_RESIZE_MODE` describes. The dtype stays.

    Returns:
        The image; the (y1, x1, y2, x2) window that is not padding; the scale; the padding on
        each axis; and the crop as (y, x, height, width), or None.
    """
    check_setting("IMAGE_RESIZE_MODE", mode)
    if (mode in ("square", "fit") and not max_dim) or (mode in ("crop", "fit") and not min_dim):
        raise ConfigError(f"mode={mode!r} cannot take min_dim={min_dim} and max_dim={max_dim}.")
    scale = resize_factor(image.shape, mode, min_dim or 0, max_dim or 0, min_scale or 0)
    return place_image(image, scale, mode, (min_dim if mode == "crop" else max_dim) or 0)


def place_image(image: np.ndarray, scale: float, mode: str, side: int) -> Resized:
    """`resize_image` at a known scale; `side` is that of the square or the crop."""
    height, width = size = scaled_shape(image.shape, scale)
    image = resize_bilinear(image, size, zero_edges=True).astype(image.dtype)
    padding = [(0, 0)] * 3
    if mode == "none":
        return image, (0, 0, height, width), scale, padding, None
    if mode == "crop":
        top, left = random.randint(0, height - side), random.randint(0, width - side)
        part = image[top : top + side, left : left + side]
        return part, (0, 0, side, side), scale, padding, (top, left, side, side)
    spare = (side - length if mode == "square" else -length % 64 for length in size)
    padding[:2] = [(pixels // 2, pixels - pixels // 2) for pixels in spare]
    top, left = padding[0][0], padding[1][0]
    window = top, left, top + height, left + width
    return np.pad(image, padding[: image.ndim]), window, scale, padding, None


def resize_mask(
    mask: np.ndarray, scale: float, padding: Padding, crop: Window | None = None
) -> np.ndarray:
    """Do to [H, W, N] masks what `resize_image` did to their image, by nearest neighbours."""
    for axis, size in enumerate(scaled_shape(mask.shape, scale)):
        nearest = np.floor(np.linspace(0, mask.shape[axis] - 1, size) + 0.5).astype(int)
        mask = mask.take(nearest, axis)
    if crop is None:
        return np.pad(mask, padding[: mask.ndim])
    top, left, height, width = crop
    return mask[top : top + height, left : left + width]


def minimize_mask(bbox: np.ndarray, mask: np.ndarray, mini_shape: Sequence[int]) -> np.ndarray:
    """[H, W, N] masks, each cut to its box and stretched to `mini_shape`, as bool."""
    mini = np.zeros((*mini_shape, mask.shape[-1]), bool)
    for index, (y1, x1, y2, x2) in enumerate(_pixel_boxes(bbox)[: mask.shape[-1]]):
        mini[..., index] = _stretched(mask[y1:y2, x1:x2, index], (mini_shape[0], mini_shape[1]))
    return mini


def expand_mask(bbox: np.ndarray, mini_mask: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    """The inverse of `minimize_mask`: [H, W, N] bool."""
    masks = np.zeros((*image_shape[:2], mini_mask.shape[-1]), bool)
    for index, (y1, x1, y2, x2) in enumerate(_pixel_boxes(bbox)[: mini_mask.shape[-1]]):
        window = masks[y1:y2, x1:x2, index]
        window[...] = _stretched(mini_mask[..., index], window.shape)
    return masks


def unmold_mask(mask: np.ndarray, bbox: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    """The mask head's square of probabilities, over its box in an [H, W] bool image."""
    shape = image_shape[0], image_shape[1]
    pasted = paste_mask(np.asarray(mask, np.float32), bbox, shape, "matterport")
    return expand_masks([pasted], shape)[..., 0]


def _pixel_boxes(boxes: Any) -> list[list[int]]:
    return np.rint(as_boxes(np.asarray(boxes)[..., :4])).astype(int).tolist()


def _stretched(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    mask = mask.astype(bool)
    if not mask.any() or 0 in shape:
        return np.zeros(shape, bool)
    sampled = resize_bilinear(mask, shape, zero_edges=True) > 0.5
    # A thin object can fall between the samples.
    return sampled if sampled.any() else stretch_mask(mask * np.uint8(255), shape) > 127

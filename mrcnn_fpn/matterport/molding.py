"""Matterport's molded images, which are pixels less MEAN_PIXEL, and their rows of metadata."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.intensity import pixel_statistics


def mold_image(images: np.ndarray, config: Config) -> np.ndarray:
    """[..., C] pixels less the mean, as float32. `detect` does this itself."""
    return np.asarray(images, np.float32) - pixel_statistics(config)[0]


def unmold_image(normalized_images: np.ndarray, config: Config) -> np.ndarray:
    """The inverse of `mold_image`, as uint8."""
    return np.rint(normalized_images + pixel_statistics(config)[0]).clip(0, 255).astype(np.uint8)


def compose_image_meta(
    image_id: int,
    original_image_shape: Sequence[int],
    image_shape: Sequence[int],
    window: Sequence[int],
    scale: float,
    active_class_ids: Any,
) -> np.ndarray:
    """One flat row of the arguments, in order. Shapes are (height, width, channels)."""
    shapes = *original_image_shape, *image_shape
    return np.array([image_id, *shapes, *window, scale, *active_class_ids], np.float64)


def parse_image_meta(meta: np.ndarray) -> dict[str, np.ndarray]:
    """[B, IMAGE_META_SIZE] rows by the names of `compose_image_meta`'s arguments."""
    whole = np.asarray(meta).astype(np.int32)
    return {
        "image_id": whole[..., 0],
        "original_image_shape": whole[..., 1:4],
        "image_shape": whole[..., 4:7],
        "window": whole[..., 7:11],
        "scale": np.asarray(meta, np.float32)[..., 11],
        "active_class_ids": whole[..., 12:],
    }


def compute_backbone_shapes(config: Config, image_shape: Sequence[int]) -> np.ndarray:
    """[5, (rows, columns)] of P2 to P6."""
    return -(-np.array(image_shape[:2]) // np.array(config.BACKBONE_STRIDES)[:, None])


def log(text: str, array: Any = None) -> None:
    """Print a label and an array's shape, range and dtype."""
    if array is not None:
        array = np.asarray(array)
        ends = [f"{float(end()):10.5f}" if array.size else "" for end in (array.min, array.max)]
        text = f"{text:25}shape: {array.shape!s:20}  min: {ends[0]:10}  max: {ends[1]:10}"
        text += f"  {array.dtype}"
    print(text)

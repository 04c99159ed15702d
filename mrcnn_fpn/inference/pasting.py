"""From the mask head's small square of probabilities to an object's pixels."""

import math

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.ops.interpolation import linear_weights


def paste_mask(
    probabilities: np.ndarray, box: np.ndarray, shape: tuple[int, int], framing: str = "native"
) -> BoxMask:
    """Stretch [S, S] probabilities over a box in an image of `shape`, and cut them at a half."""
    top, rows = _axis(box[0], box[2], probabilities.shape[0], shape[0], framing)
    left, columns = _axis(box[1], box[3], probabilities.shape[1], shape[1], framing)
    stretched = rows @ probabilities @ columns.T
    if framing == "matterport":
        stretched = np.maximum(stretched, probabilities.min())
    return BoxMask.tight(stretched >= 0.5, top, left)


def _axis(start: float, end: float, cells: int, side: int, framing: str) -> tuple[int, np.ndarray]:
    """The first pixel that a mask covers along one axis, and [pixels, cells] weights."""
    start, end = float(start), float(end)
    if framing == "matterport":
        start, end = round(start), round(end)
    elif framing == "torchvision":
        # The mask gains a rim of zeros, and its box grows to match and moves to whole pixels.
        rim = (end - start) / cells
        first, last = math.trunc(start - rim), math.trunc(end + rim) + 1
        rim = (last - first) / (cells + 2)
        start, end = first + rim, last - rim
    if framing != "torchvision":
        first, last = math.ceil(start - 0.5), math.floor(end - 0.5) + 1
    first, last = max(first, 0), min(last, side)
    centres = np.arange(first, last, dtype=np.float32) + 0.5
    at = (centres - start) * (cells / max(end - start, 1e-6)) - 0.5
    return first, linear_weights(at, cells, clamp=framing == "native")

"""From the mask head's small square of probabilities to an object's pixels."""

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.ops.interpolation import linear_weights
from mrcnn_fpn.ops.types import Namespace, Tensor


def paste_mask(
    probabilities: np.ndarray, box: np.ndarray, shape: tuple[int, int], framing: str = "native"
) -> BoxMask:
    """Stretch [S, S] probabilities over a box in an image of `shape`, and cut them at a half."""
    place, pixels = stretch_mask(probabilities, np.asarray(box, np.float64), shape, framing)
    return BoxMask.tight(pixels, int(place[0]), int(place[1]))


def stretch_mask(
    probabilities: Tensor, box: Tensor, shape: Tensor, framing: str, xp: Namespace = np
) -> tuple[Tensor, Tensor]:
    """The box [4] of the whole pixels that a mask may cover, and its [h, w] bool pixels there."""
    cells = np.array(probabilities.shape, np.float32)
    start, end = box[:2], box[2:]
    if framing == "matterport":
        start, end = xp.round(start), xp.round(end)
    if framing == "torchvision":
        # The mask gains a rim of zeros, and its box grows to match and moves to whole pixels.
        rim = (end - start) / cells
        first, last = xp.trunc(start - rim), xp.trunc(end + rim) + 1
        rim = (last - first) / (cells + 2)
        start, end = first + rim, last - rim
    else:
        first, last = xp.ceil(start - 0.5), xp.floor(end - 0.5) + 1
    first = xp.maximum(first, 0.0)
    last = xp.maximum(xp.minimum(last, shape), first)
    offset, step = first + 0.5 - start, cells / xp.maximum(end - start, 1e-6)

    def weights(axis: int) -> Tensor:
        at = (xp.arange(last[axis] - first[axis]) + offset[axis]) * step[axis] - 0.5
        return linear_weights(at, int(cells[axis]), xp, clamp=framing == "native")

    stretched = weights(0) @ probabilities @ xp.transpose(weights(1))
    if framing == "matterport":
        stretched = xp.maximum(stretched, xp.min(probabilities))
    return xp.concatenate([first, last]), stretched >= 0.5

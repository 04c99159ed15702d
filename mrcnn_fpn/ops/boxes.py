"""Box geometry. Boxes are (y1, x1, y2, x2) in continuous pixels; `xp` is the array namespace."""

import math
from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.ops.types import Namespace, Tensor

# A box may grow this much in one step (as a logarithm), which keeps `exp` finite.
MAX_LOG_GROWTH = math.log(1000 / 16)
# Taken off a box, this puts its ends on its last pixel.
LAST_PIXEL = np.array([0, 0, 1, 1], np.float32)


def box_sides(boxes: Tensor) -> Tensor:
    """[..., 4] boxes to [..., (height, width)]."""
    return boxes[..., 2:] - boxes[..., :2]


def box_area(boxes: Tensor) -> Tensor:
    """[..., 4] boxes to [...]."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_intersection(first: Tensor, second: Tensor, xp: Namespace = np) -> Tensor:
    """Shared area of each pair: [..., N, 4] and [..., M, 4] give [..., N, M]."""

    def shared(axis: int) -> Tensor:
        start = xp.maximum(first[..., :, None, axis], second[..., None, :, axis])
        end = xp.minimum(first[..., :, None, axis + 2], second[..., None, :, axis + 2])
        return xp.maximum(end - start, 0.0)

    return shared(0) * shared(1)


def box_iou(first: Tensor, second: Tensor, xp: Namespace = np) -> Tensor:
    """Intersection over union of each pair, [..., N, M]; 0 for two empty boxes."""
    shared = box_intersection(first, second, xp)
    union = box_area(first)[..., :, None] + box_area(second)[..., None, :] - shared
    return shared / xp.maximum(union, 1e-12)


def box_coverage(boxes: Tensor, regions: Tensor, xp: Namespace = np) -> Tensor:
    """The share of each box that lies inside each region, [..., N, M]."""
    return box_intersection(boxes, regions, xp) / xp.maximum(box_area(boxes), 1e-12)[..., :, None]


def clip_boxes(boxes: Tensor, window: Tensor, xp: Namespace = np) -> Tensor:
    """Cut [..., 4] boxes to a window, itself a box that broadcasts against them."""
    low, high = window[..., :2], window[..., 2:]
    raised = xp.maximum(boxes, xp.concatenate([low, low], axis=-1))
    return xp.minimum(raised, xp.concatenate([high, high], axis=-1))


def encode_boxes(
    boxes: Tensor, targets: Tensor, units: Sequence[float] = (1, 1, 1, 1), xp: Namespace = np
) -> Tensor:
    """[..., (dy, dx, log dh, log dw)] / `units` that move `boxes` to `targets` (R-CNN, Eq. 6-9)."""
    # The floor keeps padding rows finite.
    sides, goal = xp.maximum(box_sides(boxes), 1e-6), xp.maximum(box_sides(targets), 1e-6)
    shift = (targets[..., :2] + goal / 2 - boxes[..., :2] - sides / 2) / sides
    return xp.concatenate([shift, xp.log(goal / sides)], axis=-1) / np.asarray(units, np.float32)


def decode_boxes(
    boxes: Tensor,
    deltas: Tensor,
    units: Sequence[float] = (1, 1, 1, 1),
    xp: Namespace = np,
    max_log_growth: float = MAX_LOG_GROWTH,
) -> Tensor:
    """The inverse of `encode_boxes`."""
    deltas = deltas * np.asarray(units, np.float32)
    sides = box_sides(boxes)
    centre = boxes[..., :2] + 0.5 * sides + deltas[..., :2] * sides
    sides = sides * xp.exp(xp.minimum(deltas[..., 2:], max_log_growth))
    start = centre - 0.5 * sides
    return xp.concatenate([start, start + sides], axis=-1)


def unit_boxes(boxes: Tensor, shape: Tensor, xp: Namespace = np) -> Tensor:
    """Pixels to Matterport's normalised boxes, in which 0 and 1 are the first and last pixel."""
    return (boxes - LAST_PIXEL) / (xp.concatenate([shape, shape], axis=-1) - 1)


def pixel_boxes(boxes: Tensor, shape: Tensor, xp: Namespace = np) -> Tensor:
    """The inverse of `unit_boxes`."""
    return boxes * (xp.concatenate([shape, shape], axis=-1) - 1) + LAST_PIXEL

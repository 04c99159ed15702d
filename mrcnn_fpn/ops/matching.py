"""Matching anchors to objects, in NumPy, at a cost that follows the objects, not the anchors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrcnn_fpn.ops.anchors import Grid
from mrcnn_fpn.ops.boxes import box_area

POSITIVE_IOU, NEGATIVE_IOU = 0.7, 0.3
_TIE = 1 - 1e-6


class Matches(NamedTuple):
    """Anchor indices: `positive` with the object that each should find, and all not background."""

    positive: np.ndarray
    objects: np.ndarray
    not_background: np.ndarray


def match_anchors(grids: Sequence[Grid], boxes: np.ndarray) -> Matches:
    """Apply Faster R-CNN's rule to [G, 4] boxes.

    An anchor is positive at an IoU of 0.7, or as an object's best; it is background under 0.3.
    An object's best anchors are its own even if another object overlaps them more, and an object
    that lies between anchors gets the nearest.
    """
    boxes = np.asarray(boxes, np.float64)
    if not len(boxes):
        return Matches(*np.zeros((3, 0), np.int64))
    areas = box_area(boxes)[:, None]
    overlaps = [_axis_overlaps(grid, boxes) for grid in grids]
    totals = [areas + grid.sides.prod(axis=1) for grid in grids]
    most = [rows.max(axis=-1) * columns.max(axis=-1) for rows, columns in overlaps]
    best = np.max([(m / (t - m)).max(axis=1) for m, t in zip(most, totals, strict=True)], axis=0)
    floor = np.minimum(best, NEGATIVE_IOU)[:, None] * _TIE

    found, first = [], 0
    for grid, (rows, columns), total in zip(grids, overlaps, totals, strict=True):
        owner, shape, row, column = _pairs(rows, columns, total * floor / (1 + floor))
        shared = rows[owner, shape, row] * columns[owner, shape, column]
        index = first + (row * len(grid.xs) + column) * len(grid.sides) + shape
        found.append((index, owner, shared / (total[owner, shape] - shared)))
        first += grid.size
    index, owner, iou = (np.concatenate(part) for part in zip(*found, strict=True))

    is_best = iou >= best[owner] * _TIE
    touched = np.unique(index[is_best | (iou >= NEGATIVE_IOU)])
    good = np.flatnonzero(is_best | (iou >= POSITIVE_IOU))
    # Of the claims on an anchor, the object with the fewest best anchors wins, then the IoU.
    choices = np.where(is_best, np.bincount(owner[is_best])[owner], len(iou) + 1)
    good = good[np.lexsort((-iou[good], choices[good], index[good]))]
    positive, winners = np.unique(index[good], return_index=True)
    return Matches(positive, owner[good[winners]], touched)


def _axis_overlaps(grid: Grid, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lengths that each box shares with each anchor shape at each row and column: [G, A, h or w].

    The nearest row and column always count a little, so that no object is out of reach.
    """

    def along(axis: int, centres: np.ndarray) -> np.ndarray:
        half = grid.sides[:, axis, None] / 2
        start, end = boxes[:, axis, None, None], boxes[:, axis + 2, None, None]
        shared = np.minimum(centres + half, end) - np.maximum(centres - half, start)
        return np.maximum(shared, 1e-6 * (shared == shared.max(axis=-1, keepdims=True)))

    return along(0, grid.ys), along(1, grid.xs)


def _pairs(rows: np.ndarray, columns: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, ...]:
    """(object, shape, row, column) of every anchor that may share the area `least` [G, A]."""
    good_rows = rows * columns.max(axis=-1, keepdims=True) >= least[..., None]
    good_columns = columns * rows.max(axis=-1, keepdims=True) >= least[..., None]
    # Overlap rises and then falls along an axis, so the good cells form one rectangle.
    widths = good_columns.sum(axis=-1).ravel()
    sizes = good_rows.sum(axis=-1).ravel() * widths
    group = np.repeat(np.arange(len(sizes)), sizes)
    down, across = np.divmod(np.arange(len(group)) - (sizes.cumsum() - sizes)[group], widths[group])
    owner, shape = np.divmod(group, rows.shape[1])
    row = good_rows.argmax(axis=-1).ravel()[group] + down
    return owner, shape, row, good_columns.argmax(axis=-1).ravel()[group] + across

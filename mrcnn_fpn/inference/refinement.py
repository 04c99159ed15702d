"""Iterative box regression and box voting (Gidaris and Komodakis, 2015), on one image's arrays."""

from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.ops.boxes import box_iou, clip_boxes, decode_boxes
from mrcnn_fpn.ops.selection import Scored

_VOTING_IOU = 0.5
_BOXES_AT_ONCE = 256


def regressed(
    rows: dict[str, np.ndarray],
    labels: np.ndarray | int,
    units: Sequence[float],
    window: np.ndarray,
) -> np.ndarray:
    """The `rois` [M, 4] of `rows`, moved by their `deltas` [M, K, 4] for the classes `labels`."""
    deltas = rows["deltas"][np.arange(len(rows["rois"])), labels]
    return clip_boxes(decode_boxes(rows["rois"], deltas, units), window)


def voted(
    found: Scored, rows: dict[str, np.ndarray], units: Sequence[float], window: np.ndarray
) -> Scored:
    """Move each detection to the mean of the boxes that overlap it, weighted by their scores."""
    boxes = found.boxes.copy()
    for label in np.unique(found.labels):
        voters, weights = regressed(rows, label, units, window), rows["probabilities"][:, label]
        mine = np.flatnonzero(found.labels == label)
        for part in np.array_split(mine, -(-len(mine) // _BOXES_AT_ONCE)):
            votes = (box_iou(found.boxes[part], voters) >= _VOTING_IOU) * weights
            total = votes.sum(axis=1, keepdims=True)
            boxes[part] = np.where(total > 0, votes @ voters / total.clip(1e-30), boxes[part])
    return found._replace(boxes=boxes)

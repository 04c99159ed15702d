"""IoU of the pairs that touch. No table of all pairs is built, so cost follows the objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.ops.boxes import box_area, box_intersection


class Pairs(NamedTuple):
    """[P] indices of a detection and a true object, and [P] their IoU.

    Against a crowd region, the IoU is the share of the detection that lies inside it.
    """

    detection: np.ndarray
    truth: np.ndarray
    iou: np.ndarray

    def select(self, which: np.ndarray) -> "Pairs":
        return Pairs(self.detection[which], self.truth[which], self.iou[which])


def box_pairs(found: np.ndarray, true: np.ndarray, crowd: np.ndarray, min_iou: float) -> Pairs:
    """Pairs of [D, 4] and [T, 4] float64 boxes that overlap by `min_iou` or more."""
    detection, truth, shared = _touching(found, true)
    iou = _iou(shared, box_area(found)[detection], box_area(true)[truth], crowd[truth])
    return Pairs(detection, truth, iou).select(iou >= min_iou)


def mask_pairs(
    found: Sequence[BoxMask],
    true: Sequence[BoxMask],
    areas: tuple[np.ndarray, np.ndarray],
    crowd: np.ndarray,
    min_iou: float,
) -> Pairs:
    """Pairs of masks that overlap by `min_iou` or more; `areas` holds both sides' pixel counts."""
    detection, truth, shared = _touching(_bounds(found), _bounds(true))
    sizes = areas[0][detection], areas[1][truth]
    # Pixels are compared only where the bounds and areas leave room for enough overlap.
    shared = np.minimum(shared, np.minimum(*sizes))
    hopeful = np.flatnonzero(_iou(shared, *sizes, crowd[truth]) >= min_iou)
    shared[hopeful] = [
        _shared_pixels(found[d], true[t])
        for d, t in zip(detection[hopeful].tolist(), truth[hopeful].tolist(), strict=True)
    ]
    iou = _iou(shared, *sizes, crowd[truth])
    return Pairs(detection, truth, iou).select(iou >= min_iou)


def mask_areas(masks: Sequence[BoxMask]) -> np.ndarray:
    """[N] pixel counts."""
    return np.array([mask.area for mask in masks], np.float64)


def _bounds(masks: Sequence[BoxMask]) -> np.ndarray:
    return np.array([mask.box for mask in masks], np.float64).reshape(-1, 4)


def _touching(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices into each set of boxes, and the shared area, for the pairs that share any."""
    i, j = shapely.STRtree(shapely.box(*second.T)).query(shapely.box(*first.T))
    shared = box_intersection(first[i, None], second[j, None])[:, 0, 0]
    return i[shared > 0], j[shared > 0], shared[shared > 0]


def _iou(shared: np.ndarray, found: np.ndarray, true: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    return shared / np.maximum(np.where(crowd, found, found + true - shared), 1e-12)


def _shared_pixels(first: BoxMask, second: BoxMask) -> int:
    down, right = second.top - first.top, second.left - first.left
    a = first.pixels[max(down, 0) :, max(right, 0) :]
    b = second.pixels[max(-down, 0) :, max(-right, 0) :]
    return int(np.count_nonzero(a[: b.shape[0], : b.shape[1]] & b[: a.shape[0], : a.shape[1]]))

"""Matterport's functions on boxes, (y1, x1, y2, x2) with exclusive ends, as NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.ops.anchors import Grid, anchor_sides
from mrcnn_fpn.ops.boxes import box_iou, decode_boxes, encode_boxes, pixel_boxes, unit_boxes


def as_boxes(boxes: Any, dtype: Any = np.float64) -> np.ndarray:
    """[N, 4], also from an empty list."""
    boxes = np.asarray(boxes, dtype)
    if boxes.size and boxes.shape[-1] != 4:
        raise DataError(f"Boxes must be [N, (y1, x1, y2, x2)]; got shape {boxes.shape}.")
    return boxes.reshape(-1, 4)


def box_masks(masks: Any) -> list[BoxMask]:
    """[H, W, N] masks as box-sized ones. Floats are cut at a half."""
    masks = np.asarray(masks)
    if not masks.size and masks.ndim != 3:
        return []
    if masks.ndim != 3:
        raise DataError(f"Masks must be [height, width, N]; got shape {masks.shape}.")
    return [BoxMask.tight(plane > 0.5) for plane in np.moveaxis(masks, 2, 0)]


def extract_bboxes(mask: np.ndarray) -> np.ndarray:
    """[H, W, N] masks to their [N, 4] int32 bounds; zeros for an empty mask."""
    return as_boxes([each.box for each in box_masks(np.asarray(mask, bool))], np.int32)


def compute_overlaps(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """[N1, N2] IoU."""
    return box_iou(as_boxes(boxes1), as_boxes(boxes2))


def compute_iou(box: Any, boxes: Any, box_area: Any = None, boxes_area: Any = None) -> np.ndarray:
    """[N] IoU of one box with N others. The areas are not needed."""
    return compute_overlaps(box, boxes)[0]


def non_max_suppression(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    """int32 indices, best first, of the boxes that no better kept box overlaps by more."""
    boxes, left, kept = as_boxes(boxes), np.argsort(scores, kind="stable")[::-1], []
    while len(left):
        kept.append(left[0])
        left = left[1:][compute_iou(boxes[left[0]], boxes[left[1:]]) <= threshold]
    return np.array(kept, np.int32)


def box_refinement(box: np.ndarray, gt_box: np.ndarray) -> np.ndarray:
    """[N, (dy, dx, log dh, log dw)] float32 that move each box to its `gt_box`."""
    return encode_boxes(as_boxes(box, np.float32), as_boxes(gt_box, np.float32))


def apply_box_deltas(boxes: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """The inverse of `box_refinement`: [N, 4] float32."""
    boxes, deltas = as_boxes(boxes, np.float32), as_boxes(deltas, np.float32)
    return decode_boxes(boxes, deltas, max_log_growth=np.inf)


def norm_boxes(boxes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Pixels to float32 boxes in which 0 and 1 are the first and last pixel."""
    return unit_boxes(np.asarray(boxes, np.float64), np.array(shape[:2])).astype(np.float32)


def denorm_boxes(boxes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The inverse of `norm_boxes`, rounded to int32."""
    return np.rint(pixel_boxes(np.asarray(boxes), np.array(shape[:2]))).astype(np.int32)


def generate_anchors(
    scales: Any,
    ratios: Sequence[float],
    shape: Sequence[int],
    feature_stride: int,
    anchor_stride: int,
) -> np.ndarray:
    """[N, 4] float64 anchors of one map, by row, column, ratio and scale."""
    ys, xs = (np.arange(0, cells, anchor_stride) * feature_stride for cells in shape[:2])
    sides = anchor_sides(np.ravel(scales).tolist(), ratios).reshape(-1, len(ratios), 2)
    return Grid(ys, xs, sides.swapaxes(0, 1).reshape(-1, 2)).boxes()


def generate_pyramid_anchors(
    scales: Sequence[float],
    ratios: Sequence[float],
    feature_shapes: Any,
    feature_strides: Sequence[int],
    anchor_stride: int,
) -> np.ndarray:
    """`generate_anchors` with one scale on each level, finest first."""
    levels = zip(scales, feature_shapes, feature_strides, strict=False)
    return np.concatenate(
        [generate_anchors(size, ratios, shape, gap, anchor_stride) for size, shape, gap in levels]
    )


def trim_zeros(x: np.ndarray) -> np.ndarray:
    """Without the rows that are all zero."""
    x = np.asarray(x)
    return x[x.any(axis=1)] if x.size else x

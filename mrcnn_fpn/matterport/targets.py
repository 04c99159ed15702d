"""Matterport's training targets as NumPy arrays. Chance comes from `np.random`, as there."""

# ruff: noqa: NPY002

from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.matterport.boxes import as_boxes, compute_iou
from mrcnn_fpn.matterport.resizing import minimize_mask
from mrcnn_fpn.ops.boxes import box_sides, clip_boxes, encode_boxes
from mrcnn_fpn.ops.matching import NEGATIVE_IOU, POSITIVE_IOU
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.training.roi_targets import mask_targets, sample_rois

_CROWD_IOU = 0.001
_SHARE_NEAR_OBJECTS = 0.9


def build_rpn_targets(
    image_shape: Sequence[int],
    anchors: np.ndarray,
    gt_class_ids: np.ndarray,
    gt_boxes: np.ndarray,
    config: Config,
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of any [A, 4] anchors, at most half of it positive.

    Returns:
        [A] int32: 1 for an object, -1 for background, 0 for unused; and the positives' deltas in
        order, padded to [RPN_TRAIN_ANCHORS_PER_IMAGE, 4].
    """
    anchors, boxes, size = as_boxes(anchors), as_boxes(gt_boxes), config.RPN_TRAIN_ANCHORS_PER_IMAGE
    best, owners = np.zeros(len(anchors)), np.zeros(len(anchors), int)
    is_best, in_crowd = np.zeros((2, len(anchors)), bool)
    for index, class_id in enumerate(gt_class_ids):
        overlaps = compute_iou(boxes[index], anchors)
        if class_id < 0:
            in_crowd |= overlaps >= _CROWD_IOU
        elif class_id > 0 and overlaps.any():
            is_best |= overlaps == overlaps.max()
            owners[overlaps > best], best = index, np.maximum(best, overlaps)

    is_object = is_best | (best >= POSITIVE_IOU)
    is_background = ~is_object & ~in_crowd & (best < NEGATIVE_IOU)
    positive = np.sort(np.random.permutation(np.flatnonzero(is_object))[: size // 2])
    negative = np.random.permutation(np.flatnonzero(is_background))[: size - len(positive)]
    match, deltas = np.zeros(len(anchors), np.int32), np.zeros((size, 4))
    match[positive], match[negative] = 1, -1
    goals = boxes[owners[positive]]
    deltas[: len(positive)] = encode_boxes(anchors[positive], goals, config.RPN_BBOX_STD_DEV)
    return match, deltas


def generate_random_rois(
    image_shape: Sequence[int], count: int, gt_class_ids: np.ndarray, gt_boxes: np.ndarray
) -> np.ndarray:
    """[count, 4] int32 stand-ins for proposals: most around the objects, the rest anywhere."""
    boxes, whole = as_boxes(gt_boxes), np.array([0, 0, *image_shape[:2]])
    regions = np.tile(whole, (count, 1))
    if len(boxes):
        around = clip_boxes(boxes + np.tile(box_sides(boxes), 2) * [-1, -1, 1, 1], whole)
        near = int(_SHARE_NEAR_OBJECTS * count)
        regions[:near] = around[np.arange(near) % len(boxes)]
    pixels = np.random.randint(regions[:, :2], regions[:, 2:], (2, count, 2))
    return np.hstack([pixels.min(axis=0), pixels.max(axis=0) + 1]).astype(np.int32)


def build_detection_targets(
    rpn_rois: np.ndarray,
    gt_class_ids: np.ndarray,
    gt_boxes: np.ndarray,
    gt_masks: np.ndarray,
    config: Config,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sample R = TRAIN_ROIS_PER_IMAGE RoIs as training does. Masks follow USE_MINI_MASK.

    Returns:
        RoIs [R, 4], class ids [R], deltas [R, K, 4] and masks [R, h, w, K]; zeros where a RoI is
        background or padding, and for all but its own class.
    """
    count, classes, side = config.TRAIN_ROIS_PER_IMAGE, config.NUM_CLASSES, config.MASK_SHAPE[0]
    if not config.USE_MINI_MASK:
        gt_masks = minimize_mask(gt_boxes, gt_masks, (4 * side, 4 * side))
    # Rows of padding leave something to pick in any image.
    ids, boxes = np.pad(gt_class_ids, (0, 1)), np.pad(as_boxes(gt_boxes, "f4"), [(0, 1), (0, 0)])
    given = np.pad(as_boxes(rpn_rois, "f4"), [(0, count), (0, 0)])
    proposals = Scored(given[None], None, None, given[None].any(axis=2))
    batch = {"boxes": boxes[None], "valid": ids[None] > 0, "ignore": ids[None] < 0}
    batch["noise"] = np.random.random((1, len(given) + len(boxes))).astype(np.float32)
    most_positive = max(1, int(count * config.ROI_POSITIVE_RATIO))
    samples = sample_rois(proposals, batch, count, most_positive)
    rois, _, objects, is_positive, used = map(np.asarray, samples)

    rows = np.flatnonzero(is_positive)
    class_ids, own = np.where(is_positive, ids[objects], 0).astype(np.int32), objects[rows]
    deltas = np.zeros((count, classes, 4), np.float32)
    deltas[rows, class_ids[rows]] = encode_boxes(rois[rows], boxes[own], config.BBOX_STD_DEV)
    masks = np.zeros((count, side, side, classes), np.float32)
    if len(rows):
        held = np.moveaxis(gt_masks, 2, 0)[own].astype(bool) * np.uint8(255)
        masks[rows, :, :, class_ids[rows]] = mask_targets(rois[rows], boxes[own], held, side)
    return (rois * used[:, None]).astype(np.int32), class_ids, deltas, masks

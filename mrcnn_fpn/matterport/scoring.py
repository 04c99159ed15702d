"""Matterport's scores of one image. `evaluate` gives COCO's, which pool a whole dataset."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mrcnn_fpn.errors import DataError
from mrcnn_fpn.evaluation.curves import precision_envelope
from mrcnn_fpn.evaluation.overlaps import mask_areas, mask_pairs
from mrcnn_fpn.matterport.boxes import as_boxes, box_masks, compute_overlaps


def compute_overlaps_masks(masks1: np.ndarray, masks2: np.ndarray) -> np.ndarray:
    """[H, W, N1] and [H, W, N2] masks to [N1, N2] float32 IoU; 0 between empty masks."""
    first, second = box_masks(masks1), box_masks(masks2)
    overlaps = np.zeros((len(first), len(second)), np.float32)
    if not overlaps.size:
        return overlaps
    if np.shape(masks1)[:2] != np.shape(masks2)[:2]:
        raise DataError(
            f"Masks of {np.shape(masks1)[:2]} and {np.shape(masks2)[:2]} pixels cannot be "
            "compared. Mini-masks need expand_mask first."
        )
    areas = mask_areas(first), mask_areas(second)
    pairs = mask_pairs(first, second, areas, np.zeros(len(second), bool), 0.0)
    overlaps[pairs.detection, pairs.truth] = pairs.iou
    return overlaps


def compute_matches(
    gt_boxes: np.ndarray,
    gt_class_ids: np.ndarray,
    gt_masks: np.ndarray,
    pred_boxes: np.ndarray,
    pred_class_ids: np.ndarray,
    pred_scores: np.ndarray,
    pred_masks: np.ndarray,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each prediction, best first, the free object of its class that it overlaps most.

    Rows of zeros in the boxes are padding. Predictions under `score_threshold` match nothing.

    Returns:
        The prediction that matched each object, the object that each prediction matched (-1 for
        none), and [predictions, objects] mask IoU. Predictions are numbered best first.
    """
    truths = np.flatnonzero(as_boxes(gt_boxes).any(axis=1))
    real = np.flatnonzero(as_boxes(pred_boxes).any(axis=1))
    order = real[np.argsort(np.asarray(pred_scores)[real], kind="stable")[::-1]]
    overlaps = compute_overlaps_masks(pred_masks, gt_masks)[np.ix_(order, truths)]
    same_class = np.asarray(pred_class_ids)[order, None] == np.asarray(gt_class_ids)[truths]
    confident = np.asarray(pred_scores)[order, None] >= score_threshold
    fits = same_class & confident & (overlaps >= iou_threshold)

    gt_match, pred_match = np.full(len(truths), -1.0), np.full(len(order), -1.0)
    for prediction in np.flatnonzero(fits.any(axis=1)):
        if len(free := np.flatnonzero(fits[prediction] & (gt_match < 0))):
            truth = free[overlaps[prediction, free].argmax()]
            gt_match[truth], pred_match[prediction] = prediction, truth
    return gt_match, pred_match, overlaps


def compute_ap(
    gt_boxes: np.ndarray,
    gt_class_ids: np.ndarray,
    gt_masks: np.ndarray,
    pred_boxes: np.ndarray,
    pred_class_ids: np.ndarray,
    pred_scores: np.ndarray,
    pred_masks: np.ndarray,
    iou_threshold: float = 0.5,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The area under the precision-recall curve, that curve's two axes, and the mask overlaps.

    An image with no objects scores 1 if nothing was predicted, and otherwise 0.
    """
    predictions = pred_boxes, pred_class_ids, pred_scores, pred_masks
    gt_match, pred_match, overlaps = compute_matches(
        gt_boxes, gt_class_ids, gt_masks, *predictions, iou_threshold
    )
    hits = np.cumsum(pred_match >= 0)
    precisions = precision_envelope(np.pad(hits / np.arange(1, len(hits) + 1), 1))
    recalls = np.concatenate([[0], hits / max(len(gt_match), 1), [1]])
    area = np.diff(recalls) @ precisions[1:] if len(gt_match) or len(hits) else 1.0
    return np.float64(area), precisions, recalls, overlaps


def compute_ap_range(
    gt_box: np.ndarray,
    gt_class_id: np.ndarray,
    gt_mask: np.ndarray,
    pred_box: np.ndarray,
    pred_class_id: np.ndarray,
    pred_score: np.ndarray,
    pred_mask: np.ndarray,
    iou_thresholds: Iterable[float] | None = None,
    verbose: int = 1,
) -> float:
    """The mean of `compute_ap` over thresholds, by default 0.5, 0.55, ... 0.95."""
    thresholds = list(np.arange(10, 20) / 20 if iou_thresholds is None else iou_thresholds)
    arrays: Any = gt_box, gt_class_id, gt_mask, pred_box, pred_class_id, pred_score, pred_mask
    calls: list[Any] = [(*arrays, float(threshold)) for threshold in thresholds]
    scores = [compute_ap(*arguments)[0] for arguments in calls]
    if verbose:
        for threshold, score in zip(thresholds, scores, strict=True):
            print(f"AP @{threshold:.2f}:\t {score:.3f}")
        print(f"AP @{thresholds[0]:.2f}-{thresholds[-1]:.2f}:\t {np.mean(scores):.3f}")
    return np.mean(scores, dtype=np.float64)


def compute_recall(pred_boxes: Any, gt_boxes: Any, iou: float) -> tuple[float, np.ndarray]:
    """The share of objects that are some box's best overlap from `iou` up, and those boxes.

    With no objects, none was missed: the share is 1.
    """
    overlaps = compute_overlaps(pred_boxes, gt_boxes)
    if not overlaps.size:
        return float(overlaps.shape[1] == 0), np.zeros(0, np.int64)
    positive = np.flatnonzero(overlaps.max(axis=1) >= iou)
    return len(np.unique(overlaps[positive].argmax(axis=1))) / overlaps.shape[1], positive

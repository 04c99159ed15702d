"""From the network's raw scores to proposals, and from proposals' scores to detections."""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.ops.boxes import MAX_LOG_GROWTH, box_sides, clip_boxes, decode_boxes
from mrcnn_fpn.ops.gathering import LOWEST, take_rows, top_scores
from mrcnn_fpn.ops.nms import suppress
from mrcnn_fpn.ops.types import Tensor


class Scored(NamedTuple):
    """[B, N, 4] `boxes` with [B, N] `scores`, int32 `labels` and bool `valid`. Padding is zero."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    valid: Tensor

    def take(self, index: Tensor, keep: Tensor) -> "Scored":
        """The rows at [B, M] `index`, with those not to `keep` as padding."""
        boxes, scores, labels, valid = (take_rows(part, index) for part in self)
        valid = valid & keep
        return Scored(
            ops.where(valid[..., None], boxes, 0.0),
            ops.where(valid, scores, 0.0),
            ops.where(valid, labels, 0),
            valid,
        )

    def suppressed(self, threshold: float, limit: int, *, by_label: bool) -> "Scored":
        """The `limit` best that survive NMS, best first."""
        groups = self.labels if by_label else None
        return self.take(*suppress(self.boxes, self.scores, self.valid, threshold, limit, groups))


def refine_boxes(
    boxes: Tensor, deltas: Tensor, windows: Tensor, units: Sequence[float], conventions: Conventions
) -> Tensor:
    """Apply [B, N, 4] deltas to boxes and clip them to [B, 4] windows."""
    growth = MAX_LOG_GROWTH if conventions.limit_growth else 60.0
    moved = decode_boxes(boxes, ops.cast(deltas, "float32"), units, ops, growth)
    return clip_boxes(moved, windows[:, None], ops)


def _has_area(boxes: Tensor, least: float, conventions: Conventions) -> Tensor:
    # A box with inclusive ends is one pixel wide where its ends meet.
    return ops.min(box_sides(boxes), axis=-1) >= (0.0 if conventions.inclusive_ends else least)


def best_anchors(
    logits: Sequence[Tensor],
    deltas: Sequence[Tensor],
    anchors: Tensor,
    windows: Tensor,
    *,
    count: int,
    units: Sequence[float],
    conventions: Conventions,
) -> Scored:
    """The best-scored anchors, refined: what enters the RPN's NMS.

    Args:
        logits: For each level, [B, n] objectness.
        deltas: For each level, [B, n, 4].
        anchors: [all n, 4], in the network's coordinates.
        windows: [B, 4], what to clip to.
        count: How many to take, from each level or from all, as the conventions say.

    Returns:
        Boxes with their logits as scores and their level's index as labels.
    """
    parts, first = [], 0
    for level, (level_logits, level_deltas) in enumerate(zip(logits, deltas, strict=True)):
        scores, index = top_scores(ops.cast(level_logits, "float32"), count)
        parts.append((scores, take_rows(level_deltas, index), index + first, index * 0 + level))
        first += ops.shape(level_logits)[1]
    scores, moves, index, labels = (ops.concatenate(p, axis=1) for p in zip(*parts, strict=True))
    if not conventions.proposals_per_level:
        scores, best = top_scores(scores, count)
        moves, index, labels = (take_rows(part, best) for part in (moves, index, labels))
    boxes = refine_boxes(ops.take(anchors, index, axis=0), moves, windows, units, conventions)
    return Scored(boxes, scores, labels, (scores > LOWEST) & _has_area(boxes, 1e-3, conventions))


def best_classes(
    rois: Tensor,
    valid: Tensor,
    probabilities: Tensor,
    deltas: Tensor,
    windows: Tensor,
    threshold: Tensor,
    *,
    count: int,
    units: Sequence[float],
    conventions: Conventions,
) -> Scored:
    """The best pairs of RoI and class that reach `threshold`, refined: what enters the last NMS.

    Args:
        rois: [B, R, 4], with `valid` [B, R].
        probabilities: [B, R, K], background first.
        deltas: [B, R, K, 4].

    Returns:
        At most `count` boxes with classes as labels.
    """
    batch, _, classes = ops.shape(probabilities)
    eligible = (probabilities >= threshold) & valid[..., None] & (ops.arange(classes) > 0)
    if conventions.best_class_only:
        eligible = eligible & (probabilities == ops.max(probabilities, axis=-1, keepdims=True))
    pairs = probabilities.shape[1] * classes if probabilities.shape[1] else -1
    scores, pair = top_scores(
        ops.reshape(ops.where(eligible, probabilities, LOWEST), (batch, pairs)), count
    )
    moves = take_rows(ops.reshape(deltas, (batch, pairs, 4)), pair)
    boxes = refine_boxes(take_rows(rois, pair // classes), moves, windows, units, conventions)
    good = (scores > LOWEST) & _has_area(boxes, 1e-2, conventions)
    return Scored(boxes, scores, pair % classes, good)

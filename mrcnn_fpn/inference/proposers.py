"""Detection that stops at proposals: the RPN's boxes, or the segment heads' masks."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mrcnn_fpn.inference.pasting import paste_mask
from mrcnn_fpn.inference.predictor import Predictor, require_finite
from mrcnn_fpn.inference.preparation import Frame
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.network.segments import mask_squares
from mrcnn_fpn.ops.boxes import box_sides
from mrcnn_fpn.settings.systems import ONE_CLASS

# Unless their number is set, proposals are added for as long as they have a chance over 0.9.
_SURE_LOGIT = 2.2
_MASKS_AT_ONCE = 1000


class Proposer(Predictor):
    """The predictor of a network with no box head."""

    def detect(
        self,
        frame: Frame,
        min_score: float,
        class_names: Sequence[str],
        proposals: np.ndarray | None = None,
    ) -> Result:
        found = (propose_boxes if self.network.rpn else propose_segments)(self, frame)
        return found.select(np.flatnonzero(found.scores >= min_score)[: self._cap])

    def merge(self, results: Sequence[Result]) -> Result:
        # Segments are never suppressed.
        threshold = self.network.proposer.threshold if self.network.rpn else 1.0
        return self._suppressed(results, threshold, max(result.count for result in results))


def propose_boxes(predictor: Predictor, frame: Frame) -> Result:
    """The RPN's proposals, best first."""
    features, budget = predictor.features(frame), predictor.network.proposer.count
    found = predictor.propose(frame, features, budget)
    require_finite(found["entering_scores"][0])
    while predictor.may_grow and predictor.filled(found, budget, _SURE_LOGIT):
        budget *= 2
        found = predictor.propose(frame, features, budget)
    boxes = frame.restore_inside(found["boxes"], predictor.network.conventions)
    keep = found["valid"] & (box_sides(boxes) > 0).all(axis=1)
    return _result(frame, boxes[keep], found["scores"][keep], None)


def propose_segments(predictor: Predictor, frame: Frame) -> Result:
    """The masks at the best-scored positions, best first. Those that come out empty are dropped."""
    network, stages = predictor.network, predictor.stages
    assert network.segment_heads
    outputs = stages.score_segments({"images": frame.molded[None]})
    cells, logits = [], []
    for index, level in enumerate(network.levels):
        corners = frame.window / 2**level
        (top, left), (bottom, right) = corners[:2].astype(int), np.ceil(corners[2:]).astype(int)
        scores = np.asarray(outputs[f"scores{index}"])[0, top:bottom, left:right]
        places = np.indices((1, *scores.shape), np.int32).reshape(4, -1).T
        cells.append(places + np.array([index, top, left, 0], np.int32))
        logits.append(scores.ravel())
    scores = np.concatenate(logits)
    require_finite(scores)
    sure = int(np.count_nonzero(scores > _SURE_LOGIT)) if predictor.may_grow else 0
    best = np.argsort(-scores, kind="stable")[: max(network.proposer.count, sure)]
    chosen = np.concatenate(cells)[best]

    table = {name: outputs[name] for name in ("table", "shapes")}
    squares = stages.in_chunks(stages.cut_segments, table, {"cells": chosen}, _MASKS_AT_ONCE)
    places = mask_squares(chosen, network.levels, network.segment_heads.windows)
    places = frame.restore(places - network.conventions.end_shift, network.conventions)
    masks = [paste_mask(*pair, frame.shape) for pair in zip(squares["masks"], places, strict=True)]
    boxes = np.array([mask.box for mask in masks], np.float32)
    return _result(frame, boxes, scores[best], masks).select((box_sides(boxes) > 0).all(axis=1))


def _result(frame: Frame, boxes: np.ndarray, logits: np.ndarray, masks: list | None) -> Result:
    class_ids = np.ones(len(boxes), np.int32)
    return Result(frame.shape, boxes, class_ids, expit(logits), masks, ONE_CLASS["CLASS_NAMES"])

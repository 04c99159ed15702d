"""Detecting in one prepared image, at a cost that follows what is in it."""

import warnings
from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.config import Config
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.inference.pasting import paste_mask
from mrcnn_fpn.inference.preparation import Frame
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.stages import Stages, pad_rows
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.boxes import box_sides
from mrcnn_fpn.ops.selection import Scored

# The proposal budget doubles while its last proposal is confident and confident detections have
# fewer proposals each than this.
_PROPOSALS_PER_OBJECT = 10
_CONFIDENT = 0.5
_LEAST_CANDIDATES = 1024
_BOXES_AT_ONCE, _MASKS_AT_ONCE = 1000, 128


class Predictor:
    """Runs a network's stages under the settings that it was made with. Threads may share one."""

    def __init__(self, network: Network, config: Config) -> None:
        network.configure(config)
        self.network, self.stages = network, Stages(network)
        self._may_grow = config.POST_NMS_ROIS_INFERENCE is None
        self._cap = config.DETECTION_MAX_INSTANCES

    def detect(self, frame: Frame, min_score: float, class_names: Sequence[str]) -> Result:
        features = self.features(frame)
        found = self._find(frame, features, min(min_score, _CONFIDENT))
        conventions = self.network.conventions
        boxes = frame.restore_inside(found.boxes, conventions)
        drawn = np.rint(boxes) if conventions.framing == "matterport" else boxes
        keep = (found.scores >= min_score) & (box_sides(drawn) > 0).all(axis=1)
        if self._cap and np.count_nonzero(found.scores >= min_score) >= self._cap:
            warnings.warn(
                f"DETECTION_MAX_INSTANCES ({self._cap}) was reached; there may be more objects.",
                stacklevel=2,
            )
        masks = None
        if self.network.mask_head:
            squares = self.outline(features, found.boxes[keep], found.labels[keep])
            masks = [
                paste_mask(square, box, frame.shape, conventions.framing)
                for square, box in zip(squares, boxes[keep], strict=True)
            ]
        scores = found.scores[keep]
        return Result(frame.shape, boxes[keep], found.labels[keep], scores, masks, class_names)

    def features(self, frame: Frame) -> Tensors:
        canvas = np.array(frame.molded.shape[:2], np.float32)
        return {**self.stages.features({"images": frame.molded[None]}), "canvas": canvas}

    def propose(self, frame: Frame, features: Tensors, count: int) -> dict[str, np.ndarray]:
        """`count` rows of proposals with logits as scores, and the `entering_` rows before NMS."""
        inputs = {key: features[key] for key in (*self.stages.rpn_keys, "canvas")}
        anchors = self.network.anchors.boxes(frame.molded.shape[:2])
        if self.network.conventions.inclusive_ends:
            anchors = anchors - self.network.conventions.end_shift
        inputs |= {"anchors": anchors, "windows": self._windows(frame)}
        outputs = self.stages.propose(inputs, count=count)
        return {name: np.asarray(value)[0] for name, value in outputs.items()}

    def outline(self, features: Tensors, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[N, S, S] mask probabilities for [N, 4] boxes in the network's coordinates."""
        if not len(boxes):
            return np.zeros((0, 1, 1), np.float32)
        rows = {"boxes": boxes, "labels": labels}
        stages = self.stages
        return stages.in_chunks(stages.outline, _maps(features), rows, _MASKS_AT_ONCE)["masks"]

    def _windows(self, frame: Frame) -> np.ndarray:
        return (frame.window - self.network.conventions.end_shift)[None]

    def _find(self, frame: Frame, features: Tensors, min_score: float) -> Scored:
        """The detections, as arrays with no batch axis and no padding."""
        budget = self.network.proposer.count
        while True:
            proposals = self.propose(frame, features, budget)
            if not np.isfinite(proposals["entering_scores"][0]):
                raise WeightsError(
                    "The network's output is not finite. The weights are damaged, or overflow at "
                    "this PRECISION."
                )
            rois = proposals["boxes"][proposals["valid"]]
            found = self._classify(frame, features, rois, budget, min_score)
            crowded = np.count_nonzero(found.scores >= _CONFIDENT) * _PROPOSALS_PER_OBJECT > budget
            capped = self._cap is not None and len(found.scores) >= self._cap
            if not (self._may_grow and crowded and not capped and self._filled(proposals, budget)):
                return found
            budget *= 2

    def _filled(self, proposals: dict[str, np.ndarray], budget: int) -> bool:
        """Whether anchors that are more likely objects than not were cut off, before or by NMS."""
        if proposals["valid"][-1] and proposals["scores"][-1] > 0:
            return True
        proposer = self.network.proposer
        levels = proposals["entering_labels"][proposals["entering_scores"] > 0]
        if proposer.candidates or not len(levels):
            return False
        most = (
            np.bincount(levels).max() if proposer.conventions.proposals_per_level else len(levels)
        )
        return bool(most >= proposer.candidate_count(budget))

    def _classify(
        self, frame: Frame, features: Tensors, rois: np.ndarray, budget: int, min_score: float
    ) -> Scored:
        if not len(rois):
            return Scored(rois, np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(0, bool))
        stages = self.stages
        scored = stages.in_chunks(stages.classify, _maps(features), {"boxes": rois}, _BOXES_AT_ONCE)
        rows = {"rois": rois, "valid": np.ones(len(rois), bool), **scored}
        inputs = {name: pad_rows(values, budget)[None] for name, values in rows.items()}
        inputs |= {"windows": self._windows(frame), "min_score": np.asarray(min_score, np.float32)}

        qualified = np.count_nonzero(scored["probabilities"][:, 1:] >= min_score)
        enough = _LEAST_CANDIDATES
        while enough < qualified:
            enough *= 2
        # Under a cap, the best few candidates usually fill it, and the rest cannot change that.
        candidates = _LEAST_CANDIDATES if self._cap else enough
        while True:
            count = min(self._cap or candidates, candidates)
            outputs = stages.select(inputs, candidates=candidates, count=count)
            found = Scored(*(np.asarray(outputs[name])[0] for name in Scored._fields))
            if candidates >= enough or np.count_nonzero(found.valid) == self._cap:
                return Scored(*(part[found.valid] for part in found))
            candidates *= 2


def _maps(features: Tensors) -> Tensors:
    return {name: features[name] for name in ("table", "shapes", "canvas")}

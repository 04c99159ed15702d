"""Detecting in one prepared image, at a cost that follows what is in it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.config import Config
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.inference.budget import CONFIDENT, is_crowded, is_filled
from mrcnn_fpn.inference.pasting import paste_mask
from mrcnn_fpn.inference.preparation import Frame, has_extent
from mrcnn_fpn.inference.refinement import regressed, voted
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.stages import Stages, pad_rows
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.boxes import box_sides
from mrcnn_fpn.ops.selection import Scored

_LEAST_CANDIDATES = 1024
_BOXES_AT_ONCE, _MASKS_AT_ONCE = 1000, 128
# RoIs on a backbone's own map have several times the values.
_WIDE_ROIS_AT_ONCE = 64


class Predictor:
    """Runs a network's stages under the settings that it was made with. Threads may share one."""

    def __init__(self, network: Network, config: Config) -> None:
        network.configure(config)
        self.network, self.stages = network, Stages(network)
        self.may_grow = config.POST_NMS_ROIS_INFERENCE is None
        self._cap = config.DETECTION_MAX_INSTANCES
        self._iterations = config.BOX_ITERATIONS
        is_wide = config.PYRAMID in ("c4", "c5")
        self._boxes_at_once = _WIDE_ROIS_AT_ONCE if is_wide else _BOXES_AT_ONCE

    def detect(
        self,
        frame: Frame,
        min_score: float,
        class_names: Sequence[str],
        proposals: np.ndarray | None = None,
    ) -> Result:
        """`proposals` [N, 4], in the image's own pixels, take the place of an RPN's."""
        features, conventions = self.features(frame), self.network.conventions
        if proposals is None:
            found = self._find(frame, features, min(min_score, CONFIDENT))
        else:
            rois = _on_canvas(proposals, frame, conventions.end_shift)
            found = self._classify(frame, features, rois, _bucket(len(rois)), min_score)
        boxes = frame.restore_inside(found.boxes, conventions)
        keep = (found.scores >= min_score) & has_extent(boxes, conventions)
        warn_if_capped(int(np.count_nonzero(found.scores >= min_score)), self._cap)
        masks = None
        if self.network.mask_head:
            squares = self.outline(features, found.boxes[keep], found.labels[keep])
            masks = [
                paste_mask(square, box, frame.shape, conventions.framing)
                for square, box in zip(squares, boxes[keep], strict=True)
            ]
        scores = found.scores[keep]
        return Result(frame.shape, boxes[keep], found.labels[keep], scores, masks, class_names)

    def merge(self, results: Sequence[Result]) -> Result:
        """One result from several of the same image, such as at several scales."""
        return self._suppressed(results, self.network.selector.threshold, self._cap)

    def _suppressed(self, results: Sequence[Result], threshold: float, limit: int | None) -> Result:
        boxes, class_ids, scores = (
            np.concatenate([result[name] for result in results])
            for name in ("boxes", "class_ids", "scores")
        )
        masks = [mask for result in results for mask in result.box_masks or ()]
        joined = replace(results[0], boxes=boxes, class_ids=class_ids, scores=scores)
        joined = joined if joined.box_masks is None else replace(joined, box_masks=masks)
        groups = joined.class_ids * (not self.network.selector.class_agnostic)
        rows = {"rois": joined.boxes, "scores": joined.scores, "groups": groups}
        rows["valid"] = np.ones(joined.count, bool)
        inputs = {name: pad_rows(row, _bucket(joined.count))[None] for name, row in rows.items()}
        outputs = self.stages.suppress(inputs, threshold=threshold)
        return joined.select(np.asarray(outputs["index"])[np.asarray(outputs["kept"])][:limit])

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
        stages, most = self.stages, min(_MASKS_AT_ONCE, self._boxes_at_once)
        return stages.in_chunks(stages.outline, _maps(features), rows, most)["masks"]

    def _windows(self, frame: Frame) -> np.ndarray:
        return (frame.window - self.network.conventions.end_shift)[None]

    def _find(self, frame: Frame, features: Tensors, min_score: float) -> Scored:
        """The detections, as arrays with no batch axis and no padding."""
        budget = self.network.proposer.count
        while True:
            proposals = self.propose(frame, features, budget)
            require_finite(proposals["entering_scores"][0])
            rois = proposals["boxes"][proposals["valid"]]
            found = self._classify(frame, features, rois, budget, min_score)
            crowded = self.may_grow and is_crowded(found, budget, self._cap)
            if not (crowded and self.filled(proposals, budget)):
                return found
            budget *= 2

    def filled(self, proposals: dict[str, np.ndarray], budget: int, logit: float = 0.0) -> bool:
        """Whether anchors with an objectness over `logit` were cut off, before or by NMS."""
        entering, leaving = (
            Scored(*(proposals[prefix + name] for name in Scored._fields))
            for prefix in ("entering_", "")
        )
        return bool(is_filled(self.network.proposer, entering, leaving, budget, logit))

    def _classify(
        self, frame: Frame, features: Tensors, rois: np.ndarray, budget: int, min_score: float
    ) -> Scored:
        if not len(rois):
            return Scored(rois, np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(0, bool))
        stages, windows, units = self.stages, self._windows(frame), self.network.selector.units
        shared = {**_maps(features), "windows": windows}
        passes: list[dict[str, np.ndarray]] = []
        for _ in range(self._iterations):
            if passes:
                likeliest = passes[-1]["probabilities"][:, 1:].argmax(axis=1) + 1
                rois = regressed(passes[-1], likeliest, units, windows)
            scored = stages.in_chunks(stages.classify, shared, {"boxes": rois}, self._boxes_at_once)
            passes.append({"rois": rois, "valid": np.ones(len(rois), bool), **scored})
        require_finite(scored["probabilities"][0])
        if len(passes) == 1:
            return self._select(frame, passes[0], budget, min_score)
        rows = {name: np.concatenate([each[name] for each in passes]) for name in passes[0]}
        return voted(
            self._select(frame, rows, budget * len(passes), min_score), rows, units, windows
        )

    def _select(
        self, frame: Frame, rows: dict[str, np.ndarray], budget: int, min_score: float
    ) -> Scored:
        inputs = {name: pad_rows(values, budget)[None] for name, values in rows.items()}
        inputs |= {"windows": self._windows(frame), "min_score": np.asarray(min_score, np.float32)}

        qualified = np.count_nonzero(rows["probabilities"][:, 1:] >= min_score)
        enough = _bucket(int(qualified))
        # Under a cap, the best few candidates usually fill it, and the rest cannot change that.
        candidates = _LEAST_CANDIDATES if self._cap else enough
        while True:
            count = min(self._cap or candidates, candidates)
            outputs = self.stages.select(inputs, candidates=candidates, count=count)
            found = Scored(*(np.asarray(outputs[name])[0] for name in Scored._fields))
            if candidates >= enough or np.count_nonzero(found.valid) == self._cap:
                return Scored(*(part[found.valid] for part in found))
            candidates *= 2


def warn_if_capped(count: int, cap: int | None) -> None:
    if cap and count >= cap:
        message = f"DETECTION_MAX_INSTANCES ({cap}) was reached; there may be more objects."
        warnings.warn(message, stacklevel=3)


def require_finite(outputs: np.ndarray) -> None:
    if not np.isfinite(outputs).all():
        raise WeightsError(
            "The network's output is not finite. The weights are damaged, or overflow at this "
            "PRECISION."
        )


def _bucket(count: int) -> int:
    """A size to compile for that holds `count` rows."""
    return max(_LEAST_CANDIDATES, 1 << (count - 1).bit_length())


def _on_canvas(boxes: np.ndarray, frame: Frame, shift: np.ndarray) -> np.ndarray:
    """[N, 4] boxes from the image's own pixels to the network's coordinates."""
    factors = np.tile(box_sides(frame.window) / frame.shape, 2)
    return (boxes * factors + np.tile(frame.window[:2], 2) - shift).astype(np.float32)


def _maps(features: Tensors) -> Tensors:
    return {name: features[name] for name in ("table", "shapes", "canvas")}

"""Detection's compiled stages. Between them, the host sizes the next one to what was found."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from mrcnn_fpn.backend.compiling import Compiled, Tensors, has_free_shapes
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.nms import suppress
from mrcnn_fpn.ops.pooling import FeatureTable
from mrcnn_fpn.ops.types import Tensor


class Stages:
    """Each stage takes and gives a dict of tensors, for one image.

    The outputs of `features` stay on the device; later stages take the parts of them they need.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self.exact_counts = has_free_shapes(network.xla)
        levels = range(len(network.levels) if network.rpn else 0)
        self.rpn_keys = [f"{name}{level}" for name in ("logits", "deltas") for level in levels]
        varying = {"images": (1, 2), "anchors": (0,), "table": (0,), "boxes": (0,), "labels": (0,)}
        varying |= dict.fromkeys(self.rpn_keys, (1,)) | {"cells": (0,)}
        variables = network.model.variables
        self._all = [
            Compiled(function, xla=network.xla, varying=varying, reads=reads)
            for function, reads in (
                (self._features, variables),
                (self._propose, ()),
                (self._classify, variables),
                (self._select, ()),
                (self._outline, variables),
                (self._score_segments, variables),
                (self._cut_segments, variables),
                (self._suppress, ()),
            )
        ]
        self.features, self.propose, self.classify, self.select, self.outline = self._all[:5]
        self.score_segments, self.cut_segments, self.suppress = self._all[5:]

    @property
    def compilations(self) -> int:
        return sum(stage.compilations for stage in self._all)

    def _features(self, inputs: Tensors) -> Tensors:
        """`images` [1, H, W, C] to the feature table and the RPN's outputs on each level."""
        network = self._network
        maps, logits, deltas = network.features(inputs["images"]), [], []
        if network.rpn:
            logits, deltas = network.rpn(network.rpn_maps(inputs["images"], maps))
        table = FeatureTable.of(maps[: len(network.box_pool.levels)])
        rpn = dict(zip(self.rpn_keys, [*logits, *deltas], strict=True))
        return {"table": table.values, "shapes": table.shapes, **rpn}

    def _propose(self, inputs: Tensors, count: int) -> Tensors:
        """The RPN's outputs to `count` proposals, and the refined anchors they were picked from."""
        rpn, half = [inputs[key] for key in self.rpn_keys], len(self.rpn_keys) // 2
        entering, proposals = self._network.proposer.propose(
            rpn[:half], rpn[half:], inputs["anchors"], inputs["windows"], inputs["canvas"], count
        )
        before = {f"entering_{name}": value for name, value in entering._asdict().items()}
        return {**proposals._asdict(), **before}

    def _classify(self, inputs: Tensors) -> Tensors:
        """`boxes` [M, 4] to class `probabilities` [M, K] and `deltas` [M, K, 4]."""
        logits, deltas = self._network.classify(*_rois(inputs), inputs)
        deltas = ops.reshape(deltas, (-1, logits.shape[-1], 4))
        return {"probabilities": ops.softmax(logits), "deltas": deltas}

    def _select(self, inputs: Tensors, candidates: int, count: int) -> Tensors:
        names = ("rois", "valid", "probabilities", "deltas", "windows", "min_score")
        given = {name: inputs[name] for name in names}
        return self._network.selector.select(**given, candidates=candidates, count=count)._asdict()

    def _outline(self, inputs: Tensors) -> Tensors:
        """`boxes` [M, 4] of the classes `labels` [M] to `masks` [M, S, S] of probabilities."""
        assert self._network.mask_head
        pooled = self._network.mask_pool.pool(*_rois(inputs), inputs["canvas"])
        return {"masks": ops.sigmoid(self._network.mask_head.logits(pooled, inputs["labels"]))}

    def _score_segments(self, inputs: Tensors) -> Tensors:
        """`images` to a table of all levels, and each level's score logits [1, h, w, windows]."""
        assert self._network.segment_heads
        maps = self._network.features(inputs["images"])
        scores = {f"scores{i}": level for i, level in enumerate(self._network.segment_heads(maps))}
        table = FeatureTable.of(maps)
        return {"table": table.values, "shapes": table.shapes, **scores}

    def _cut_segments(self, inputs: Tensors) -> Tensors:
        """`cells` [M, (level index, row, column, window index)] to `masks` [M, S, S]."""
        assert self._network.segment_heads
        table = FeatureTable(inputs["table"], inputs["shapes"])
        _, logits = self._network.segment_heads.at(
            table, ops.pad(inputs["cells"], [(0, 0), (1, 0)])
        )
        return {"masks": ops.sigmoid(logits)}

    def _suppress(self, inputs: Tensors, threshold: float) -> Tensors:
        """The `index` [1, N] of the `rois` that survive NMS within their `groups`, where `kept`."""
        rois, scores, valid = inputs["rois"], inputs["scores"], inputs["valid"]
        index, kept = suppress(rois, scores, valid, threshold, rois.shape[1], inputs["groups"])
        return {"index": index, "kept": kept}

    def in_chunks(
        self, stage: Compiled, shared: Tensors, rows: Mapping[str, np.ndarray], most: int
    ) -> dict[str, np.ndarray]:
        """Run a stage on one or more rows, `most` at a time, padded to a few sizes."""
        total, parts = len(next(iter(rows.values()))), []
        for start in range(0, total, most):
            count = min(most, total - start)
            size = -(-count // 4) * 4 if self.exact_counts else max(most // 8, 1)
            chunk = {
                name: pad_rows(values[start : start + count], size if count <= size else most)
                for name, values in rows.items()
            }
            outputs = stage({**shared, **chunk})
            parts.append({name: np.asarray(value)[:count] for name, value in outputs.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _rois(inputs: Tensors) -> tuple[FeatureTable, Tensor, Tensor]:
    """The table, the `boxes`, and the image that each lies on."""
    table, boxes = FeatureTable(inputs["table"], inputs["shapes"]), inputs["boxes"]
    return table, boxes, ops.zeros_like(boxes[:, 0], dtype="int32")


def pad_rows(values: np.ndarray, size: int) -> np.ndarray:
    padded = np.zeros((size, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded

"""Detection's compiled stages. Between them, the host sizes the next one to what was found."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from mrcnn_fpn.backend.compiling import Compiled, Tensors, has_free_shapes
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.pooling import FeatureTable


class Stages:
    """Each stage takes and gives a dict of tensors, for one image.

    The outputs of `features` stay on the device; later stages take the parts of them they need.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self.exact_counts = has_free_shapes(network.xla)
        levels = range(len(network.levels))
        self.rpn_keys = [f"{name}{level}" for name in ("logits", "deltas") for level in levels]
        varying = {"images": (1, 2), "anchors": (0,), "table": (0,), "boxes": (0,), "labels": (0,)}
        varying |= dict.fromkeys(self.rpn_keys, (1,))
        variables = network.model.variables
        self.features, self.propose, self.classify, self.select, self.outline = self._all = [
            Compiled(function, xla=network.xla, varying=varying, reads=reads)
            for function, reads in (
                (self._features, variables),
                (self._propose, ()),
                (self._classify, variables),
                (self._select, ()),
                (self._outline, variables),
            )
        ]

    @property
    def compilations(self) -> int:
        return sum(stage.compilations for stage in self._all)

    def _features(self, inputs: Tensors) -> Tensors:
        """`images` [1, H, W, C] to the feature table and the RPN's outputs on each level."""
        maps = self._network.trunk(inputs["images"])
        logits, deltas = self._network.rpn(maps)
        table = FeatureTable.of(maps[: len(self._network.box_pool.levels)])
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
        logits, deltas = self._network.box_head(self._pooled(inputs, "box_pool"))
        deltas = ops.reshape(deltas, (-1, logits.shape[-1], 4))
        return {"probabilities": ops.softmax(logits), "deltas": deltas}

    def _select(self, inputs: Tensors, candidates: int, count: int) -> Tensors:
        names = ("rois", "valid", "probabilities", "deltas", "windows", "min_score")
        selector = self._network.selector
        return selector.select(*(inputs[name] for name in names), candidates, count)._asdict()

    def _outline(self, inputs: Tensors) -> Tensors:
        """`boxes` [M, 4] of the classes `labels` [M] to `masks` [M, S, S] of probabilities."""
        assert self._network.mask_head
        logits = self._network.mask_head.logits(self._pooled(inputs, "mask_pool"), inputs["labels"])
        return {"masks": ops.sigmoid(logits)}

    def _pooled(self, inputs: Tensors, pool: str) -> Tensors:
        table, boxes = FeatureTable(inputs["table"], inputs["shapes"]), inputs["boxes"]
        images = ops.zeros_like(boxes[:, 0], dtype="int32")
        return getattr(self._network, pool).pool(table, boxes, images, inputs["canvas"])

    def in_chunks(
        self, stage: Compiled, shared: Tensors, rows: Mapping[str, np.ndarray], most: int
    ) -> dict[str, np.ndarray]:
        """Run a stage on one or more rows, `most` at a time, padded to a few sizes."""
        total, parts = len(rows["boxes"]), []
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


def pad_rows(values: np.ndarray, size: int) -> np.ndarray:
    padded = np.zeros((size, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded

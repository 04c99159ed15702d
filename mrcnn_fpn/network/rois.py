"""The weightless layers between the heads.

Each has a method in the network's own coordinates, which training and detection use, and a `call`
on Matterport's normalised boxes and image metadata, which `model.keras_model` uses.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras
from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.layers import Shape, register
from mrcnn_fpn.ops.boxes import pixel_boxes, unit_boxes
from mrcnn_fpn.ops.max_pooling import pyramid_roi_max_pool
from mrcnn_fpn.ops.pooling import FeatureTable, pyramid_roi_align
from mrcnn_fpn.ops.selection import Scored, best_anchors, best_classes
from mrcnn_fpn.ops.types import Tensor

# Anchors that enter NMS for each proposal that leaves it, when all levels compete.
_CANDIDATES_PER_PROPOSAL = 6


class _BoxLayer(keras.layers.Layer):
    """Computes in float32, as half precision is too coarse for pixel coordinates."""

    SETTINGS: dict[str, Any] = {}

    def __init__(self, conventions: Conventions | dict[str, Any], **kwargs: Any) -> None:
        settings = {name: kwargs.pop(name, value) for name, value in self.SETTINGS.items()}
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        self.conventions = (
            Conventions(**conventions) if isinstance(conventions, dict) else conventions
        )
        self.configure(**settings)

    def configure(self, **settings: Any) -> None:
        for name, value in settings.items():
            setattr(self, name, value)

    def _frame(self, meta: Tensor) -> tuple[Tensor, Tensor]:
        """The canvas [2] and the windows [B, 4] that image metadata holds."""
        return meta[0, 4:6], meta[:, 7:11] - self.conventions.end_shift

    def _from_unit(self, boxes: Tensor, canvas: Tensor) -> Tensor:
        return pixel_boxes(boxes, canvas, ops) - self.conventions.end_shift

    def _to_unit(self, found: Scored, canvas: Tensor) -> Tensor:
        boxes = unit_boxes(found.boxes + self.conventions.end_shift, canvas, ops)
        return ops.where(found.valid[..., None], boxes, 0.0)

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self.SETTINGS}
        return {**super().get_config(), "conventions": asdict(self.conventions), **settings}


@register
class ProposalLayer(_BoxLayer):
    """The RPN's outputs to at most `count` proposals."""

    SETTINGS = {"count": 1000, "candidates": None, "threshold": 0.7, "units": (0.1, 0.1, 0.2, 0.2)}

    def candidate_count(self, count: int) -> int:
        per_level = self.conventions.proposals_per_level
        return self.candidates or count * (1 if per_level else _CANDIDATES_PER_PROPOSAL)

    def propose(
        self,
        logits: Sequence[Tensor],
        deltas: Sequence[Tensor],
        anchors: Tensor,
        windows: Tensor,
        canvas: Tensor,
        count: int,
    ) -> tuple[Scored, Scored]:
        """The refined anchors that enter NMS and the `count` that leave it, scored by logits."""
        rules = self.conventions
        if rules.proposals_on_canvas:
            windows = (ops.concatenate([canvas * 0, canvas]) - rules.end_shift)[None]
        entering = best_anchors(
            logits,
            deltas,
            anchors,
            windows,
            count=self.candidate_count(count),
            units=self.units,
            conventions=rules,
        )
        by_level = rules.proposals_per_level
        return entering, entering.suppressed(self.threshold, count, by_label=by_level)

    def call(
        self, logits: Sequence[Tensor], deltas: Sequence[Tensor], anchors: Tensor, meta: Tensor
    ) -> Tensor:
        canvas, windows = self._frame(meta)
        anchors = self._from_unit(anchors[0], canvas)
        _, proposals = self.propose(logits, deltas, anchors, windows, canvas, self.count)
        return self._to_unit(proposals, canvas)

    def compute_output_spec(self, *_: Any, **__: Any) -> Tensor:
        return keras.KerasTensor((None, None, 4))


@register
class PyramidROIAlign(_BoxLayer):
    """RoIs to [size, size, C] features, each from the level that suits its area."""

    SETTINGS = {"size": 7, "levels": (2, 3, 4, 5), "pooling": "align"}

    def pool(self, table: FeatureTable, rois: Tensor, images: Tensor, canvas: Tensor) -> Tensor:
        """[M, 4] RoIs on [M] images to [M, size, size, C]."""
        function = pyramid_roi_max_pool if self.pooling == "max" else pyramid_roi_align
        return function(
            table,
            rois,
            images,
            canvas,
            levels=self.levels,
            size=self.size,
            conventions=self.conventions,
        )

    def call(self, rois: Tensor, meta: Tensor, maps: Sequence[Tensor]) -> Tensor:
        canvas, _ = self._frame(meta)
        batch, count, _ = ops.shape(rois)
        flat = ops.reshape(self._from_unit(rois[..., :4], canvas), (-1, 4))
        images = ops.arange(batch * count, dtype="int32") // count
        pooled = self.pool(FeatureTable.of(maps), flat, images, canvas)
        return ops.reshape(pooled, (batch, count, *pooled.shape[1:]))

    def compute_output_spec(self, rois: Tensor, meta: Tensor, maps: Sequence[Tensor]) -> Tensor:
        return keras.KerasTensor((None, None, self.size, self.size, maps[0].shape[-1]))


@register
class WholeImage(_BoxLayer):
    """Image metadata to one RoI for each image, which holds all of it."""

    def call(self, meta: Tensor) -> Tensor:
        return unit_boxes(meta[:, None, 7:11], self._frame(meta)[0], ops)

    def compute_output_spec(self, meta: Tensor) -> Tensor:
        return keras.KerasTensor((None, 1, 4))


@register
class DetectionLayer(_BoxLayer):
    """The box head's outputs to at most `count` rows of (y1, x1, y2, x2, class, score)."""

    SETTINGS = {
        "count": 100,
        "min_score": 0.7,
        "threshold": 0.3,
        "class_agnostic": False,
        "units": (0.1, 0.1, 0.2, 0.2),
    }

    def select(
        self,
        rois: Tensor,
        valid: Tensor,
        probabilities: Tensor,
        deltas: Tensor,
        windows: Tensor,
        min_score: Tensor,
        candidates: int,
        count: int,
    ) -> Scored:
        """The best `count` detections among the best `candidates` pairs of RoI and class."""
        entering = best_classes(
            rois,
            valid,
            probabilities,
            deltas,
            windows,
            min_score,
            count=candidates,
            units=self.units,
            conventions=self.conventions,
        )
        by_class = not self.class_agnostic
        return entering.suppressed(self.threshold, count, by_label=by_class)

    def call(self, rois: Tensor, probabilities: Tensor, deltas: Tensor, meta: Tensor) -> Tensor:
        canvas, windows = self._frame(meta)
        boxes, valid = self._from_unit(rois, canvas), ops.any(rois != 0, axis=-1)
        candidates = max(4096, 4 * self.count)
        found = self.select(
            boxes, valid, probabilities, deltas, windows, self.min_score, candidates, self.count
        )
        columns = ops.stack([ops.cast(found.labels, "float32"), found.scores], axis=-1)
        return ops.concatenate([self._to_unit(found, canvas), columns], axis=-1)

    def compute_output_spec(self, *_: Any, **__: Any) -> Tensor:
        return keras.KerasTensor((None, None, 6))


@register
class JoinLevels(keras.layers.Layer):
    """Per-level RPN outputs as one float32 tensor; logits become (background, object) chances."""

    def call(self, levels: Sequence[Tensor]) -> Tensor:
        joined = ops.concatenate(levels, axis=1)
        if len(joined.shape) == 3:
            return joined
        return ops.sigmoid(ops.stack([-joined, joined], axis=-1))

    def compute_output_shape(self, levels_shape: Sequence[Shape]) -> Shape:
        return None, None, 4 if len(levels_shape[0]) == 3 else 2


@register
class PerClass(keras.layers.Layer):
    """[..., K * 4] deltas as [..., K, 4]."""

    def call(self, deltas: Tensor) -> Tensor:
        return ops.reshape(deltas, (*ops.shape(deltas)[:-1], deltas.shape[-1] // 4, 4))

    def compute_output_shape(self, deltas_shape: Any) -> Shape:
        return (*deltas_shape[:-1], deltas_shape[-1] // 4, 4)

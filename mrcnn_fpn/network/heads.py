"""The three heads: objectness at anchors, and a class, box and mask for each RoI."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.layers import Conv, Deconv, Dense, Shape, place_corners, register
from mrcnn_fpn.ops.pooling import FeatureTable, gather_patches
from mrcnn_fpn.ops.types import Tensor


@register
class RPNHead(keras.layers.Layer):
    """Objectness and box deltas for `per_cell` anchors at every `step`-th cell of every level."""

    def __init__(
        self,
        width: int,
        per_cell: int,
        depth: int = 1,
        step: int = 1,
        suffix: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.per_cell, self.depth, self.step = width, per_cell, depth, step
        self.suffix, dtype = suffix, self.dtype_policy
        names = ["rpn_conv_shared", *(f"rpn_conv_shared{i}" for i in range(2, depth + 1))]
        self.hidden = [Conv(width, 3, relu=True, name=name + suffix, dtype=dtype) for name in names]
        self.logits = Conv(per_cell, spread=0.01, name=f"rpn_class_raw{suffix}", dtype=dtype)
        self.deltas = Conv(4 * per_cell, spread=0.001, name=f"rpn_bbox_pred{suffix}", dtype=dtype)

    def build(self, maps_shape: Sequence[Shape]) -> None:
        shape = maps_shape[0]
        for layer in self.hidden:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        self.logits.build(shape)
        self.deltas.build(shape)

    def call(self, maps: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """[B, h, w, C] maps to logits [B, n] and deltas [B, n, 4] for each."""
        logits, deltas = [], []
        for x in maps:
            for layer in self.hidden:
                x = layer(x)
            if self.step > 1:
                x = x[:, :: self.step, :: self.step]
            batch, rows, columns, _ = ops.shape(x)
            count = rows * columns * self.per_cell
            logits.append(ops.reshape(self.logits(x), (batch, count)))
            deltas.append(ops.reshape(self.deltas(x), (batch, count, 4)))
        return logits, deltas

    def at(self, table: FeatureTable, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """The same logits [M] and deltas [M, 4] at [M, (image, level index, row, column, shape)].

        Training takes its gradient here, at a few hundred anchors, not through whole maps.
        """
        x, inside = gather_patches(table, anchors[:, :4], 2 * self.depth + 1)
        for layer in self.hidden:
            inside = inside[:, 1:-1, 1:-1]
            x = layer.on_patches(x) * ops.cast(inside, self.compute_dtype)
        shape = ops.one_hot(anchors[:, 4], self.per_cell, dtype="float32")
        logits = ops.cast(self.logits.on_patches(x), "float32")[:, 0, 0]
        deltas = ops.reshape(ops.cast(self.deltas.on_patches(x), "float32"), (-1, self.per_cell, 4))
        return ops.sum(logits * shape, axis=1), ops.sum(deltas * shape[..., None], axis=1)

    def compute_output_shape(self, maps_shape: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        return [(s[0], None) for s in maps_shape], [(s[0], None, 4) for s in maps_shape]

    def get_config(self) -> dict[str, Any]:
        names = ("width", "per_cell", "depth", "step", "suffix")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@register
class RPNHeadPerLevel(keras.layers.Layer):
    """As `RPNHead(*arguments)`, with weights of its own on each of `levels`."""

    def __init__(
        self, levels: Sequence[int], arguments: tuple[int, int, int, int], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.levels, self.arguments = tuple(levels), tuple(arguments)
        self.heads = [
            RPNHead(*arguments, f"_p{k}", name=f"rpn_p{k}", dtype=self.dtype_policy) for k in levels
        ]

    def build(self, maps_shape: Sequence[Shape]) -> None:
        for head in self.heads:
            head.build(maps_shape)

    def call(self, maps: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        outputs = [head([level]) for head, level in zip(self.heads, maps, strict=True)]
        return [logits[0] for logits, _ in outputs], [deltas[0] for _, deltas in outputs]

    def at(self, table: FeatureTable, anchors: Tensor) -> tuple[Tensor, Tensor]:
        outputs = zip(*(head.at(table, anchors) for head in self.heads), strict=True)
        logits, deltas = (ops.stack(each, axis=1) for each in outputs)
        level = ops.one_hot(anchors[:, 1], len(self.heads), dtype="float32")
        return ops.sum(logits * level, axis=1), ops.sum(deltas * level[..., None], axis=1)

    def compute_output_shape(self, maps_shape: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        return self.heads[0].compute_output_shape(maps_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "levels": self.levels, "arguments": self.arguments}


@register
class OnEachRoI(keras.layers.Layer):
    """The backbone's last stage as a head on [..., h, w, C] RoIs, averaged over cells or not."""

    def __init__(self, stage: keras.Model | dict[str, Any], average: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        is_saved = isinstance(stage, dict)
        self.stage: Any = keras.saving.deserialize_keras_object(stage) if is_saved else stage
        self.average, self.built = average, True

    def call(self, rois: Tensor, training: bool = False) -> Tensor:
        x = self.stage(ops.reshape(rois, (-1, *rois.shape[-3:])), training=training)
        x = ops.mean(x, axis=(1, 2)) if self.average else x
        return ops.reshape(x, (*ops.shape(rois)[:-3], *x.shape[1:]))

    def compute_output_shape(self, rois_shape: Any) -> Shape:
        sides = () if self.average else (-(-side // 2) for side in rois_shape[-3:-1])
        return (*rois_shape[:-3], *sides, self.stage.output.shape[-1])

    def get_config(self) -> dict[str, Any]:
        stage = keras.saving.serialize_keras_object(self.stage)
        return {**super().get_config(), "stage": stage, "average": self.average}


@register
class WithContext(keras.layers.Layer):
    """Follows each of [B, N, D] RoIs' vectors with its image's [B, 1, D]."""

    def call(self, rois: Tensor, scene: Tensor) -> Tensor:
        return ops.concatenate([rois, scene + ops.zeros_like(rois)], axis=-1)

    def compute_output_shape(self, rois_shape: Any, scene_shape: Shape) -> Shape:
        return (*rois_shape[:-1], 2 * rois_shape[-1])


def _hidden(name: str, norm: str | None, conventions: Conventions, dtype: str) -> dict[str, Any]:
    return {
        "name": name,
        "relu": True,
        "norm_name": norm,
        "use_bias": conventions.bias_before_norm or not norm,
        "epsilon": conventions.norm_epsilon,
        "dtype": dtype,
    }


class BoxHead:
    """Pooled RoIs [..., 7, 7, C] to class logits [..., K] and deltas [..., K * 4], in float32.

    A backbone's `stage5` takes the place of the hidden layers.
    """

    def __init__(
        self,
        classes: int,
        width: int,
        channels: int,
        conventions: Conventions,
        dtype: str,
        stage5: keras.Model | None = None,
    ) -> None:
        def dense(index: int, axes: int) -> Dense:
            norm = f"mrcnn_class_bn{index}" if conventions.box_head == "dense_norm" else None
            return Dense(
                width, axes, **_hidden(f"mrcnn_class_conv{index}", norm, conventions, dtype)
            )

        self.hidden: list[keras.layers.Layer] = []
        self._with_context = WithContext(name="mrcnn_context", dtype=dtype)
        if stage5:
            self.hidden.append(OnEachRoI(stage5, True, name="mrcnn_class_stage5", dtype=dtype))
        elif conventions.box_head == "convolutional":
            for name in (f"mrcnn_class_tower{index}" for index in range(1, 5)):
                self.hidden.append(
                    Conv(channels, 3, **_hidden(name, f"{name}_bn", conventions, dtype))
                )
            self.hidden.append(dense(1, 3))
        else:
            self.hidden += [dense(1, 3), dense(2, 1)]
        self.logits = Dense(classes, spread=0.01, name="mrcnn_class_logits", dtype="float32")
        self.deltas = Dense(4 * classes, spread=0.001, name="mrcnn_bbox_fc", dtype="float32")

    def describe(self, x: Tensor, **mode: bool) -> Tensor:
        """The [..., D] vectors that the predictors read."""
        for layer in self.hidden:
            x = layer(x, **mode)
        return x

    def __call__(
        self, x: Tensor, context: Tensor | None = None, **mode: bool
    ) -> tuple[Tensor, Tensor]:
        """`context` is what `describe` says of each RoI's whole image."""
        x = self.describe(x, **mode)
        if context is not None:
            x = self._with_context(x, context)
        return self.logits(x), self.deltas(x)


@register
class MaskPredictor(Conv):
    """The last layer of the mask head: each class's probability at each cell."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.sigmoid(ops.cast(super().call(inputs), "float32"))

    def compute_output_spec(self, inputs: Tensor, training: bool = False) -> Tensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), "float32")

    def for_classes(self, cells: Tensor, class_ids: Tensor) -> Tensor:
        """[M, n, C] features to [M, n] float32 logits, each RoI's for its own class alone."""
        kernel, bias = self.folded(training=False)
        chosen = ops.take(ops.transpose(kernel[0, 0]), class_ids, axis=0)
        logits = ops.matmul(cells, chosen[..., None])[..., 0] + ops.take(bias, class_ids)[:, None]
        return ops.cast(logits, "float32")


class MaskHead:
    """Pooled RoIs to masks `enlargement` times their side.

    A backbone's `stage5` takes the place of the convolutions. It halves the side, which one more
    doubling makes up for.
    """

    def __init__(
        self,
        classes: int,
        width: int,
        enlargement: int,
        conventions: Conventions,
        dtype: str,
        stage5: keras.Model | None = None,
    ) -> None:
        def conv(index: int) -> Conv:
            norm = f"mrcnn_mask_bn{index}" if conventions.mask_norm else None
            return Conv(width, 3, **_hidden(f"mrcnn_mask_conv{index}", norm, conventions, dtype))

        doublings = range(2, round(math.log2(enlargement)) + (2 if stage5 else 1))
        names = ["mrcnn_mask_deconv", *(f"mrcnn_mask_deconv{index}" for index in doublings)]
        self.hidden: list[keras.layers.Layer] = (
            [OnEachRoI(stage5, False, name="mrcnn_mask_stage5", dtype=dtype)]
            if stage5
            else [conv(index) for index in range(1, 5)]
        )
        self.deconvs = [Deconv(width, relu=True, name=name, dtype=dtype) for name in names]
        self.predictor = MaskPredictor(classes, spread=0.01, name="mrcnn_mask", dtype=dtype)

    def __call__(self, x: Tensor) -> Tensor:
        """[..., 14, 14, C] to probabilities [..., 28, 28, K]."""
        for layer in (*self.hidden, *self.deconvs):
            x = layer(x)
        return self.predictor(x)

    def logits(self, x: Tensor, class_ids: Tensor, **mode: bool) -> Tensor:
        """[M, 14, 14, C] to [M, 28, 28] float32 logits, for each RoI's own class alone."""
        for layer in self.hidden:
            x = layer(x, **mode)
        for layer in self.deconvs[:-1]:
            x = layer(x)
        side, last = x.shape[1], self.deconvs[-1]
        # Cells move into place after the last layer, when each is one number instead of hundreds.
        cells = ops.reshape(last.corners(x), (-1, 4 * side * side, last.units))
        placed = place_corners(self.predictor.for_classes(cells, class_ids), side, 1)
        return ops.reshape(placed, (-1, 2 * side, 2 * side))

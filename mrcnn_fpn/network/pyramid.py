"""The feature pyramid (FPN, section 3)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.layers import Conv, Shape, register
from mrcnn_fpn.ops.types import Tensor


@register
class Upsample(keras.layers.Layer):
    """Nearest-neighbour doubling, cut to the size of a finer map.

    Written as copies, because the gradient of nearest resizing has lacked an XLA kernel.
    """

    def call(self, coarse: Tensor, fine: Tensor) -> Tensor:
        batch, rows, columns, channels = ops.shape(coarse)
        wide = ops.reshape(ops.concatenate([coarse] * 2, axis=-1), (batch, rows, -1))
        doubled = ops.reshape(
            ops.concatenate([wide] * 2, axis=-1), (batch, 2 * rows, 2 * columns, channels)
        )
        # Only sizes are read from `fine`.
        _, height, width, _ = ops.shape(fine)
        return ops.slice(doubled, (0, 0, 0, 0), (batch, height, width, channels))

    def compute_output_shape(self, coarse_shape: Shape, fine_shape: Shape) -> Shape:
        return (*fine_shape[:3], coarse_shape[-1])


@register
class Subsample(keras.layers.Layer):
    """Every second row and column."""

    def call(self, inputs: Tensor) -> Tensor:
        return inputs[:, ::2, ::2]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        return (batch, *(side and -(-side // 2) for side in sides), channels)


def pyramid(
    maps: Sequence[Tensor], width: int, conventions: Conventions, dtype: str
) -> dict[str, Tensor]:
    """Symbolic C2..C5 to P2..P6, with the terms of each merge as `lateral{k}` and `top_down{k}`."""

    def conv(name: str, size: int) -> Conv:
        options: dict[str, Any] = {}
        if conventions.pyramid_norm:
            options = {"norm_name": f"{name}_bn", "use_bias": conventions.bias_before_norm}
        return Conv(
            width, size, name=name, epsilon=conventions.norm_epsilon, dtype=dtype, **options
        )

    named, merged = {}, None
    for level in (5, 4, 3, 2):
        lateral = named[f"lateral{level}"] = conv(f"fpn_c{level}p{level}", 1)(maps[level - 2])
        if merged is None:
            merged = lateral
        else:
            above = Upsample(name=f"fpn_p{level + 1}upsampled", dtype=dtype)(merged, lateral)
            named[f"top_down{level}"] = above
            merged = keras.layers.Add(name=f"fpn_p{level}add", dtype=dtype)([lateral, above])
        named[f"P{level}"] = conv(f"fpn_p{level}", 3)(merged)
    named["P6"] = Subsample(name="fpn_p6", dtype=dtype)(named["P5"])
    return named

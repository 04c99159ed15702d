"""DeepMask-style heads, which say at each position how like an object it is, and its mask."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from mrcnn_fpn.network.layers import Conv, Shape, register
from mrcnn_fpn.ops.pooling import FeatureTable, gather_patches
from mrcnn_fpn.ops.types import Tensor

USUAL_WINDOWS = (5, 7)
# In strides, the longer side of the objects that each window finds (FPN, appendix A).
OBJECT_SCALES = {5: 8.0, 7: 8 * 2**0.5}
# A mask's square is this much larger than such an object.
_PADDING = 1.25


def mask_squares(cells: np.ndarray, levels: Sequence[int], windows: Sequence[int]) -> np.ndarray:
    """The [M, 4] pixels that the masks at [M, (level index, row, column, window index)] cover."""
    strides = 2.0 ** np.asarray(levels)[cells[:, :1]]
    scales = np.array([OBJECT_SCALES[window] for window in windows])[cells[:, 3:]]
    centres, half = (cells[:, 1:3] + 0.5) * strides, strides * scales * _PADDING / 2
    return np.concatenate([centres - half, centres + half], axis=1, dtype=np.float32)


@register
class SegmentHeads(keras.layers.Layer):
    """One head for each of `windows`, sliding over every level, with masks of `side`² cells."""

    def __init__(self, windows: Sequence[int], width: int, side: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.windows, self.width, self.side = tuple(windows), width, side

        def each(name: str, units: int, sliding: bool = False, **options: Any) -> list[Conv]:
            options["dtype"] = self.dtype_policy
            return [
                Conv(units, size if sliding else 1, name=f"segment_{name}{size}", **options)
                for size in windows
            ]

        self.hidden = each("conv", width, sliding=True, relu=True)
        self.scores = each("score", 1, spread=0.01)
        self.masks = each("mask", side * side, spread=0.01)

    def build(self, maps_shape: Sequence[Shape]) -> None:
        for hidden, *predictors in zip(self.hidden, self.scores, self.masks, strict=True):
            hidden.build(maps_shape[0])
            for layer in predictors:
                layer.build(hidden.compute_output_shape(maps_shape[0]))

    def call(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """[B, h, w, C] maps to float32 score logits [B, h, w, windows] for each."""
        heads = list(zip(self.hidden, self.scores, strict=True))
        levels = [[score(hidden(level)) for hidden, score in heads] for level in maps]
        return [ops.cast(ops.concatenate(scores, axis=-1), "float32") for scores in levels]

    def at(self, table: FeatureTable, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Score [M] and mask [M, side, side] logits at [M, (image, level, row, column, window)].

        Levels and windows go by index. No mask is computed anywhere else.
        """
        widest = max(self.windows)
        patches, _ = gather_patches(table, cells[:, :4], widest)
        chosen = ops.one_hot(cells[:, 4], len(self.windows), dtype="float32")
        outputs = 0.0
        for index, size in enumerate(self.windows):
            middle = slice((widest - size) // 2, (widest + size) // 2)
            x = self.hidden[index].on_patches(patches[:, middle, middle])
            both = [layers[index].on_patches(x)[:, 0, 0] for layers in (self.scores, self.masks)]
            outputs += ops.cast(ops.concatenate(both, axis=1), "float32") * chosen[:, index, None]
        scores, masks = ops.split(outputs, [1], axis=1)
        return scores[:, 0], ops.reshape(masks, (-1, self.side, self.side))

    def compute_output_spec(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [keras.KerasTensor((*level.shape[:3], len(self.windows))) for level in maps]

    def get_config(self) -> dict[str, Any]:
        names = ("windows", "width", "side")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

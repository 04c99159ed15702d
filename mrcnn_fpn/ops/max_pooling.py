"""Fast R-CNN's RoI max pooling, exactly, in shapes that compile.

A bin may span any number of cells. So it is covered with squares whose maxima are tabulated
beforehand, and a loop as long as the largest bin needs finds the best square for each channel.
"""

from collections.abc import Sequence

from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.ops.pooling import FeatureTable, assign_levels
from mrcnn_fpn.ops.types import Tensor

# Squares have sides up to 2 to this power. The level rule keeps bins small; one level cannot.
_DOUBLINGS_ON_A_PYRAMID, _DOUBLINGS_ON_ONE_LEVEL = 1, 3


def pyramid_roi_max_pool(
    table: FeatureTable,
    rois: Tensor,
    images: Tensor,
    canvas: Tensor,
    *,
    levels: Sequence[int],
    size: int,
    conventions: Conventions,
) -> Tensor:
    """As `pooling.pyramid_roi_align`, but the maximum of whole cells. An empty bin is 0."""
    level = assign_levels(rois, canvas, levels[0], levels[-1], conventions)
    first, shape = table.locate(images, level - levels[0])
    start, extent = _bins(rois / ops.cast(2**level, "float32")[:, None], shape, size)

    def per_bin(rows: Tensor, columns: Tensor) -> Tensor:
        return ops.reshape(rows[:, :, None] + columns[:, None, :], (-1,))

    nothing = ops.zeros_like(start[:, 0])
    corner = per_bin(first[:, None] + start[:, 0] * shape[:, 1:], start[:, 1])
    row_step = per_bin(nothing + shape[:, 1:], nothing)
    height, width = per_bin(extent[:, 0], nothing), per_bin(nothing, extent[:, 1])
    filled = (height > 0) & (width > 0)
    corner = ops.where(filled, corner, 0)
    height, width = ops.where(filled, height, 1), ops.where(filled, width, 1)

    doublings = _DOUBLINGS_ON_A_PYRAMID if len(levels) > 1 else _DOUBLINGS_ON_ONE_LEVEL
    squares = _square_maxima(table, doublings)
    shorter = ops.minimum(height, width)
    power = sum(ops.cast(shorter >= 2 << step, "int32") for step in range(doublings))
    # A shift, as TensorFlow's XLA turns a division by an integer `2**power` into zero.
    corner, side = corner + power * ops.shape(table.values)[0], ops.left_shift(1, power)
    across = (width + side - 1) // side
    count = across * ((height + side - 1) // side)
    fixed = ops.stop_gradient(squares)

    def look(turn: Tensor, best: Tensor, where: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The last square of a row or column moves back, to end where the bin does.
        down = ops.minimum(turn // across * side, height - side)
        rows = corner + down * row_step + ops.minimum(turn % across * side, width - side)
        values = ops.take(fixed, rows, axis=0)
        where = ops.where(values > best, rows[:, None], where)
        return turn + 1, ops.maximum(values, best), where

    best, turns = ops.take(fixed, corner, axis=0), ops.max(count)
    where = ops.zeros_like(best, dtype="int32") + corner[:, None]
    state = ops.convert_to_tensor(1, "int32"), best, where
    *_, where = ops.while_loop(lambda turn, *_: turn < turns, look, state)
    # Reading the winners again, outside the loop, is what gives them a gradient.
    channels = table.values.shape[-1]
    winners = where * channels + ops.arange(channels, dtype="int32")
    pooled = ops.cast(ops.take(ops.reshape(squares, (-1,)), winners, axis=0), "float32")
    return ops.reshape(ops.where(filled[:, None], pooled, 0.0), (-1, size, size, channels))


def _bins(boxes: Tensor, shape: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The first cell and the length [M, 2, size] of bins, for [M, 4] boxes on maps of `shape`."""
    ends = ops.cast(ops.sign(boxes) * ops.floor(ops.abs(boxes) + 0.5), "int32")[..., None]
    origin, cells = ends[:, :2], ops.maximum(ends[:, 2:] - ends[:, :2] + 1, 1)
    index = ops.arange(size, dtype="int32")
    start, end = (
        ops.minimum(ops.maximum(origin + offset, 0), shape[..., None])
        for offset in (index * cells // size, ((index + 1) * cells + size - 1) // size)
    )
    return start, end - start


def _square_maxima(table: FeatureTable, doublings: int) -> Tensor:
    """The table, then for sides 2, 4, ... the maximum of the square that starts at each cell.

    A square that overhangs its map holds nonsense, and no bin reads it.
    """
    rows = ops.arange(ops.shape(table.values)[0], dtype="int32")
    ends = ops.cumsum(ops.prod(table.shapes, axis=1))
    level = ops.sum(ops.cast(rows[:, None] >= ends, "int32"), axis=1)
    row_step, tables = ops.take(table.shapes[:, 2], level), [table.values]
    for power in range(doublings):
        values = tables[-1]
        for step in (1 << power, row_step * (1 << power)):
            beside = ops.take(values, ops.minimum(rows + step, ends[-1] - 1), axis=0)
            values = ops.maximum(values, beside)
        tables.append(values)
    return ops.concatenate(tables)

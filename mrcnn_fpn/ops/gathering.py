"""Picking rows out of tensors."""

from keras import ops

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.ops.types import Tensor

LOWEST = -1e30


def take_rows(values: Tensor, index: Tensor) -> Tensor:
    """values[b, index[b, i]]: [B, N, ...] and [B, M] give [B, M, ...]."""
    batch, count, *rest = ops.shape(values)
    flat = index + ops.arange(batch, dtype="int32")[:, None] * count
    return ops.take(ops.reshape(values, (-1, *rest)), flat, axis=0)


def top_scores(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best `count` of [B, N] scores and their indices, filled out with LOWEST at index 0.

    Where N is known and smaller, only N come back.
    """
    if scores.shape[1] is not None:
        return ops.top_k(scores, min(count, scores.shape[1]))
    best, index = ops.top_k(ops.pad(scores, [(0, 0), (0, count)], constant_values=LOWEST), count)
    return best, ops.where(best > LOWEST, index, 0)


def weighted_gather(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of a [cells, C] table's `rows` [M, K]: [M, C]. Only `table` has a gradient."""
    if kernels.in_use():
        return kernels.weighted_gather(table, rows, weights)
    picked = ops.cast(ops.take(table, rows, axis=0), "float32")
    return ops.sum(picked * ops.stop_gradient(weights)[..., None], axis=1)

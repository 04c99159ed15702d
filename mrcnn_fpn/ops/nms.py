"""Greedy non-maximum suppression, in shapes that compile."""

from keras import ops

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.ops.boxes import box_iou
from mrcnn_fpn.ops.gathering import LOWEST, take_rows
from mrcnn_fpn.ops.types import Tensor

_TILE = 256


def suppress(
    boxes: Tensor,
    scores: Tensor,
    valid: Tensor,
    threshold: float,
    limit: int,
    groups: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Keep the best boxes that overlap no better kept box by an IoU above `threshold`.

    Args:
        boxes: [B, N, 4], with no negative coordinate.
        scores: [B, N].
        valid: [B, N] bool, False for padding.
        groups: [B, N] int. Boxes of different groups do not suppress each other.

    Returns:
        [B, limit] indices, best first, and [B, limit] bool, False for padding.
    """
    if groups is not None:
        # Each group moves to a square of its own; a grid of squares keeps coordinates small.
        cell = ops.cast(ops.stack([groups // 16, groups % 16] * 2, axis=-1), "float32")
        boxes = boxes + cell * (ops.max(boxes) + 1)
    if kernels.in_use():
        return kernels.suppress(boxes, scores, valid, threshold, limit)

    size = -(-max(boxes.shape[1], limit) // _TILE) * _TILE
    extra = [(0, 0), (0, size - boxes.shape[1])]
    ranked, order = ops.top_k(
        ops.pad(ops.where(valid, scores, LOWEST), extra, constant_values=LOWEST), size
    )
    order = ops.where(ranked > LOWEST, order, 0)
    kept = _sweep(take_rows(boxes, order), ranked > LOWEST, threshold, limit)
    rank, position = ops.top_k(ops.where(kept, ops.arange(size, 0, -1, dtype="float32"), 0), limit)
    return ops.where(rank > 0, take_rows(order, position), 0), rank > 0


def _sweep(boxes: Tensor, alive: Tensor, threshold: float, limit: int) -> Tensor:
    """[B, N] bool for boxes sorted best first, right as far as the first `limit` survivors.

    A tile of boxes settles among itself, then removes what it overlaps further down.
    """
    size = boxes.shape[1]
    position, within = ops.arange(size, dtype="int32"), ops.arange(_TILE, dtype="int32")

    def unfinished(start: Tensor, alive: Tensor) -> Tensor:
        settled = ops.sum(ops.cast(alive & (position < start), "int32"), axis=1)
        return ops.any((settled < limit) & ops.any(alive & (position >= start), axis=1))

    def next_tile(start: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
        tile = start + within
        beats = box_iou(ops.take(boxes, tile, axis=1), boxes, ops) > threshold
        beats = beats & (tile[:, None] < position)
        entrants, inner = ops.take(alive, tile, axis=1), ops.take(beats, tile, axis=2)

        def settle(winners: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            after = entrants & ~ops.any(inner & winners[:, :, None], axis=1)
            return ops.reshape(after, ops.shape(winners)), ops.any(after != winners)

        winners, _ = ops.while_loop(
            lambda _, changed: changed, settle, (entrants, ops.convert_to_tensor(True))
        )
        after = alive & ~ops.any(beats & winners[:, :, None], axis=1)
        return start + _TILE, ops.reshape(after, ops.shape(alive))

    return ops.while_loop(unfinished, next_tile, (ops.convert_to_tensor(0, "int32"), alive))[1]

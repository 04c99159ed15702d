"""TensorFlow's own CPU kernels, for the few operations where they beat the portable form.

They are used only inside `enabled()`, which also means that shapes may depend on the data.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mrcnn_fpn.ops.types import Tensor

_IN_USE = ContextVar("kernels_in_use", default=False)
_EXPORTING = ContextVar("exporting", default=False)


def in_use() -> bool:
    return _IN_USE.get()


@contextmanager
def enabled(on: bool = True) -> Iterator[None]:
    token = _IN_USE.set(on)
    try:
        yield
    finally:
        _IN_USE.reset(token)


@contextmanager
def exporting() -> Iterator[None]:
    """As `enabled`, less the kernels that other runtimes lack."""
    token = _EXPORTING.set(True)
    try:
        with enabled():
            yield
    finally:
        _EXPORTING.reset(token)


def is_exporting() -> bool:
    return _EXPORTING.get()


def suppress(
    boxes: Tensor, scores: Tensor, valid: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """As `ops.nms.suppress`; the batch size must be known."""
    import tensorflow as tf

    chosen, counts = zip(
        *(
            tf.raw_ops.NonMaxSuppressionV4(
                boxes=image_boxes,
                scores=image_scores,
                max_output_size=limit,
                iou_threshold=threshold,
                score_threshold=-1e30,
                pad_to_max_output_size=True,
            )
            for image_boxes, image_scores in zip(
                tf.unstack(boxes), tf.unstack(tf.where(valid, scores, -2e30)), strict=True
            )
        ),
        strict=True,
    )
    return tf.stack(chosen), tf.sequence_mask(tf.stack(counts), limit)


def weighted_gather(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """As `ops.gathering.weighted_gather`, as one sparse matrix product in float32."""
    import tensorflow as tf

    if is_exporting():
        # One tap at a time, as all at once would take many times the output's memory.
        total = 0.0
        for tap_rows, tap_weights in zip(
            tf.unstack(rows, axis=1), tf.unstack(weights, axis=1), strict=True
        ):
            total += tf.gather(table, tap_rows) * tap_weights[:, None]
        return total

    count, taps = tf.shape(rows)[0], rows.shape[1]
    outputs = tf.range(count * taps) // taps
    positions = tf.cast(tf.stack([outputs, tf.reshape(rows, [-1])], axis=1), tf.int64)
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=positions,
        values=tf.stop_gradient(tf.reshape(weights, [-1])),
        dense_shape=tf.cast([count, tf.shape(table)[0]], tf.int64),
    )

    @tf.custom_gradient
    def multiply(values: Tensor) -> tuple[Tensor, Any]:
        def backward(upstream: Tensor) -> Tensor:
            # With `transpose_a` instead, threads' sums would differ from run to run.
            transposed = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
            gradient = tf.raw_ops.SparseMatrixMatMul(a=transposed, b=upstream)
            return tf.ensure_shape(gradient, values.shape)

        return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=values), backward

    return tf.ensure_shape(multiply(table), [rows.shape[0], table.shape[1]])


def adam_update(
    variable: Any,
    moments: tuple[Any, Any],
    gradient: Tensor,
    rate: Tensor,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """One Adam step in one pass over memory. `rate` includes the bias correction."""
    import tensorflow as tf

    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=moments[0].value.handle,
        v=moments[1].value.handle,
        beta1_power=0.0,
        beta2_power=0.0,
        lr=rate,
        beta1=betas[0],
        beta2=betas[1],
        epsilon=epsilon,
        grad=gradient,
    )

"""The losses: each sample's error, and their mean."""

import numpy as np
from keras import ops

from mrcnn_fpn.ops.types import Tensor

# Box errors count in these units, whatever units the weights predict in.
RPN_ERROR_UNITS = np.full(4, 0.5, np.float32)
HEAD_ERROR_UNITS = np.array([0.1, 0.1, 0.2, 0.2], np.float32)
_QUADRATIC_UP_TO = 1 / 9


def image_mean(errors: Tensor, counted: Tensor, images: Tensor, batch_size: int) -> Tensor:
    """The mean over a batch's images of each one's mean of [M] `errors`, or 0 if none is `counted`.

    A batch's loss is thus the mean of its parts' losses, however devices share it.
    """
    belongs = counted[:, None] & (images[:, None] == np.arange(batch_size, dtype=np.int32))
    totals = ops.sum(ops.where(belongs, errors[:, None], 0.0), axis=0)
    return ops.mean(totals / ops.maximum(ops.sum(ops.cast(belongs, "float32"), axis=0), 1))


def _log_loss(targets: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - logits * targets


def objectness_errors(
    logits: Tensor, labels: Tensor, fully_labelled: Tensor
) -> tuple[Tensor, Tensor]:
    """Errors of [M] logits against `labels` of 1, 0, or -1 for none; and which of them count.

    Where an image is not `fully_labelled` [M], what looks like an object may be one.
    """
    doubtful = (labels == 0) & ~fully_labelled & (logits > 0)
    return _log_loss(labels, logits), (labels >= 0) & ~doubtful


def class_errors(logits: Tensor, class_ids: Tensor, labelled: Tensor) -> Tensor:
    """Cross-entropy of [M, K] logits. Background may also be a class that is not `labelled`."""
    allowed = ops.arange(logits.shape[-1], dtype="int32") == class_ids[:, None]
    allowed = allowed | (~labelled & (class_ids[:, None] == 0))
    right = ops.logsumexp(ops.where(allowed, logits, -1e9), axis=-1)
    return ops.logsumexp(logits, axis=-1) - right


def box_errors(deltas: Tensor, targets: Tensor, positive: Tensor, units: np.ndarray) -> Tensor:
    """[M] smooth L1 errors of [M, 4] deltas, given as shares of the anchor's or RoI's size."""
    size = ops.abs(ops.where(positive[:, None], deltas - targets, 0.0) / units)
    near = ops.minimum(size, _QUADRATIC_UP_TO)
    return ops.mean(near * near / (2 * _QUADRATIC_UP_TO) + size - near, axis=-1)


def mask_errors(logits: Tensor, targets: Tensor) -> Tensor:
    """[M] errors of [M, S, S] logits for the true class, against targets from 0 to 1."""
    return ops.mean(_log_loss(targets, logits), axis=(1, 2))

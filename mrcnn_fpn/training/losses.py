"""The five losses, each a mean over what it applies to, and 0 where that is nothing."""

import numpy as np
from keras import ops

from mrcnn_fpn.ops.types import Tensor

# Box errors count in these units, whatever units the weights predict in.
_RPN_ERROR_UNITS = np.full(4, 0.5, np.float32)
_HEAD_ERROR_UNITS = np.array([0.1, 0.1, 0.2, 0.2], np.float32)
_QUADRATIC_UP_TO = 1 / 9


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return ops.sum(ops.where(mask, values, 0.0)) / ops.maximum(
        ops.sum(ops.cast(mask, "float32")), 1
    )


def _log_loss(targets: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - logits * targets


def _smooth_l1(errors: Tensor) -> Tensor:
    """[M, 4] errors to [M]."""
    size = ops.abs(errors)
    near = ops.minimum(size, _QUADRATIC_UP_TO)
    return ops.mean(near * near / (2 * _QUADRATIC_UP_TO) + size - near, axis=-1)


def rpn_class_loss(logits: Tensor, labels: Tensor, fully_labelled: Tensor) -> Tensor:
    """[M] logits against `labels` of 1, 0, or -1 for none.

    Where an image is not `fully_labelled` [M], what looks like an object may be one.
    """
    doubtful = (labels == 0) & ~fully_labelled & (logits > 0)
    return masked_mean(_log_loss(labels, logits), (labels >= 0) & ~doubtful)


def rpn_box_loss(deltas: Tensor, targets: Tensor, positive: Tensor) -> Tensor:
    """[M, 4] deltas, as shares of the anchor's size."""
    return masked_mean(_smooth_l1((deltas - targets) / _RPN_ERROR_UNITS), positive)


def class_loss(logits: Tensor, class_ids: Tensor, labelled: Tensor, used: Tensor) -> Tensor:
    return masked_mean(class_errors(logits, class_ids, labelled), used)


def class_errors(logits: Tensor, class_ids: Tensor, labelled: Tensor) -> Tensor:
    """Cross-entropy of [M, K] logits. Background may also be a class that is not `labelled`."""
    allowed = ops.arange(logits.shape[-1], dtype="int32") == class_ids[:, None]
    allowed = allowed | (~labelled & (class_ids[:, None] == 0))
    right = ops.logsumexp(ops.where(allowed, logits, -1e9), axis=-1)
    return ops.logsumexp(logits, axis=-1) - right


def box_loss(deltas: Tensor, targets: Tensor, positive: Tensor) -> Tensor:
    return masked_mean(box_errors(deltas, targets, positive), positive)


def box_errors(deltas: Tensor, targets: Tensor, positive: Tensor) -> Tensor:
    """[M, 4] deltas for the true class, as shares of the RoI's size."""
    errors = ops.where(positive[:, None], deltas - targets, 0.0)
    return _smooth_l1(errors / _HEAD_ERROR_UNITS)


def mask_loss(logits: Tensor, targets: Tensor, used: Tensor) -> Tensor:
    """[M, S, S] logits for the true class against targets from 0 to 1."""
    return masked_mean(ops.mean(_log_loss(targets, logits), axis=(1, 2)), used)

"""Online hard example mining (Shrivastava et al., 2016): learn from the RoIs that fare worst."""

from collections.abc import Callable

from keras import ops

from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.ops.gathering import take_rows
from mrcnn_fpn.ops.nms import suppress
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.training.roi_targets import Samples, label_rois

# RoIs that overlap more than this fail alike, and only the worst of them counts.
_SAME_MISTAKE_IOU = 0.7


def hardest_rois(
    proposals: Scored, batch: Tensors, count: int, losses_of: Callable[[Samples], Tensor]
) -> Samples:
    """The `count` RoIs of each image with the highest `losses_of(samples)`, positive or not."""
    pool = label_rois(proposals, batch)
    usable, shape = pool.foreground | pool.background, ops.shape(pool.foreground)
    every = ops.broadcast_to(ops.arange(shape[1], dtype="int32"), shape)
    losses = losses_of(pool.take(every, pool.foreground, usable))
    losses = ops.stop_gradient(ops.reshape(losses, shape))
    index, used = suppress(pool.rois, losses, usable, _SAME_MISTAKE_IOU, count)
    positive = take_rows(pool.foreground, index) & used
    return pool.take(index, positive, used)

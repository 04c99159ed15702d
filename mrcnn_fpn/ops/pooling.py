"""Reading feature maps at RoIs: the level rule, RoIAlign, and patches around cells."""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.ops.boxes import box_area
from mrcnn_fpn.ops.gathering import weighted_gather
from mrcnn_fpn.ops.types import Tensor


class FeatureTable(NamedTuple):
    """Every cell of every level as one row, so that one gather serves all levels.

    Attributes:
        values: [cells, C], by level, image, row and column.
        shapes: [levels, (images, rows, columns)] int32.
    """

    values: Tensor
    shapes: Tensor

    @classmethod
    def of(cls, maps: Sequence[Tensor]) -> "FeatureTable":
        """From [B, h, w, C] maps."""
        values = ops.concatenate([ops.reshape(level, (-1, level.shape[-1])) for level in maps])
        # This makes the gradient of gathered rows dense. Through `concatenate`, TensorFlow's sparse
        # one has a shape that depends on the data, and XLA takes minutes to compile it.
        values = ops.reshape(values, (-1, values.shape[-1]))
        shapes = [ops.stack([ops.cast(n, "int32") for n in ops.shape(m)[:3]]) for m in maps]
        return cls(ops.cast(values, "float32") if kernels.in_use() else values, ops.stack(shapes))

    def locate(self, images: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """The first row [M] and the (rows, columns) [M, 2] of the map of each image and level."""
        cells = ops.prod(self.shapes, axis=1)
        size = ops.take(self.shapes[:, 1:], levels, axis=0)
        return ops.take(ops.cumsum(cells) - cells, levels) + images * size[:, 0] * size[:, 1], size


def assign_levels(
    rois: Tensor, canvas: Tensor, lowest: int, highest: int, conventions: Conventions
) -> Tensor:
    """The level k that each of [..., 4] RoIs is pooled from (FPN, Eq. 1), as int32."""
    area = box_area(rois)
    if conventions.inclusive_ends:
        area = area * ops.prod(canvas / (canvas - 1))
    level = 4 + ops.log2(ops.sqrt(ops.maximum(area, 1.0)) / 224)
    # The nudge stops rounding error from demoting a box on a boundary.
    level = ops.round(level) if conventions.round_levels else ops.floor(level + 1e-6)
    return ops.cast(ops.clip(level, lowest, highest), "int32")


def pyramid_roi_align(
    table: FeatureTable,
    rois: Tensor,
    images: Tensor,
    canvas: Tensor,
    *,
    levels: Sequence[int],
    size: int,
    conventions: Conventions,
) -> Tensor:
    """Pool each RoI from its level, by bilinear sampling with no rounding.

    Args:
        rois: [M, 4] pixels.
        images: [M] int32, the image of each RoI.
        canvas: [(height, width)] float32 of the padded images.
        levels: The consecutive levels k, of stride 2**k, that the table starts with.

    Returns:
        [M, size, size, C] float32.
    """
    level = assign_levels(rois, canvas, levels[0], levels[-1], conventions)
    first, shape = table.locate(images, level - levels[0])
    cells = ops.cast(shape, "float32")
    if conventions.roi_sampling == "corners":
        scale = (cells - 1) / (canvas - 1)
    else:
        scale = ops.power(0.5, ops.cast(level, "float32"))[:, None]
    start, end = rois[:, :2] * scale, rois[:, 2:] * scale
    index, weight = _axis_taps(start, end, cells, size, conventions.roi_sampling)

    # Each output pairs a row's taps with a column's. Laying both out as [M, size, size * taps²]
    # keeps the last axis long, which element-wise kernels need to be fast.
    taps = index.shape[-1]
    down, across = ops.arange(size * taps**2) // taps % taps, ops.arange(size * taps**2)
    across = across // taps**2 * taps + across % taps

    def spread(both: Tensor) -> tuple[Tensor, Tensor]:
        columns = ops.take(ops.reshape(both[:, 1], (-1, size * taps)), across, axis=1)
        return ops.take(both[:, 0], down, axis=2), columns[:, None]

    row_step = ops.stack([shape[:, 1], ops.ones_like(first)], axis=1)[..., None, None]
    rows, columns = spread(index * row_step)
    row_weights, column_weights = spread(weight)
    pooled = weighted_gather(
        table.values,
        ops.reshape(rows + (columns + first[:, None, None]), (-1, taps**2)),
        ops.reshape(row_weights * column_weights, (-1, taps**2)),
    )
    return ops.reshape(pooled, (-1, size, size, table.values.shape[-1]))


def _axis_taps(
    start: Tensor, end: Tensor, cells: Tensor, size: int, sampling: str
) -> tuple[Tensor, Tensor]:
    """Cell indices and weights [M, 2, size, taps] along both axes, from [M, 2] map coordinates."""
    length, last = end - start, cells[..., None] - 1
    if sampling == "corners":
        samples = 1
        at = start[..., None] + length[..., None] * ops.arange(size, dtype="float32") / (size - 1)
        inside = (at > -1e-3) & (at < last + 1e-3)
    else:
        samples = 2
        if sampling == "aligned":
            start = start - 0.5
        else:
            length = ops.maximum(length, 1.0)
        steps = (ops.arange(size * samples, dtype="float32") + 0.5) / (size * samples)
        at = start[..., None] + length[..., None] * steps
        inside = (at >= -1) & (at <= last + 1)
    at = ops.where(inside, ops.minimum(ops.maximum(at, 0.0), last), 0.0)
    below = ops.floor(at)
    share = ops.cast(inside, "float32") / samples
    index = ops.cast(ops.stack([below, ops.minimum(below + 1, last)], axis=-1), "int32")
    weight = ops.stack([(1 + below - at) * share, (at - below) * share], axis=-1)
    shape = (-1, 2, size, 2 * samples)
    return ops.reshape(index, shape), ops.reshape(weight, shape)


def gather_patches(table: FeatureTable, cells: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The squares of `side` cells around [M, (image, level index, row, column)].

    Returns:
        [M, side, side, C] float32, zero beyond the map, and [M, side, side, 1]: 1 on the map.
    """
    first, shape = table.locate(cells[:, 0], cells[:, 1])
    at = cells[:, 2:, None] + ops.arange(side, dtype="int32") - side // 2
    on_map = (at >= 0) & (at < shape[..., None])
    inside = on_map[:, 0, :, None] & on_map[:, 1, None, :]
    rows = (first[:, None] + at[:, 0] * shape[:, 1:])[..., None] + at[:, 1, None, :]
    weights = ops.cast(inside, "float32")
    patches = weighted_gather(
        table.values,
        ops.reshape(ops.where(inside, rows, 0), (-1, 1)),
        ops.reshape(weights, (-1, 1)),
    )
    return ops.reshape(patches, (-1, side, side, table.values.shape[-1])), weights[..., None]

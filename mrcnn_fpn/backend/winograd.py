"""3×3 convolutions by Winograd's F(4×4, 3×3), for TensorFlow on a CPU without oneDNN.

A 6×6 tile of inputs gives 4×4 outputs from 36 products in place of 144 (Lavin and Gray, 2015).
Each transform is one matrix product over all tiles and channels. Results differ from the direct
convolution's by about 1e-5 of their size.
"""

from typing import Any

import numpy as np

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.backend.devices import has_onednn
from mrcnn_fpn.ops.types import Tensor

# With fewer channels or cells, the transforms cost more than they save.
_CHANNELS, _LEAST_CELLS = range(192, 385), 5000
# Where the polynomials are evaluated, beside infinity. These keep rounding errors smallest.
_POINTS = np.array([0, 1, -1, 0.5, -2])


def _evaluation(terms: int) -> np.ndarray:
    """[36, terms²]: the values at the points of a polynomial in two variables."""
    powers = np.vstack([_POINTS[:, None] ** np.arange(terms), np.eye(terms)[-1]])
    return np.kron(powers, powers)


_FOR_KERNEL, _FOR_OUTPUT = _evaluation(3).astype(np.float32), _evaluation(4).astype(np.float32)
_FOR_INPUT = np.linalg.inv(_evaluation(6)).T.astype(np.float32)


def suits(kernel: Tensor) -> bool:
    """Whether `convolve` may be faster than the backend's convolution for this kernel."""
    size, _, *channels = kernel.shape
    wide = size == 3 and all(count in _CHANNELS for count in channels)
    on_this_cpu = kernels.in_use() and not kernels.is_exporting()
    return wide and on_this_cpu and kernel.dtype == "float32" and not has_onednn()


def convolve(inputs: Tensor, kernel: Tensor) -> Tensor:
    """[B, H, W, C] and [3, 3, C, K] to [B, H, W, K], padded by one cell, with both gradients."""
    import tensorflow as tf

    large = tf.reduce_prod(tf.shape(inputs)[:3]) >= _LEAST_CELLS

    def forward(x: Tensor, k: Tensor) -> Tensor:
        y = tf.cond(large, lambda: _forward(x, k), lambda: tf.nn.conv2d(x, k, 1, "SAME"))
        return tf.ensure_shape(y, (*x.shape[:3], k.shape[-1]))

    @tf.custom_gradient
    def both_ways(x: Tensor, k: Tensor) -> tuple[Tensor, Any]:
        def direct(upstream: Tensor) -> Tensor:
            return tf.raw_ops.Conv2DBackpropFilter(
                input=x,
                filter_sizes=k.shape,
                out_backprop=upstream,
                strides=[1] * 4,
                padding="SAME",
            )

        def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
            mirrored = tf.transpose(tf.reverse(k, [0, 1]), [0, 1, 3, 2])
            by_kernel = tf.cond(
                large, lambda: _kernel_gradient(x, upstream), lambda: direct(upstream)
            )
            return forward(upstream, mirrored), tf.ensure_shape(by_kernel, k.shape)

        return forward(tf.stop_gradient(x), tf.stop_gradient(k)), backward

    return both_ways(tf.convert_to_tensor(inputs), tf.convert_to_tensor(kernel))


def _forward(inputs: Tensor, kernel: Tensor) -> Tensor:
    import tensorflow as tf

    channels, units = kernel.shape[2:]
    weights = tf.reshape(_mix(_FOR_KERNEL, kernel), (36, channels, units))
    products = tf.matmul(_tiles(inputs, 1, _FOR_INPUT), weights)
    cells = tf.reshape(_mix(_FOR_OUTPUT.T, products), (-1, units))
    batch, height, width, _ = tf.unstack(tf.shape(inputs))
    rows, columns = (height + 3) // 4, (width + 3) // 4
    y, x, count = tf.range(height)[:, None], tf.range(width), batch * rows * columns
    within_image = (y % 4 * 4 * count + y // 4 * columns) + (x % 4 * count + x // 4)
    return tf.gather(cells, tf.range(batch)[:, None, None] * rows * columns + within_image)


def _kernel_gradient(inputs: Tensor, upstream: Tensor) -> Tensor:
    import tensorflow as tf

    tiles = _tiles(inputs, 1, _FOR_INPUT), _tiles(upstream, 0, _FOR_OUTPUT)
    summed = _mix(_FOR_KERNEL.T, tf.matmul(*tiles, transpose_a=True))
    return tf.reshape(summed, (3, 3, inputs.shape[-1], upstream.shape[-1]))


def _tiles(maps: Tensor, margin: int, transform: np.ndarray) -> Tensor:
    """[36, tiles, C]: every fourth square of 4 + 2 × `margin` cells, transformed."""
    import tensorflow as tf

    batch, height, width, _ = tf.unstack(tf.shape(maps))
    padding = [(0, 0), (margin, margin + -height % 4), (margin, margin + -width % 4), (0, 0)]
    padded = tf.pad(maps, padding)
    _, tall, wide, _ = tf.unstack(tf.shape(padded))
    rows = tf.range(batch)[:, None] * tall + tf.range(0, height, 4)
    corners = tf.reshape(rows[..., None] * wide + tf.range(0, width, 4), [-1])
    steps = tf.range(4 + 2 * margin)
    offsets = tf.reshape(steps[:, None] * wide + steps, (-1, 1))
    cells = tf.gather(tf.reshape(padded, (-1, maps.shape[-1])), offsets + corners)
    return tf.reshape(_mix(transform, cells), (36, -1, maps.shape[-1]))


def _mix(matrix: np.ndarray, values: Tensor) -> Tensor:
    """Multiply the leading axes of `values`, flattened, by a small matrix."""
    import tensorflow as tf

    return tf.matmul(matrix, tf.reshape(values, (matrix.shape[1], -1)))

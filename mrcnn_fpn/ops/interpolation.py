"""Bilinear resampling, for images and masks on their way in and out of the network."""

import numpy as np

from mrcnn_fpn.ops.types import Namespace, Tensor


def linear_weights(at: Tensor, cells: int, xp: Namespace = np, *, clamp: bool = True) -> Tensor:
    """[..., n, cells] weights that read a row of `cells` values at the positions `at` [..., n].

    Cell i lies at position i. Beyond the ends lies the end's value, or zero without `clamp`.
    """
    if clamp:
        at = xp.clip(at, 0.0, cells - 1.0)
    return xp.maximum(1 - xp.abs(at[..., None] - np.arange(cells, dtype=np.float32)), 0.0)


def resize_bilinear(
    image: np.ndarray, shape: tuple[int, int], *, zero_edges: bool = False
) -> np.ndarray:
    """Resize [H, W, ...] with half-pixel centres and no antialiasing, as imported weights expect.

    With `zero_edges`, zeros lie beyond the edge, results stay within the image's own range, and
    the arithmetic is float64. An image that has the size already is returned as it is.
    """
    if image.shape[:2] == tuple(shape):
        return image
    dtype = np.float64 if zero_edges else np.float32
    resized = image
    for axis, size in enumerate(shape):
        cells = image.shape[axis]
        at = (np.arange(size) + 0.5) * (cells / size) - 0.5
        below = np.floor(at).astype(int)
        terms = []
        for index, weight in ((below, 1 + below - at), (below + 1, at - below)):
            if zero_edges:
                weight = weight * ((index >= 0) & (index < cells))
            spread = weight.astype(dtype).reshape(-1, *[1] * (image.ndim - axis - 1))
            terms.append(resized.take(index, axis, mode="clip") * spread)
        resized = terms[0] + terms[1]
    return resized.clip(image.min(), image.max()) if zero_edges else resized

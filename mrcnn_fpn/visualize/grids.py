"""Several images in one figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mrcnn_fpn.data.intensity import display_pixels
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.visualize.colors import class_color, to_bytes
from mrcnn_fpn.visualize.figures import image_axes, show_image
from mrcnn_fpn.visualize.scene import box_masks, names_of


def display_images(
    images: Sequence[Any],
    titles: Sequence[Any] | None = None,
    cols: int = 4,
    cmap: Any = None,
    norm: Any = None,
    interpolation: str | None = None,
    *,
    ax: Any = None,
) -> list[Axes]:
    """Show images in a grid. Those with one band go through `cmap` (grey by default) and `norm`."""
    arrays = [np.asarray(image) for image in images]
    titles = [""] * len(arrays) if titles is None else titles
    if len(titles) < len(arrays):
        raise DataError(f"There are {len(arrays)} images but {len(titles)} titles.")
    tallest = max((a.shape[:2] for a in arrays), key=lambda s: s[0] / s[1], default=(1, 1))
    with image_axes(ax, tallest, len(arrays), cols=cols) as axes:
        for panel, array, title in zip(axes, arrays, titles, strict=False):
            if array.shape[2:] in ((), (1,)):
                band = array.reshape(array.shape[:2]).astype(np.float32)
                style = {"cmap": cmap or "gray", "norm": norm}
                show_image(panel, band, title, interpolation=interpolation, **style)
            else:
                show_image(panel, display_pixels(array), title, interpolation=interpolation)
    return axes


def display_top_masks(
    image: Any,
    mask: np.ndarray,
    class_ids: Any,
    class_names: Sequence[str],
    limit: int = 4,
    *,
    ax: Any = None,
) -> list[Axes]:
    """Show an image beside the [H, W, N] masks of the `limit` classes that cover most of it."""
    pixels, class_ids = display_pixels(image), np.abs(np.asarray(class_ids, int))
    height, width = pixels.shape[:2]
    masks = [m for m in box_masks(mask, (height, width), len(class_ids)) if m is not None]
    areas = np.bincount(class_ids, [m.area for m in masks], minlength=1)
    top = np.argsort(-areas, kind="stable")[: min(limit, np.count_nonzero(areas))]
    panels, titles = [pixels], [f"{height}×{width}"]
    for class_id, name in zip(top, names_of(top, class_names), strict=True):
        members = np.flatnonzero(class_ids == class_id)
        panel = np.full_like(pixels, 24)
        for number, i in enumerate(members, 1):
            panel[masks[i].window][masks[i].pixels] = to_bytes(class_color(number))
        panels.append(panel)
        titles.append(f"{name}: {len(members)}")
    return display_images(panels, titles, cols=limit + 1, ax=ax)

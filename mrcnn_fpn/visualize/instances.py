"""Images with their objects, on Matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.visualize.colors import ink_on
from mrcnn_fpn.visualize.figures import image_axes, show_image, write
from mrcnn_fpn.visualize.labels import place_labels
from mrcnn_fpn.visualize.raster import ALPHA, as_canvas, paint_objects
from mrcnn_fpn.visualize.scene import Scene

# Matplotlib resamples in floating point: a larger image would take gigabytes.
_LARGEST_SIDE = 3000
_FONT_POINTS = 8
# Labels are laid out on a canvas with this many pixels to a point.
_LAYOUT_DENSITY = 2


def display_instances(
    image: Any,
    boxes: Any,
    masks: Any = None,
    class_ids: Any = None,
    class_names: Sequence[str] | None = None,
    scores: Any = None,
    title: str = "",
    figsize: tuple[float, float] | None = None,
    ax: Axes | None = None,
    show_mask: bool = True,
    show_bbox: bool | None = None,
    colors: Any = "class",
    captions: Sequence[Any] | None = None,
    *,
    show_labels: bool = True,
    alpha: float = ALPHA,
) -> Axes:
    """Show an image with its objects, and return the axes. The options are `draw_instances`'s.

    Args:
        boxes: A result of `detect` or a dataset's `Instances`, which the class names may follow.
            Or [N, 4] boxes, followed by [H, W, N] `masks` (or None) and [N] `class_ids`.
        ax: Draw here. Otherwise a new figure, no larger than `figsize` inches, is shown.
    """
    objects = boxes
    if class_ids is not None and not isinstance(boxes, Mapping | Instances):
        objects = {"boxes": boxes, "masks": masks, "class_ids": class_ids, "scores": scores}
        show_bbox = show_bbox is not False  # Matterport's call draws them unless told not to.
    elif class_names is None:
        class_names = masks
    canvas = as_canvas(image)
    shape = canvas.height, canvas.width
    scene = Scene.of(shape, objects, class_names, colors=colors, captions=captions)
    with image_axes(ax, shape, figsize=figsize) as (axes,):
        show_scene(axes, canvas, scene, title, show_mask, show_bbox, alpha)
        if show_labels:
            add_labels(axes, scene)
    return axes


def show_scene(
    ax: Axes,
    canvas: Any,
    scene: Scene,
    title: str = "",
    show_mask: bool = True,
    show_bbox: bool | None = None,
    alpha: float = ALPHA,
) -> None:
    """Fill masks into the Pillow `canvas` and show it. Outlines and boxes stay vector lines."""
    paint_objects(canvas, scene, show_mask, False, alpha, line_width=0)
    smaller = canvas.reduce(-(-max(canvas.size) // _LARGEST_SIDE))
    show_image(ax, np.asarray(smaller), title, scene.shape)
    width = 1.2 if len(scene.boxes) < 60 else 0.7
    add_outlines(ax, scene.masks if show_mask else [], scene.colors, linewidths=width)
    boxed = scene.boxed(show_bbox, show_mask)
    styles = ["dashed" if show_mask and scene.masks[i] is not None else "solid" for i in boxed]
    colors = [scene.colors[i] for i in boxed]
    add_boxes(ax, scene.boxes[boxed], colors=colors, linewidths=width, linestyles=styles)


def add_boxes(ax: Axes, boxes: np.ndarray, **style: Any) -> None:
    """Frame [N, (y1, x1, y2, x2)] boxes."""
    if len(boxes):
        corners = boxes[:, [[1, 0], [3, 0], [3, 2], [1, 2], [1, 0]]]
        ax.add_collection(LineCollection(list(corners), **style), autolim=False)


def add_outlines(
    ax: Axes, masks: Sequence[BoxMask | None], colors: Sequence[Any], **style: Any
) -> None:
    traced = [(line, colors[i]) for i, mask in enumerate(masks) for line in _outlines(mask)]
    if traced:
        lines, shades = zip(*traced, strict=True)
        ax.add_collection(LineCollection(lines, colors=shades, **style), autolim=False)


def add_labels(ax: Axes, scene: Scene, always_legend: bool = False) -> None:
    """Write the labels that fit at the size that the axes have now."""
    ax.apply_aspect()
    points = ax.get_window_extent().width / ax.figure.dpi * 72
    zoom = _LAYOUT_DENSITY * points / np.ptp(ax.get_xlim())
    for label in place_labels(scene, _LAYOUT_DENSITY * _FONT_POINTS, zoom, always_legend):
        top, left, height, width = np.array(label[2:]) / zoom
        ax.add_artist(Rectangle((left, top), width, height, fc=label.color, lw=0, zorder=3))
        text = ax.text(left + width / 2, top + height / 2, "", ha="center", va="center_baseline")
        text.set(zorder=4, clip_on=True)
        text.set(color=ink_on(label.color), fontsize=_FONT_POINTS, fontfamily="DejaVu Sans")
        write(text, " ".join(label.words))


def _outlines(mask: BoxMask | None) -> list[np.ndarray]:
    """[P, (x, y)] closed lines around each part and hole of a mask."""
    if mask is None or not mask.pixels.size:
        return []
    lines: Any = contour_generator(z=np.pad(mask.pixels, 1), line_type="Separate").lines(0.5)
    return [np.add(line, (mask.left - 0.5, mask.top - 0.5)) for line in lines]

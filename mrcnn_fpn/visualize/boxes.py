"""Boxes on their way through the model: anchors, proposals, their levels and their refinement."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from PIL import Image

from mrcnn_fpn.data.intensity import display_pixels
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.ops.boxes import box_sides
from mrcnn_fpn.visualize.colors import class_color, random_colors
from mrcnn_fpn.visualize.figures import add_legend, image_axes, show_image
from mrcnn_fpn.visualize.instances import add_boxes, add_labels, show_scene
from mrcnn_fpn.visualize.raster import as_canvas
from mrcnn_fpn.visualize.scene import Scene, as_boxes, box_masks, names_of, require_count


def display_anchors(
    image: Any,
    anchors: Any,
    at: tuple[float, float] | None = None,
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show one anchor of each size and shape, to compare with the objects.

    Args:
        anchors: `model.stages(image)`, or [A, 4] boxes in the image's pixels.
        at: The (y, x) to take the nearest ones to; by default the image's centre.
    """
    pixels = display_pixels(image)
    boxes = as_boxes(anchors["anchors"] if isinstance(anchors, Mapping) else anchors)
    point = np.divide(pixels.shape[:2], 2) if at is None else np.asarray(at)
    sides = np.maximum(box_sides(boxes), 1e-3)
    distances = np.hypot(*(boxes[:, :2] + sides / 2 - point).T)
    sizes, aspects = np.sqrt(sides.prod(axis=1)), sides[:, 1] / sides[:, 0]
    handles, names = [], []
    with image_axes(ax, pixels.shape) as (axes,):
        show_image(axes, pixels, f"{len(boxes):,} anchors" if title is None else title)
        for number, level in enumerate(_alike(sizes), 1):
            shapes = [level[same] for same in _alike(aspects[level])]
            nearest = [shape[distances[shape].argmin()] for shape in shapes]
            add_boxes(axes, boxes[nearest], colors=[class_color(number)], linewidths=1.3)
            handles.append(Line2D([], [], color=class_color(number)))
            names.append(f"{np.median(sizes[level]):.0f} px: {len(level):,}")
        add_legend(axes, handles, names, loc="upper right")
    return axes


def display_proposals(
    image: Any, stages: Mapping[str, Any], limit: int = 100, *, ax: Any = None
) -> list[Axes]:
    """Show the `limit` best proposals before and after NMS, from `model.stages(image)`."""
    pixels = display_pixels(image)
    panels = {
        "Before NMS": (stages["proposals_before_nms"], stages["objectness"]),
        "After NMS": (stages["proposals"], stages["proposal_scores"]),
    }
    scale = ScalarMappable(Normalize(0, 1), "cool")
    with image_axes(ax, pixels.shape, 2) as axes:
        for panel, (name, (boxes, scores)) in zip(axes, panels.items(), strict=True):
            require_count("scores", scores, len(boxes))
            best = _best(scores, limit)[::-1]
            show_image(panel, pixels, f"{name}: the best {len(best)} of {len(boxes):,}")
            colors = scale.to_rgba(np.asarray(scores)[best])
            add_boxes(panel, as_boxes(boxes)[best], colors=colors, linewidths=0.8)
        keys = [Line2D([], [], color=scale.cmap(score)) for score in (1.0, 0.5, 0.0)]
        add_legend(axes[1], keys, ["1", "0.5", "0"], title="objectness", loc="upper right")
    return axes


def display_roi_levels(
    image: Any, stages: Mapping[str, Any], limit: int = 100, *, ax: Axes | None = None
) -> Axes:
    """Colour the `limit` best proposals by the pyramid level that each is pooled from."""
    pixels = display_pixels(image)
    best = _best(stages["proposal_scores"], limit)
    boxes, levels = as_boxes(stages["proposals"])[best], np.asarray(stages["proposal_levels"])[best]
    handles, names = [], []
    with image_axes(ax, pixels.shape) as (axes,):
        show_image(axes, pixels, f"Where the best {len(best)} RoIs are pooled from")
        for level, count in zip(*np.unique(levels, return_counts=True), strict=True):
            color = class_color(int(level) - 1)
            add_boxes(axes, boxes[levels == level], colors=[color], linewidths=1)
            handles.append(Line2D([], [], color=color))
            names.append(f"P{level}: {count}")
        add_legend(axes, handles, names, loc="upper right")
    return axes


def draw_boxes(
    image: Any,
    boxes: Any = None,
    refined_boxes: Any = None,
    masks: np.ndarray | None = None,
    captions: Sequence[Any] | None = None,
    visibilities: Sequence[int] | None = None,
    title: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Show [N, 4] boxes, each joined to its refined box, with [H, W, N] masks.

    `visibilities` are 0 (grey and faint, with no refined box), 1 (dotted) or 2 (solid).
    """
    if boxes is None and refined_boxes is None:
        raise DataError("draw_boxes needs boxes or refined_boxes.")
    canvas = as_canvas(image)
    shape = canvas.height, canvas.width
    first = as_boxes(refined_boxes if boxes is None else boxes)
    outlines = box_masks(masks, shape, len(first))
    with image_axes(ax, shape) as (axes,):
        _show_moves(axes, canvas, first, refined_boxes, outlines, captions, visibilities, title)
    return axes


def draw_rois(
    image: Any,
    rois: Any,
    refined_rois: Any,
    mask: np.ndarray,
    class_ids: Any,
    class_names: Sequence[str],
    limit: int = 10,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Show a sample of training RoIs; positive ones with their class, target box and mask.

    `mask` is [N, h, w], each stretched over its RoI.
    """
    canvas, boxes, class_ids = as_canvas(image), as_boxes(rois), np.asarray(class_ids)
    for name, values in (("refined_rois", refined_rois), ("masks", mask), ("class_ids", class_ids)):
        require_count(name, values, len(boxes))
    chosen = np.random.default_rng(0).permutation(len(boxes))[:limit]
    positive = class_ids[chosen] > 0
    masks = [_stretch(mask[i], boxes[i]) if class_ids[i] > 0 else None for i in chosen]
    captions = np.where(positive, names_of(class_ids[chosen], class_names), "").tolist()
    title = f"{len(chosen)} of {len(boxes)} RoIs ({np.count_nonzero(class_ids > 0)} are positive)"
    refined = as_boxes(refined_rois)[chosen]
    with image_axes(ax, (canvas.height, canvas.width)) as (axes,):
        _show_moves(axes, canvas, boxes[chosen], refined, masks, captions, positive, title)
    return axes


def _show_moves(
    ax: Axes,
    canvas: Image.Image,
    boxes: np.ndarray,
    refined: Any,
    masks: Sequence[BoxMask | None],
    captions: Sequence[Any] | None,
    visibilities: Any,
    title: str,
) -> None:
    count = len(boxes)
    weights = np.ones(count, int) if visibilities is None else np.asarray(visibilities, int)
    captions = [""] * count if captions is None else captions
    goals = boxes if refined is None else as_boxes(refined)
    for name, values in (
        ("visibilities", weights),
        ("captions", captions),
        ("refined_boxes", goals),
    ):
        require_count(name, values, count)
    real = np.asarray(boxes.any(axis=1))
    colors = np.where(weights[:, None] > 0, np.reshape(random_colors(count), (-1, 3)), 0.6)
    words = [tuple(str(c or "").split()) if r else () for c, r in zip(captions, real, strict=True)]
    ends = np.where(weights[:, None] > 0, goals, boxes)
    scene = Scene((canvas.height, canvas.width), ends, masks, list(map(tuple, colors)), words)
    show_scene(ax, canvas, scene, title, show_bbox=False)
    for weight, (dashes, alpha) in enumerate([(":", 0.6), (":", 1.0), ("-", 1.0)]):
        which = real & (weights == weight)
        add_boxes(ax, boxes[which], colors=colors[which], linewidths=1.3, ls=dashes, alpha=alpha)
    moved = real & (weights > 0)
    if refined is not None and moved.any():
        add_boxes(ax, goals[moved], colors=colors[moved], linewidths=1.3)
        links = np.stack([boxes[moved, 1::-1], goals[moved, 1::-1]], axis=1)
        ax.add_collection(LineCollection(list(links), colors=colors[moved]), autolim=False)
    add_labels(ax, scene)


def _stretch(mask: np.ndarray, box: np.ndarray) -> BoxMask:
    y1, x1, y2, x2 = np.rint(box).astype(int).tolist()
    small = Image.fromarray(np.asarray(mask, np.float32))
    pixels = small.resize((max(1, x2 - x1), max(1, y2 - y1)), Image.Resampling.BILINEAR)
    return BoxMask(y1, x1, np.asarray(pixels) >= 0.5)


def _best(scores: Any, limit: int) -> np.ndarray:
    return np.argsort(-np.asarray(scores), kind="stable")[:limit]


def _alike(values: np.ndarray) -> list[np.ndarray]:
    """Indices of positive `values` in ascending groups, parted wherever there is a step of 10%."""
    order = np.argsort(values, kind="stable")
    steps = np.flatnonzero(np.diff(np.log(values[order])) > 0.1) + 1
    return np.split(order, steps) if len(values) else []

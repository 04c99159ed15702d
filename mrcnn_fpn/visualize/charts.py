"""Charts of an evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mrcnn_fpn.errors import DataError
from mrcnn_fpn.evaluation.breakdown import Outcome
from mrcnn_fpn.evaluation.metrics import Metrics
from mrcnn_fpn.visualize.colors import OUTCOME_COLORS, class_color
from mrcnn_fpn.visualize.figures import add_legend, plot_axes, set_ticks, set_title, style_chart
from mrcnn_fpn.visualize.fonts import shorten
from mrcnn_fpn.visualize.scene import names_of

_NAME_LENGTH = 24
# Past this many rows or columns, a table's cells are too small to write in.
_WRITTEN_CELLS = 30


def plot_precision_recall(
    AP: Metrics | float,
    precisions: Any = None,
    recalls: Any = None,
    *,
    kind: str | None = None,
    iou: float = 0.5,
    limit: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Plot precision against recall.

    Args:
        AP: What `evaluate` returned, for a curve of each of the `limit` commonest classes and the
            mean of all, by `kind` ("box" or "mask") at `iou`. Or one curve's AP, then its points.
    """
    curves: list[tuple[str, Any, Any]] = []
    if isinstance(AP, Metrics):
        title = f"Precision and recall at {kind or AP.matched_by} IoU {iou:g}"
        objects = AP.confusion.sum(axis=1)
        present = sorted((i for i in AP.class_labels if objects[i]), key=lambda i: -objects[i])
        wanted: list[tuple[str | None, Any]] = [(None, "black")] if len(present) > 1 else []
        wanted += [(AP.class_labels[i], class_color(i)) for i in present[:limit]]
        for name, color in wanted:
            if curve := AP.pr_curve(name, kind=kind, iou=iou):
                label = "mean of all classes" if name is None else shorten(name, _NAME_LENGTH)
                curves.append((f"{label} (AP {curve[1].mean():.2f})", color, curve))
    elif precisions is None or recalls is None:
        raise DataError("Pass the metrics, or an AP with its precisions and recalls.")
    else:
        title = "Precision and recall"
        curves.append((f"AP {AP:.3f}", class_color(1), (recalls, precisions)))
    with plot_axes(ax) as (axes,):
        lines = [axes.plot(*curve, color=color)[0] for _, color, curve in curves]
        for line in lines[:1]:
            line.set(linewidth=2.2, zorder=3)
        style_chart(axes, title, "recall", "precision")
        axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
        add_legend(axes, lines, [label for label, _, _ in curves], loc="lower left")
    return axes


def plot_thresholds(metrics: Metrics, *, ax: Axes | None = None) -> Axes:
    """Plot precision, recall and F1 against the score threshold, and mark the one in use."""
    sweep = metrics.sweep
    # Steps finer than this cannot be seen.
    kept = np.unique(np.linspace(0, len(sweep["f1"]) - 1, min(len(sweep["f1"]), 1000)).astype(int))
    with plot_axes(ax) as (axes,):
        lines = [
            axes.step(sweep["threshold"][kept], sweep[name][kept], where="post", color=color)[0]
            for name, color in (("precision", "C0"), ("recall", "C1"), ("f1", "black"))
        ]
        lines.append(axes.axvline(metrics.threshold, color="0.5", linestyle="--", linewidth=1))
        style_chart(axes, "What the score threshold trades", "threshold")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        names = ["precision", "recall", "F1", f"in use: {metrics.threshold:.2f}"]
        add_legend(axes, lines, names, loc="lower left")
    return axes


def plot_errors(metrics: Metrics, *, ax: Axes | None = None) -> Axes:
    """Plot the number of errors of each kind."""
    kinds = [Outcome[name.upper()] for name in metrics.errors]
    counts = list(metrics.errors.values())
    with plot_axes(ax) as (axes,):
        bars = axes.barh(range(len(kinds)), counts, color=[OUTCOME_COLORS[k.label] for k in kinds])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        correct = metrics.breakdown.tally()["correct"]
        style_chart(axes, f"Errors, beside {correct:,} correct detections", "count")
        set_ticks(axes.yaxis, [kind.label for kind in kinds])
        axes.set(xlim=(0, 1.15 * max(*counts, 1)), ylim=(len(kinds) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return axes


def plot_counts(metrics: Metrics, *, ax: Axes | None = None) -> Axes:
    """Plot objects detected against objects labelled, with a point for each image."""
    counts = np.stack([metrics.breakdown.true_counts, metrics.breakdown.detected_counts], axis=1)
    points, images = np.unique(counts, axis=0, return_counts=True)
    with plot_axes(ax) as (axes,):
        axes.axline((0, 0), slope=1, color="0.6", linewidth=1, zorder=1)
        sizes = np.minimum(18 * np.sqrt(images), 200)
        axes.scatter(points[:, 0], points[:, 1], sizes, alpha=0.6, linewidths=0, clip_on=False)
        title = (
            f"Objects in each image (off by {metrics.count_error['mean_absolute']:.2f} on average)"
        )
        style_chart(axes, title, "labelled", "detected")
        reach = 0, 1.05 * max(counts.max(), 1)
        axes.set(xlim=reach, ylim=reach)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True))
    return axes


def plot_confusion(metrics: Metrics, *, limit: int = 20, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix, shaded by share of its row.

    The `limit` commonest classes have a row and a column each; the rest share one.
    """
    matrix, groups, labels = (
        metrics.confusion,
        confusion_groups(metrics, limit),
        metrics.class_labels,
    )
    names = [
        shorten(labels[ids[0]], _NAME_LENGTH) if len(ids) == 1 else f"{len(ids)} others"
        for ids in groups[:-1]
    ]
    counts = np.array([[matrix[np.ix_(a, b)].sum() for b in groups] for a in groups])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    texts = [[str(count or "") for count in row] for row in counts]
    with plot_axes(ax, size=table_size(*counts.shape)) as (axes,):
        _shade_table(axes, shares, texts, [*names, "no object"], [*names, "not detected"])
        set_title(axes, f"Confusion at score {metrics.threshold:.2f}")
        axes.set(xlabel="detected as", ylabel="labelled as")
    return axes


def confusion_groups(metrics: Metrics, limit: int = 20) -> list[list[int]]:
    """The class ids behind each row of `plot_confusion`, ending with the background."""
    weight = metrics.confusion.sum(axis=0) + metrics.confusion.sum(axis=1)
    ranked = sorted((i for i in metrics.class_labels if weight[i]), key=lambda i: -weight[i])
    groups = [*([i] for i in sorted(ranked[:limit])), ranked[limit:], [0]]
    return [ids for ids in groups if ids]


def plot_overlaps(
    gt_class_ids: Any,
    pred_class_ids: Any,
    pred_scores: Any,
    overlaps: np.ndarray,
    class_names: Sequence[str],
    threshold: float = 0.5,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot an image's [detections, objects] IoUs; from `threshold` up, say if classes agree."""
    true, found = (np.asarray(ids, int) for ids in (gt_class_ids, pred_class_ids))
    scores = np.asarray(pred_scores)[found != 0]
    true, found, overlaps = true[true != 0], found[found != 0], np.asarray(overlaps)
    if overlaps.shape != (len(found), len(true)):
        raise DataError(f"overlaps has shape {overlaps.shape}; expected {(len(found), len(true))}.")
    texts = [[f"{iou:.2f}" if iou else "" for iou in row] for row in overlaps]
    for i, j in np.argwhere(overlaps >= threshold):
        texts[i][j] += "\nmatch" if found[i] == true[j] else "\nwrong"
    rows = [f"{n} {s:.2f}" for n, s in zip(names_of(found, class_names), scores, strict=True)]
    with plot_axes(ax, size=table_size(*overlaps.shape, cell=0.5)) as (axes,):
        if overlaps.size:
            _shade_table(axes, overlaps, texts, rows, names_of(np.abs(true), class_names))
        set_title(axes, "IoU")
        axes.set(xlabel="labelled objects", ylabel="detections")
    return axes


def table_size(rows: int, columns: int, cell: float = 0.36) -> tuple[float, float]:
    """Inches for a shaded table and its names."""
    width, height = (cell * min(count, _WRITTEN_CELLS) for count in (columns, rows))
    return max(5, 1.8 + width), max(3.6, 1.6 + height)


def _shade_table(
    ax: Axes,
    shades: np.ndarray,
    texts: Sequence[Sequence[str]],
    rows: Sequence[str],
    columns: Sequence[str],
) -> None:
    ax.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    if max(shades.shape) > _WRITTEN_CELLS:
        return
    for (i, j), shade in np.ndenumerate(shades):
        if texts[i][j]:
            ink = "white" if shade > 0.55 else "black"
            ax.text(j, i, texts[i][j], color=ink, ha="center", va="center", fontsize=8)
    set_ticks(ax.yaxis, rows, fontsize=9)
    set_ticks(ax.xaxis, columns, fontsize=9, rotation=40, ha="right", rotation_mode="anchor")
    ax.tick_params(length=0)
    ax.spines[:].set_color("0.8")

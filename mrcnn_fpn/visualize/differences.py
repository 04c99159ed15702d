"""Labels and detections in one picture, or side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mrcnn_fpn.evaluation.breakdown import Outcome
from mrcnn_fpn.evaluation.overlaps import box_pairs, mask_areas, mask_pairs
from mrcnn_fpn.evaluation.running import Case, Trial, working_threshold
from mrcnn_fpn.evaluation.scorer import Scorer
from mrcnn_fpn.visualize.colors import OUTCOME_COLORS, as_color
from mrcnn_fpn.visualize.figures import image_axes
from mrcnn_fpn.visualize.instances import add_labels, show_scene
from mrcnn_fpn.visualize.raster import as_canvas
from mrcnn_fpn.visualize.scene import Objects, Scene, names_of, unpack

_TRUE, _FOUND = as_color("#3ddc5a"), as_color("#ff3b6b")


def display_errors(
    model: Any, dataset: Any, image_id: int, *, threshold: float | None = None, ax: Any = None
) -> list[Axes]:
    """Show an image's labels beside the model's detections, coloured by what became of each.

    They are judged as `evaluate` does, at the model's own threshold unless one is given.
    """
    threshold = working_threshold(model, threshold)
    (case,) = Trial(model, dataset).run([image_id])
    with image_axes(ax, case.truth.shape, 2) as axes:
        show_case(axes, dataset.load_image(image_id), case, threshold)
    return axes


def show_case(
    axes: Sequence[Axes],
    image: Any,
    case: Case,
    threshold: float,
    by_mask: bool = True,
    max_detections: int | None = None,
) -> None:
    names = case.result.class_names
    scorer = Scorer(names, max_detections=max_detections)
    result = case.result if by_mask else replace(case.result, box_masks=None)
    result = scorer.add(case.truth, result, labelled_classes=case.labelled_classes)
    judged = scorer.metrics(threshold).breakdown
    shown = judged.outcomes != Outcome.IGNORED
    sides: tuple[tuple[str, Objects, np.ndarray], ...] = (
        (f"Labelled: {judged.true_counts[0]}", case.truth, judged.true_outcomes),
        (f"Detected: {judged.detected_counts[0]}", result.select(shown), judged.outcomes[shown]),
    )
    for ax, (title, objects, outcomes) in zip(axes, sides, strict=True):
        kinds = [Outcome(o).label if o else "crowd" for o in outcomes]
        scene = Scene.of(
            case.truth.shape, objects, names, colors=[OUTCOME_COLORS[k] for k in kinds]
        )
        # With one class, the colours say it all.
        words = [
            label if kind != "correct" and len(names) > 2 else ()
            for label, kind in zip(scene.words, kinds, strict=True)
        ]
        counts = Counter(kinds)
        legend = [(f"{k}: {counts[k]}", color) for k, color in OUTCOME_COLORS.items() if counts[k]]
        scene = replace(scene, words=words, brief_words=[()] * len(words), legend=legend)
        show_scene(ax, as_canvas(image), scene, title, alpha=0.2)
        add_labels(ax, scene, always_legend=True)


def display_differences(
    image: Any,
    gt_box: Any,
    gt_class_id: Any,
    gt_mask: np.ndarray | None,
    pred_box: Any,
    pred_class_id: Any,
    pred_score: Any,
    pred_mask: np.ndarray | None,
    class_names: Sequence[str],
    title: str = "",
    ax: Axes | None = None,
    show_mask: bool = True,
    show_box: bool = True,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.5,
) -> Axes:
    """Show labels in green under detections in red, each captioned with its score and best IoU.

    Detections under `score_threshold` are left out. The default title counts the matches: one to
    one, of the same class, from `iou_threshold` up. Without masks, boxes are compared.
    """
    canvas = as_canvas(image)
    shape = canvas.height, canvas.width
    true_boxes, true_masks, true_ids, _ = _best_first(
        shape, gt_box, gt_mask, gt_class_id, np.ones(len(gt_class_id)), 0
    )
    boxes, masks, ids, scores = _best_first(
        shape, pred_box, pred_mask, pred_class_id, pred_score, score_threshold
    )
    best, matched, taken = np.zeros(len(boxes)), set(), set()
    for detection, truth, iou in _overlaps(boxes, masks, true_boxes, true_masks):
        best[detection] = max(best[detection], iou)
        is_free = truth not in taken and detection not in matched
        if is_free and iou >= iou_threshold and ids[detection] == true_ids[truth]:
            matched.add(detection)
            taken.add(truth)
    names = names_of(ids, class_names) if len(class_names) > 2 else [""] * len(ids)
    words = [
        tuple(f"{name} {score:.2f} / {iou:.2f}".split())
        for name, score, iou in zip(names, scores, best, strict=True)
    ]
    scene = Scene(
        shape,
        np.concatenate([true_boxes, boxes]),
        [*true_masks, *masks],
        [_TRUE] * len(true_boxes) + [_FOUND] * len(boxes),
        [()] * len(true_boxes) + words,
        [()] * (len(true_boxes) + len(boxes)),
        [(f"labelled: {len(true_boxes)}", _TRUE), (f"detected: {len(boxes)}", _FOUND)],
    )
    title = title or f"{len(taken)} matched at IoU {iou_threshold:g}. Captions: score / IoU"
    with image_axes(ax, shape) as (axes,):
        show_scene(axes, canvas, scene, title, show_mask, show_box, alpha=0.15)
        add_labels(axes, scene, always_legend=True)
    return axes


def _best_first(
    shape: tuple[int, int], boxes: Any, masks: Any, class_ids: Any, scores: Any, lowest: float
) -> tuple[np.ndarray, list[Any], np.ndarray, np.ndarray]:
    """Matterport's arrays in order of score, without padding rows or scores under `lowest`."""
    scores = np.asarray(scores, np.float32)
    arrays = {"boxes": boxes, "class_ids": class_ids, "masks": masks, "scores": scores}
    boxes, masks, class_ids, _ = unpack(arrays, shape)
    order = np.argsort(-scores, kind="stable")
    order = order[boxes[order].any(axis=1) & (scores[order] >= lowest)]
    return boxes[order], [masks[i] for i in order], class_ids[order], scores[order]


def _overlaps(
    boxes: np.ndarray, masks: Sequence[Any], true_boxes: np.ndarray, true_masks: Sequence[Any]
) -> list[tuple[int, int, float]]:
    """(detection, object, IoU) of the pairs that touch: by detection, and then largest first."""
    crowd = np.zeros(len(true_boxes), bool)
    if any(mask is None for mask in (*masks, *true_masks)):
        pairs = box_pairs(boxes.astype(np.float64), true_boxes.astype(np.float64), crowd, 0)
    else:
        pairs = mask_pairs(masks, true_masks, (mask_areas(masks), mask_areas(true_masks)), crowd, 0)
    pairs = pairs.select(np.lexsort((-pairs.iou, pairs.detection)))
    return list(zip(*(column.tolist() for column in pairs), strict=True))

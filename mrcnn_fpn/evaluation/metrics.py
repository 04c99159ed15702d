"""`Metrics`: what an evaluation returns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.evaluation import tables
from mrcnn_fpn.evaluation.breakdown import Breakdown, best_threshold, sweep_thresholds
from mrcnn_fpn.evaluation.curves import RECALLS, Curves
from mrcnn_fpn.evaluation.matching import IOU_THRESHOLDS, Matches

# Evaluation detects down to this score.
MIN_SCORE = 0.05


def check_threshold(threshold: float) -> None:
    """Refuse a threshold that the detections do not reach down to."""
    if not MIN_SCORE <= threshold <= 1:
        raise ConfigError(f"threshold must be from {MIN_SCORE} to 1, not {threshold!r}.")


class Metrics(Mapping[str, Any]):
    """Figures from 0 to 1 by name, such as `box_ap` or `f1`; None where one is undefined.

    Attributes:
        class_names: Background first.
        image_names: In the order scored.
        kinds: ("box",) or ("box", "mask"): what AP and AR were computed for.
        matched_by: The kind behind precision, recall and the errors.
        threshold: The score that those are taken at.
        best_threshold: The score with the best F1; None if no object was found.
        breakdown: Confusion matrix, errors and counts at `threshold`.
        sweep: `precision`, `recall` and `f1` at every `threshold`, as arrays.
        notes: What a reader of the figures has to know.
        max_detections: The limit for each image and class, if there was one.
    """

    # The figures that validation logs, for each kind. The first picks the best epoch.
    headlines = ("ap", "ap50")

    def __init__(
        self,
        class_names: Sequence[str],
        image_names: Sequence[str],
        matches: Mapping[str, Matches],
        matched_by: str,
        threshold: float | None = None,
        notes: Sequence[str] = (),
        max_detections: int | None = None,
    ) -> None:
        self.max_detections = max_detections
        self.class_names, self.image_names, self.notes = class_names, image_names, notes
        self.kinds, self.matched_by = tuple(matches), matched_by
        self._matches = matches
        self._curves = {kind: Curves.of(matches[kind], len(class_names)) for kind in matches}
        self.sweep = sweep_thresholds(matches[matched_by])
        self.best_threshold = best_threshold(self.sweep, MIN_SCORE)
        if threshold is None:
            threshold = self.best_threshold or MIN_SCORE
        else:
            check_threshold(threshold)
        self.threshold = float(threshold)
        self.breakdown = Breakdown.of(
            matches[matched_by], self.threshold, len(class_names), len(image_names)
        )
        self._figures = {
            **self._figures_of(None),
            "threshold": self.threshold,
            "best_threshold": self.best_threshold,
            "best_f1": float(self.sweep["f1"].max()) if self.best_threshold else None,
        }

    def at(self, threshold: float) -> "Metrics":
        """The same detections, with precision, recall and errors taken at another score."""
        source = self.class_names, self.image_names, self._matches, self.matched_by
        return type(self)(*source, threshold, self.notes, self.max_detections)

    @property
    def per_class(self) -> dict[str, dict[str, Any]]:
        """By class name: `objects`, `detections`, `correct`, and the same figures as overall."""
        return {
            name: {**self.breakdown.tally(class_id), **self._figures_of(class_id)}
            for class_id, name in self.class_labels.items()
        }

    @cached_property
    def class_labels(self) -> dict[int, str]:
        """The name of each class id from 1. A name that repeats is followed by its id."""
        names, uses = self.class_names[1:], Counter(self.class_names[1:])
        return {i: n if uses[n] == 1 else f"{n} ({i})" for i, n in enumerate(names, 1)}

    @property
    def per_image(self) -> list[dict[str, Any]]:
        """For each image: its name, `objects`, `detections`, `count_error` and `errors`."""
        at = self.breakdown
        keys = "image", "objects", "detections", "count_error", "errors"
        columns = at.true_counts, at.detected_counts, at.count_errors, at.image_errors
        rows = zip(self.image_names, *(column.tolist() for column in columns), strict=True)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    @property
    def confusion(self) -> np.ndarray:
        """[true class, detected class] counts; class 0 stands for no object or no detection."""
        return self.breakdown.confusion

    @property
    def errors(self) -> dict[str, int]:
        """Counts of `missed`, `false`, `duplicate`, `wrong_class` and `poorly_located`."""
        return self.breakdown.errors

    @property
    def count_error(self) -> dict[str, float]:
        """Objects detected minus objects labelled in an image: `mean` and `mean_absolute`."""
        errors = self.breakdown.count_errors
        return {"mean": float(errors.mean()), "mean_absolute": float(np.abs(errors).mean())}

    def pr_curve(
        self, class_name: str | None = None, *, kind: str | None = None, iou: float = 0.5
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """[101] recalls and precisions of a class, or the mean of all; None with no objects."""
        kind = kind or self.matched_by
        level = np.flatnonzero(np.isclose(IOU_THRESHOLDS, iou))
        ids = [i for i, name in self.class_labels.items() if class_name in (None, name)]
        if kind not in self.kinds:
            raise ConfigError(f"kind must be one of {self.kinds}, not {kind!r}.")
        if not len(level):
            raise ConfigError(f"iou must be one of 0.5, 0.55, ... 0.95, not {iou!r}.")
        if not ids:
            raise ConfigError(f"There is no class named {class_name!r}.")
        curves = self._curves[kind].precision[ids, 0, level[0]]
        return None if np.isnan(curves).all() else (RECALLS.copy(), np.nanmean(curves, axis=0))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the curves, as JSON types."""
        return {
            **self,
            "images": len(self.image_names),
            **self.breakdown.tally(),
            "matched_by": self.matched_by,
            "errors": self.errors,
            "count_error": self.count_error,
            "per_class": self.per_class,
            "confusion": {"classes": list(self.class_names), "counts": self.confusion.tolist()},
            "per_image": self.per_image,
            "notes": list(self.notes),
        }

    def _figures_of(self, class_id: int | None) -> dict[str, float | None]:
        coco = {
            f"{kind}_{name}": value
            for kind, curves in self._curves.items()
            for name, value in curves.figures(class_id).items()
        }
        return {**coco, **self.breakdown.figures(class_id)}

    def __getitem__(self, key: str) -> Any:
        return self._figures[key]

    def __getattr__(self, name: str) -> Any:
        """`metrics.mask_ap` is `metrics["mask_ap"]`."""
        if name not in vars(self).get("_figures", ()):
            raise AttributeError(f"These metrics have no {name!r}.")
        return self._figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        keys = [*(f"{kind}_ap" for kind in self.kinds), "f1"]
        figures = ", ".join(f"{key}={tables.cell(self[key])}" for key in keys)
        return f"<Metrics of {len(self.image_names)} images: {figures}>"

    def __str__(self) -> str:
        parts = [table.text() for table in tables.summary(self)]
        return "\n\n".join([*parts, *(tables.printable(f"Note: {note}") for note in self.notes)])

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in tables.summary(self)) + tables.notes_html(self)

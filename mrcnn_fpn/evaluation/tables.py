"""Metrics as tables, for a terminal and for a page."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.cells import cell_len

if TYPE_CHECKING:
    from mrcnn_fpn.evaluation.metrics import Metrics

_COCO_COLUMNS = {
    "AP": "ap",
    "AP50": "ap50",
    "AP75": "ap75",
    "AP small": "ap_small",
    "AP medium": "ap_medium",
    "AP large": "ap_large",
    "AR": "ar",
}
_ERROR_MEANINGS = {
    "missed": "an object with no detection",
    "false": "a detection of no object",
    "duplicate": "a further detection of an object",
    "wrong_class": "the right place, another class",
    "poorly_located": "the right class, IoU from 0.1 to 0.5",
}


class Table(NamedTuple):
    """Rows of values under a title. Text is set to the left and numbers to the right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def text(self) -> str:
        lines = [[printable(cell(value)) for value in row] for row in (self.header, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        sides = self._sides()
        for line in lines:
            for i, value in enumerate(line):
                gap = " " * (widths[i] - cell_len(value))
                line[i] = value + gap if sides[i] == "left" else gap + value
        return "\n".join([self.title, *("  " + "  ".join(line).rstrip() for line in lines)])

    def html(self) -> str:
        sides = self._sides()

        def row(tag: str, values: Sequence[Any]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{escape(cell(value))}</{tag}>'
                for value, side in zip(values, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        return (
            f'<table><caption style="text-align:left">{escape(self.title)}</caption>'
            f"<thead>{row('th', self.header)}</thead>"
            f"<tbody>{''.join(row('td', values) for values in self.rows)}</tbody></table>"
        )

    def _sides(self) -> list[str]:
        first = self.rows[0] if self.rows else self.header
        return ["left" if isinstance(value, str) else "right" for value in first]


def cell(value: Any) -> str:
    """A value as tables show it."""
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float | np.floating) else str(value)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def summary(metrics: Metrics) -> list[Table]:
    """The tables that `print(metrics)` shows."""
    return [coco_table(metrics), class_table(metrics), error_table(metrics)]


def coco_table(metrics: Metrics) -> Table:
    objects = metrics.breakdown.tally()["objects"]
    rows = [[k, *(metrics[f"{k}_{key}"] for key in _COCO_COLUMNS.values())] for k in metrics.kinds]
    title = f"Average precision and recall (images: {len(metrics.image_names)}, objects: {objects})"
    return Table(title, ["", *_COCO_COLUMNS], rows)


def class_table(metrics: Metrics) -> Table:
    """Classes that have objects or detections, and all of them together."""
    columns = {key: key for key in ("objects", "detections", "precision", "recall")}
    columns |= {"F1": "f1", **{f"{kind} AP": f"{kind}_ap" for kind in metrics.kinds}}
    seen = [(n, row) for n, row in metrics.per_class.items() if row["objects"] or row["detections"]]
    if len(seen) != 1:
        seen.append(("all classes", {**metrics.breakdown.tally(), **metrics}))
    title = f"At score {metrics.threshold:.3f} and {metrics.matched_by} IoU 0.5"
    if metrics.best_threshold is not None:
        title += f" (best F1: {metrics['best_f1']:.3f}, at score {metrics.best_threshold:.3f})"
    rows = [[name, *(row[key] for key in columns.values())] for name, row in seen]
    return Table(title, ["class", *columns], rows)


def error_table(metrics: Metrics) -> Table:
    off = metrics.count_error
    title = (
        f"Errors (an image's count is off by {off['mean_absolute']:.2f} on average; "
        f"bias {off['mean']:+.2f})"
    )
    rows = [[k.replace("_", " "), n, _ERROR_MEANINGS[k]] for k, n in metrics.errors.items()]
    return Table(title, ["kind", "count", "meaning"], rows)


def image_table(metrics: Metrics) -> Table:
    rows = sorted((list(row.values()) for row in metrics.per_image), key=lambda row: -row[-1])
    header = "image", "objects", "detections", "count error", "errors"
    return Table("Most errors first", header, rows)


def notes_html(metrics: Metrics) -> str:
    return "".join(f'<p class="note">Note: {escape(note)}</p>' for note in metrics.notes)

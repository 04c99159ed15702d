"""Tables: as HTML in a notebook, and as text elsewhere."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.evaluation.tables import Table


def display_table(table: Sequence[Sequence[Any]]) -> None:
    """Show rows of values; the first row is the header."""
    width = max(map(len, table), default=0)
    header, *rows = [[*row, *[""] * (width - len(row))] for row in table] or [[]]
    shown = Table("", header, rows)
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        ipython.display.display(ipython.display.HTML(shown.html()))
    else:
        print(shown.text().lstrip("\n"))


def display_weight_stats(model: Any) -> None:
    """Show the shape and spread of each weight, and flag those that are dead or overflowing."""
    rows: list[Sequence[Any]] = [("weight", "shape", "min", "max", "std", "alert")]
    for weight in model.keras_model.weights:
        values = np.asarray(weight.numpy(), np.float32)
        alert = ""
        if not np.isfinite(values).all():
            alert = "not finite"
        elif values.ndim > 1 and values.min() == values.max():
            alert = "dead?"
        elif values.ndim > 1 and np.abs(values).max() > 1000:
            alert = "overflow?"
        with np.errstate(invalid="ignore"):
            spread = float(values.min()), float(values.max()), float(values.std())
        rows.append((weight.path, "×".join(map(str, values.shape)), *spread, alert))
    display_table(rows)

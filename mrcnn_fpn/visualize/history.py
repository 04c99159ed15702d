"""Training curves."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mrcnn_fpn.errors import DataError
from mrcnn_fpn.visualize.figures import add_legend, plot_axes, style_chart


def plot_history(history: Any, *, ax: Any = None) -> list[Axes]:
    """Plot the total loss, its terms, and validation AP by epoch.

    Args:
        history: A model, its `history`, a run's folder, or the `history.csv` in it.
    """
    columns = _columns(history)
    terms = [n for n in columns if n.endswith("_loss") and not n.startswith("val_")]
    groups: dict[str, list[str]] = {
        "Loss": [name for name in ("loss", "val_loss") if name in columns],
        "Terms of the training loss": terms,
        "Validation AP": [name for name in columns if name.endswith(("_ap", "_ap50"))],
    }
    groups = {title: names for title, names in groups.items() if names}
    if not groups:
        raise DataError("The history holds no losses. Has the model been trained?")
    with plot_axes(ax, len(groups), size=(4, 3.2)) as axes:
        for panel, (title, names) in zip(axes, groups.items(), strict=True):
            lines = []
            for name in names:
                values = columns[name]
                epochs = columns.get("epoch", np.arange(1, len(values) + 1))[-len(values) :]
                known = np.isfinite(values)  # Validation may skip epochs.
                lines += panel.plot(epochs[known], values[known], marker="o", markersize=3)
            style_chart(panel, title, "epoch")
            panel.set_ylim(0, 1 if title == "Validation AP" else None)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            add_legend(panel, lines, names)
    return axes


def _columns(source: Any) -> dict[str, np.ndarray]:
    """The epochs, losses and APs, with NaN for a gap."""
    if isinstance(source, str | os.PathLike):
        path = Path(source, "history.csv") if Path(source).is_dir() else Path(source)
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            rows = list(reader)
            source = {name: [row[name] or None for row in rows] for name in reader.fieldnames or ()}
    history = source if isinstance(source, Mapping) else source.history
    wanted = [name for name in history if name.endswith(("epoch", "loss", "_ap", "_ap50"))]
    columns = {name: np.array(history[name], np.float64) for name in wanted}
    return {name: values for name, values in columns.items() if np.isfinite(values).any()}

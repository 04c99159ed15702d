"""The study's results so far, as Markdown tables and a plot."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from study_rows import TABLES, Row, Table

from mrcnn_fpn.files import atomic_path

# For each row's key, the figures of each seed.
Results = dict[str, list[dict[str, float | None]]]


def write_report(out: Path) -> None:
    """Write `tables.md` and `ablation.png` from every result in `out`."""
    results: Results = {}
    for file in sorted(out.glob("*/seed*/result.json")):
        results.setdefault(file.parts[-3], []).append(json.loads(file.read_text()))
    tables = [t._replace(rows=[row for row in t.rows if row.key in results]) for t in TABLES]
    tables = [table for table in tables if table.rows]
    if not tables:
        return
    legend = "Points out of 100: the mean over seeds ± half their range. A dash has no objects."
    with atomic_path(out / "tables.md") as scratch:
        parts = [legend, *(_markdown(table, results) for table in tables)]
        scratch.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    with atomic_path(out / "ablation.png") as scratch:
        _plot(tables, results).savefig(scratch, format="png", dpi=120)


def _points(results: Results, row: Row, figure: str) -> np.ndarray:
    return 100 * np.array([seed[figure] for seed in results[row.key] if seed[figure] is not None])


def _markdown(table: Table, results: Results) -> str:
    def cell(points: np.ndarray) -> str:
        spread = f" ± {np.ptp(points) / 2:.1f}" if len(points) > 1 else ""
        return f"{points.mean():.1f}{spread}" if len(points) else "-"

    header = ["", *table.columns, "s/image", "seeds"]
    lines = [header, ["---"] * len(header)]
    for row in table.rows:
        cells = [cell(_points(results, row, figure)) for figure in table.columns.values()]
        seconds = [seed["seconds_per_image"] for seed in results[row.key]]
        lines.append([f"{row.key} {row.label}", *cells, f"{np.mean(seconds):.3f}", len(seconds)])
    return "\n".join([f"## {table.title}\n", *(f"| {' | '.join(map(str, x))} |" for x in lines)])


def _plot(tables: list[Table], results: Results) -> Figure:
    heights = [len(table.rows) + 2 for table in tables]
    figure = Figure(figsize=(8, 0.36 * sum(heights) + 0.4), layout="constrained")
    panels = figure.subplots(len(tables), height_ratios=heights, squeeze=False)[:, 0]
    for table, axes in zip(tables, panels, strict=True):
        places = np.arange(len(table.rows))
        for shift, heading in zip((-0.2, 0.2), table.plotted, strict=True):
            points = [_points(results, row, table.columns[heading]) for row in table.rows]
            means = [seeds.mean() if len(seeds) else np.nan for seeds in points]
            axes.barh(places + shift, means, 0.4, label=heading)
            for place, seeds in zip(places, points, strict=True):
                axes.plot(seeds, np.full(len(seeds), place + shift), "k|-", linewidth=1)
        axes.set_yticks(places, [f"{row.key} {row.label}" for row in table.rows])
        axes.set(ylim=(len(places) - 0.5, -0.5), xlim=(0, None))
        axes.set_title(table.title, loc="left", fontsize="medium")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure

"""An evaluation as one HTML page, with no scripts and nothing to fetch."""

import os
from base64 import b64encode
from collections.abc import Callable, Iterator
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.evaluation import tables
from mrcnn_fpn.evaluation.metrics import MIN_SCORE, Metrics
from mrcnn_fpn.evaluation.running import Trial
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.visualize import charts
from mrcnn_fpn.visualize.differences import show_case
from mrcnn_fpn.visualize.figures import lay_out_images

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 1080px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: .2rem; }
h2 { font-size: 1.2rem; margin-top: 2.4rem; border-bottom: 1px solid #d9dee6; }
h1, p, figcaption { overflow-wrap: anywhere; }
img { max-width: 100%; }
.lead, caption, dt, figcaption { color: #566173; }
.note { background: #fff6dd; border-left: 4px solid #e8b324; padding: .4rem .8rem; }
dl { display: flex; flex-wrap: wrap; gap: .7rem; }
dl div { flex: 1 1 7rem; background: #f2f5f9; border-radius: 8px; padding: .6rem .9rem; }
dd { margin: 0; font-size: 1.6rem; font-weight: 600; }
.charts { display: flex; flex-wrap: wrap; gap: 1rem 2.5rem; margin: 1rem 0; }
.table { overflow-x: auto; margin: 1.2rem 0; }
table { border-collapse: collapse; min-width: min(100%, 44rem); }
th, td { padding: .25rem .8rem; font-variant-numeric: tabular-nums;
         border-bottom: 1px solid #e6eaf0; }
figure { margin: 1.5rem 0; break-inside: avoid; }
summary { cursor: pointer; }
"""


def write_report(
    path: str | os.PathLike[str],
    metrics: Metrics,
    model: Any = None,
    dataset: Any = None,
    *,
    title: str = "Evaluation",
    subtitle: str = "",
    worst: int = 8,
) -> None:
    """Write the figures, charts and tables of `metrics` as a page.

    Given the `model` and `dataset` that were evaluated, it ends with the `worst` images: those
    with the most errors, labels beside detections.
    """
    if (model is None) != (dataset is None):
        raise ConfigError("To show the worst images, pass both the model and the dataset.")
    body = [f"<h1>{escape(title)}</h1>", f'<p class="lead">{escape(subtitle)}</p>']
    body += _figures(metrics)
    if model is not None:
        body += _worst_images(metrics, Trial(model, dataset), worst)
    every_image = _table(tables.image_table(metrics))
    body.append(f"<details><summary>Every image's counts</summary>{every_image}</details>")
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n<body>\n"
    )
    with atomic_path(path) as scratch:
        # A file name that is not valid Unicode is still shown.
        scratch.write_text(
            page + "\n".join(body) + "\n</body></html>\n", "utf-8", "backslashreplace"
        )


def _figures(metrics: Metrics) -> Iterator[str]:
    cards = {f"{kind} AP": metrics[f"{kind}_ap"] for kind in reversed(metrics.kinds)}
    cards[f"{metrics.matched_by} AP50"] = metrics[f"{metrics.matched_by}_ap50"]
    cards |= {"precision": metrics["precision"], "recall": metrics["recall"], "F1": metrics["f1"]}
    items = (f"<div><dt>{name}</dt><dd>{tables.cell(v)}</dd></div>" for name, v in cards.items())
    yield f"<dl>{''.join(items)}</dl>"
    objects, detections, correct = metrics.breakdown.tally().values()
    yield (
        f"<p>At score {metrics.threshold:.2f}, the model finds {correct:,} of {objects:,} objects "
        f"in {len(metrics.image_names):,} images, and {detections - correct:,} of its "
        f"{detections:,} detections are wrong. A detection is correct when it has the object's "
        f"class and a {metrics.matched_by} IoU of 0.5 or more. AP follows the COCO protocol: it "
        f"takes every detection down to score {MIN_SCORE} and averages over IoU 0.5 to 0.95.</p>"
    )
    yield tables.notes_html(metrics)

    yield "<h2>How good is it?</h2>"
    yield _table(tables.coco_table(metrics))
    yield _charts(
        _chart(charts.plot_precision_recall, metrics, "Precision against recall"),
        _chart(charts.plot_thresholds, metrics, "Precision, recall and F1 against the threshold"),
    )
    yield _table(tables.class_table(metrics))

    yield "<h2>Where does it fail?</h2>"
    yield _table(tables.error_table(metrics))
    side = len(charts.confusion_groups(metrics))
    yield _charts(
        _chart(charts.plot_errors, metrics, "Errors of each kind"),
        _chart(charts.plot_counts, metrics, "Objects detected against objects labelled"),
        _chart(charts.plot_confusion, metrics, "Confusion matrix", charts.table_size(side, side)),
    )


def _worst_images(metrics: Metrics, trial: Trial, count: int) -> Iterator[str]:
    if [trial.dataset.image_name(i) for i in trial.image_ids] != list(metrics.image_names):
        raise ConfigError("These metrics were not computed on this dataset.")
    errors = metrics.breakdown.image_errors
    worst = [i for i in np.argsort(-errors, kind="stable")[:count] if errors[i]]
    yield "<h2>The images with the most errors</h2>"
    if not errors.any():
        yield "<p>No image has an error.</p>"
    ids = [trial.image_ids[i] for i in worst]
    for place, image_id, case in zip(worst, ids, trial.run(ids), strict=True):
        figure = Figure()
        axes = lay_out_images(figure, case.truth.shape, 2, figsize=(10.8, 6.5))
        judging = metrics.threshold, metrics.matched_by == "mask", metrics.max_detections
        show_case(axes, trial.dataset.load_image(image_id), case, *judging)
        picture = _embed(figure, "jpeg", "Labels beside detections")
        caption = f"{escape(case.name)} (errors: {errors[place]})"
        yield f"<figure>{picture}<figcaption>{caption}</figcaption></figure>"


def _chart(
    plot: Callable[..., Any], metrics: Metrics, alt: str, size: tuple[float, float] = (5, 3.6)
) -> str:
    figure = Figure(figsize=size, layout="constrained")
    plot(metrics, ax=figure.add_subplot())
    return _embed(figure, "svg+xml", alt)


def _charts(*pictures: str) -> str:
    return f'<div class="charts">{"".join(f"<div>{p}</div>" for p in pictures)}</div>'


def _table(table: tables.Table) -> str:
    return f'<div class="table">{table.html()}</div>'


def _embed(figure: Figure, media: str, alt: str) -> str:
    content = BytesIO()
    if media == "jpeg":
        figure.savefig(content, format="jpeg", dpi=150, pil_kwargs={"quality": 85})
    else:
        figure.savefig(content, format="svg", metadata={"Date": None})
    source = f"data:image/{media};base64,{b64encode(content.getvalue()).decode()}"
    return f'<img alt="{alt}" width="{round(100 * figure.get_figwidth())}" src="{source}">'

"""Scoring proposals: average recall among an image's best 100 and 1,000, whatever the class."""

import numpy as np

from mrcnn_fpn.evaluation import tables
from mrcnn_fpn.evaluation.matching import SIZES, TRIALS
from mrcnn_fpn.evaluation.metrics import Metrics
from mrcnn_fpn.evaluation.scorer import Scorer

_COUNTS = (100, 1000)
_ENDINGS = ["" if size == "all" else f"_{size}" for size in SIZES]


class ProposalMetrics(Metrics):
    """Adds `box_ar100`, `box_ar1000`, `box_ar1000_small` and so on, and likewise for masks."""

    headlines = ("ar100", "ar1000")

    def _figures_of(self, class_id: int | None) -> dict[str, float | None]:
        figures = super()._figures_of(class_id)
        for kind, matches in self._matches.items():
            for count in _COUNTS:
                hits = matches.hits[matches.ranks < count]
                for ending, trials in zip(_ENDINGS, TRIALS, strict=True):
                    objects = np.count_nonzero(matches.counted & trials[0])
                    found = np.mean([np.count_nonzero(hits & trial) for trial in trials])
                    figures[f"{kind}_ar{count}{ending}"] = (
                        float(found / objects) if objects else None
                    )
        return figures

    def _table(self) -> tables.Table:
        rows = [
            [kind, count, *(self[f"{kind}_ar{count}{ending}"] for ending in _ENDINGS)]
            for kind in self.kinds
            for count in _COUNTS
        ]
        objects = self.breakdown.tally()["objects"]
        title = f"Average recall of any class (images: {len(self.image_names)}, objects: {objects})"
        return tables.Table(title, ["", "proposals", "AR", *list(SIZES)[1:]], rows)

    def __repr__(self) -> str:
        figures = ", ".join(f"{k}_ar1000={tables.cell(self[f'{k}_ar1000'])}" for k in self.kinds)
        return f"<Metrics of {len(self.image_names)} images: {figures}>"

    def __str__(self) -> str:
        notes = (tables.printable(f"Note: {note}") for note in self.notes)
        return "\n\n".join([self._table().text(), *notes])

    def _repr_html_(self) -> str:
        return self._table().html() + tables.notes_html(self)


class ProposalScorer(Scorer):
    _metrics_class = ProposalMetrics

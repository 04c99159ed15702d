"""From matches to precision-recall curves, and from those to COCO's AP and AR."""

from dataclasses import dataclass

import numpy as np

from mrcnn_fpn.evaluation.matching import SIZES, TRIALS, Matches

RECALLS = np.linspace(0, 1, 101)
# Detections for each image and class behind `ar1` and `ar10`.
_FEW = (1, 10)


@dataclass(frozen=True)
class Curves:
    """Results by class; NaN where a class has no object of the size.

    Attributes:
        precision: [class, size, IoU threshold, recall], the best at that recall or beyond.
        recall: [class, size, IoU threshold], with every detection.
        early_recall: [class, 2, IoU threshold], with 1 and with 10 detections.
    """

    precision: np.ndarray
    recall: np.ndarray
    early_recall: np.ndarray

    @classmethod
    def of(cls, matches: Matches, num_classes: int) -> "Curves":
        """Pool every image's detections of a class, and walk down their scores."""
        precision = np.full((num_classes, *TRIALS.shape, len(RECALLS)), np.nan)
        recall = np.full((num_classes, *TRIALS.shape), np.nan)
        early_recall = np.full((num_classes, len(_FEW), TRIALS.shape[1]), np.nan)
        order = np.lexsort((-matches.scores, matches.class_ids))
        starts = np.searchsorted(matches.class_ids[order], np.arange(num_classes + 1))
        for size, trials in enumerate(TRIALS):
            wanted = matches.true_class_ids[matches.counted & trials[0] != 0]
            for class_id, total in zip(*np.unique(wanted, return_counts=True), strict=True):
                mine = order[starts[class_id] : starts[class_id + 1]]
                hits = matches.hits[mine] & trials[:, None] != 0
                tried = np.cumsum(matches.ignored[mine] & trials[:, None] == 0, axis=1)
                for level, (hit, tries) in enumerate(zip(hits, tried, strict=True)):
                    precision[class_id, size, level] = _sampled_precision(tries[hit], total)
                recall[class_id, size] = hits.sum(axis=1) / total
                if size == 0:
                    early = [hits[:, matches.ranks[mine] < few].sum(axis=1) for few in _FEW]
                    early_recall[class_id] = np.array(early) / total
        return cls(precision, recall, early_recall)

    def figures(self, class_id: int | None = None) -> dict[str, float | None]:
        """AP and AR of one class, or their mean over the classes that have objects."""
        which = slice(None) if class_id is None else slice(class_id, class_id + 1)
        precision, recall = self.precision[which], self.recall[which]
        sizes = list(enumerate(SIZES))[1:]
        parts = {
            "ap": precision[:, 0],
            "ap50": precision[:, 0, 0],
            "ap75": precision[:, 0, 5],
            **{f"ap_{name}": precision[:, size] for size, name in sizes},
            "ar": recall[:, 0],
            **{f"ar{few}": self.early_recall[which, i] for i, few in enumerate(_FEW)},
            **{f"ar_{name}": recall[:, size] for size, name in sizes},
        }
        return {
            name: None if np.isnan(values).all() else float(np.nanmean(values))
            for name, values in parts.items()
        }


def precision_envelope(precision: np.ndarray) -> np.ndarray:
    """Raise each of [N] precisions to the best that follows it."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def _sampled_precision(tries: np.ndarray, total: int) -> np.ndarray:
    """Precision at `RECALLS`, given how many detections it took to make each hit."""
    found = np.arange(1, len(tries) + 1)
    return np.append(precision_envelope(found / tries), 0)[np.searchsorted(found / total, RECALLS)]

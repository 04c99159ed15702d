"""What a user of the model would see at one score threshold: hits, errors by kind, and counts."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mrcnn_fpn.evaluation.matching import BASIC_TRIAL, IOU_THRESHOLDS, Matches

# A detection that overlaps no object by this much has nothing to do with any.
NEAR_IOU = 0.1


class Outcome(IntEnum):
    """What became of a detection or a true object."""

    IGNORED = 0  # Below the threshold, a crowd region, or inside one.
    CORRECT = 1
    MISSED = 2
    FALSE = 3
    DUPLICATE = 4
    WRONG_CLASS = 5
    POORLY_LOCATED = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Breakdown:
    """Detections that score `threshold` or more, matched to objects at IoU 0.5.

    Attributes:
        outcomes, true_outcomes: [D] and [T] `Outcome` values.
        confusion: [true class, detected class] counts. Row 0 holds detections that match no
            object, and column 0 objects that match no detection.
        true_counts, detected_counts: [images] objects, leaving out crowds and what lies in them.
        image_errors: [images] errors of all kinds.
    """

    threshold: float
    outcomes: np.ndarray
    true_outcomes: np.ndarray
    confusion: np.ndarray
    true_counts: np.ndarray
    detected_counts: np.ndarray
    image_errors: np.ndarray

    @classmethod
    def of(
        cls, matches: Matches, threshold: float, num_classes: int, num_images: int
    ) -> "Breakdown":
        outcomes, true_outcomes, partners = _judge(matches, threshold)
        shown, wanted = outcomes != Outcome.IGNORED, true_outcomes != Outcome.IGNORED
        paired = partners >= 0
        alone = wanted.copy()
        alone[partners[paired]] = False
        confusion = np.zeros((num_classes, num_classes), np.int64)
        np.add.at(
            confusion, (matches.true_class_ids[partners[paired]], matches.class_ids[paired]), 1
        )
        confusion[0] += np.bincount(matches.class_ids[shown & ~paired], minlength=num_classes)
        confusion[:, 0] += np.bincount(matches.true_class_ids[alone], minlength=num_classes)
        wrong = matches.images[outcomes > Outcome.CORRECT]
        missed = matches.true_images[true_outcomes == Outcome.MISSED]
        by_image = (matches.true_images[wanted], matches.images[shown], np.append(wrong, missed))
        counts = (np.bincount(images, minlength=num_images) for images in by_image)
        return cls(threshold, outcomes, true_outcomes, confusion, *counts)

    @property
    def errors(self) -> dict[str, int]:
        """How many errors there are of each kind."""
        counts = np.bincount(self.outcomes, minlength=len(Outcome))
        counts[Outcome.MISSED] = np.count_nonzero(self.true_outcomes == Outcome.MISSED)
        return {kind.name.lower(): int(counts[kind]) for kind in Outcome if kind > Outcome.CORRECT}

    @property
    def count_errors(self) -> np.ndarray:
        """[images] objects detected minus objects labelled."""
        return self.detected_counts - self.true_counts

    def tally(self, class_id: int | None = None) -> dict[str, int]:
        """Objects, detections and correct detections, of one class or of all."""
        which = slice(1, None) if class_id is None else slice(class_id, class_id + 1)
        return {
            "objects": int(self.confusion[which].sum()),
            "detections": int(self.confusion[:, which].sum()),
            "correct": int(self.confusion.diagonal()[which].sum()),
        }

    def figures(self, class_id: int | None = None) -> dict[str, float | None]:
        """Precision, recall and F1 of one class, or of all objects together."""
        objects, detections, correct = self.tally(class_id).values()
        return {
            "precision": correct / detections if detections else None,
            "recall": correct / objects if objects else None,
            "f1": 2 * correct / (objects + detections) if objects + detections else None,
        }


def sweep_thresholds(matches: Matches) -> dict[str, np.ndarray]:
    """`precision`, `recall` and `f1` at each distinct score, as `threshold`, highest first."""
    judged = np.flatnonzero(matches.ignored & BASIC_TRIAL == 0)
    judged = judged[np.argsort(-matches.scores[judged])]
    scores = matches.scores[judged]
    # Detections with one score come and go together.
    last = np.flatnonzero(np.diff(scores, append=-np.inf))
    correct = np.cumsum(matches.partners[judged] >= 0)[last]
    objects = int(np.count_nonzero(matches.counted))
    return {
        "threshold": scores[last],
        "precision": correct / (last + 1),
        "recall": correct / max(objects, 1),
        "f1": 2 * correct / (objects + last + 1),
    }


def best_threshold(sweep: dict[str, np.ndarray], floor: float) -> float | None:
    """The threshold of the best F1, midway between two scores; None if nothing was found."""
    if not sweep["f1"].any():
        return None
    best = int(sweep["f1"].argmax())
    kept, dropped = np.append(sweep["threshold"], np.float32(floor))[best : best + 2]
    middle = (kept + dropped) / 2
    return float(middle if dropped < middle <= kept else kept)


def _judge(matches: Matches, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Outcomes of detections and of objects, and the object each detection covers (or -1)."""
    shown = (matches.scores >= np.float32(threshold)) & (matches.ignored & BASIC_TRIAL == 0)
    partners = np.where(shown, matches.partners, -1)
    outcomes = np.select([partners >= 0, shown], [Outcome.CORRECT, Outcome.FALSE], Outcome.IGNORED)
    true_outcomes = np.where(matches.counted != 0, Outcome.MISSED, Outcome.IGNORED)
    true_outcomes[partners[partners >= 0]] = Outcome.CORRECT

    pairs = matches.pairs.select(outcomes[matches.pairs.detection] == Outcome.FALSE)
    pairs = pairs.select(np.lexsort((-pairs.iou, pairs.detection)))
    covers = pairs.iou >= IOU_THRESHOLDS[0]
    same_class = matches.class_ids[pairs.detection] == matches.true_class_ids[pairs.truth]

    def explain(kind: Outcome, which: np.ndarray) -> None:
        """Pair wrong detections with missed objects, one to one: each pair is a single error."""
        for detection, truth in zip(pairs.detection[which], pairs.truth[which], strict=True):
            if outcomes[detection] == Outcome.FALSE and true_outcomes[truth] == Outcome.MISSED:
                outcomes[detection] = true_outcomes[truth] = kind
                if kind == Outcome.WRONG_CLASS:
                    partners[detection] = truth

    def relabel(kind: Outcome, which: np.ndarray) -> None:
        detections = pairs.detection[which]
        outcomes[detections[outcomes[detections] == Outcome.FALSE]] = kind

    explain(Outcome.WRONG_CLASS, covers & ~same_class)
    relabel(Outcome.DUPLICATE, covers)
    explain(Outcome.POORLY_LOCATED, same_class)
    relabel(Outcome.POORLY_LOCATED, same_class)
    return outcomes, true_outcomes, partners

"""COCO's greedy matching, for every IoU threshold and object size in one pass.

The protocol matches 40 times: 4 size ranges × 10 thresholds. Here each of those trials is one bit
of an integer, so a detection is compared once with each object that it overlaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from operator import itemgetter

import numpy as np

from mrcnn_fpn.evaluation.overlaps import Pairs

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# Areas in pixels, both ends included.
SIZES = {
    "all": (0, np.inf),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}

# [size, threshold]: the bit of each trial.
TRIALS = 1 << np.arange(len(SIZES) * len(IOU_THRESHOLDS), dtype=np.int64).reshape(len(SIZES), -1)
# Objects of any size at IoU 0.5: the trial behind precision, recall and the kinds of error.
BASIC_TRIAL = int(TRIALS[0, 0])
_EVERY_TRIAL = int(TRIALS.sum())
# Entry n: the trials of the n lowest thresholds.
_LOWEST = np.concatenate([[0], TRIALS.sum(axis=0).cumsum()])


@dataclass(frozen=True)
class Matches:
    """How D detections matched T true objects, by box or by mask, in one image or in many.

    Attributes:
        images, class_ids, scores: [D], best first within each image.
        ranks: [D] place among the image's detections of the same class, from 0.
        hits: [D] the trials in which the detection found an object that counts.
        ignored: [D] the trials in which it is neither right nor wrong.
        partners: [D] the object found in the basic trial, or -1.
        true_images, true_class_ids: [T].
        counted: [T] the trials in which the object is to be found; none for a crowd.
        pairs: Overlaps between detections and objects of any class, crowds left out.
    """

    images: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    partners: np.ndarray
    true_images: np.ndarray
    true_class_ids: np.ndarray
    counted: np.ndarray
    pairs: Pairs

    @classmethod
    def pool(cls, parts: Sequence["Matches"]) -> "Matches":
        """Join images, renumbering detections and objects."""
        joined = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(cls)
            if field.name != "pairs"
        }
        sizes = np.array([(len(p.scores), len(p.counted), len(p.pairs.iou)) for p in parts])
        starts = sizes.cumsum(axis=0) - sizes
        joined["partners"] += np.repeat(starts[:, 1], sizes[:, 0]) * (joined["partners"] >= 0)
        detection, truth, iou = map(np.concatenate, zip(*(p.pairs for p in parts), strict=True))
        shift = np.repeat(starts, sizes[:, 2], axis=0)
        return cls(**joined, pairs=Pairs(detection + shift[:, 0], truth + shift[:, 1], iou))


def trials_of_size(areas: np.ndarray) -> np.ndarray:
    """[N] the trials whose size range holds each of [N] `areas`."""
    low, high = np.array(list(SIZES.values())).T
    return ((areas[:, None] >= low) & (areas[:, None] <= high)) @ TRIALS.sum(axis=1)


def match(
    pairs: Pairs, areas: np.ndarray, counted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each detection, best first, the free object that it overlaps most.

    Args:
        pairs: Overlaps within a class, with detections numbered from the best score down.
        areas: [D] of the detections.
        counted: [T] as in `Matches`.

    Returns:
        `hits`, `ignored` and `partners`, as in `Matches`.
    """
    pairs = pairs.select(pairs.iou >= IOU_THRESHOLDS[0])
    # Of equal overlaps, the reference implementation takes the later object.
    pairs = pairs.select(np.lexsort((-pairs.truth, -pairs.iou, pairs.detection)))
    reach = _LOWEST[np.searchsorted(IOU_THRESHOLDS, pairs.iou, side="right")]
    rows = zip(pairs.detection.tolist(), pairs.truth.tolist(), reach.tolist(), strict=True)

    wanted, taken = counted.tolist(), [0] * len(counted)
    hits, matched = np.zeros((2, len(areas)), np.int64)
    partners = np.full(len(areas), -1)
    for detection, group in groupby(rows, itemgetter(0)):
        candidates, unmatched = list(group), _EVERY_TRIAL
        for _, truth, trials in candidates:
            won = unmatched & trials & wanted[truth] & ~taken[truth]
            taken[truth] |= won
            unmatched ^= won
            if won & BASIC_TRIAL:
                partners[detection] = truth
        hits[detection] = _EVERY_TRIAL ^ unmatched
        # What is left may settle on an object of another size, or on a crowd, which never fills.
        for _, truth, trials in candidates:
            won = unmatched & trials & ~taken[truth]
            taken[truth] |= won if wanted[truth] else 0
            unmatched ^= won
        matched[detection] = _EVERY_TRIAL ^ unmatched
    return hits, (matched | ~trials_of_size(areas)) & ~hits, partners

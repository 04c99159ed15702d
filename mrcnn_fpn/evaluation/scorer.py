"""`Scorer`: takes one image's labels and detections at a time, and keeps no pixels."""

from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.evaluation.breakdown import NEAR_IOU
from mrcnn_fpn.evaluation.matching import Matches, match, trials_of_size
from mrcnn_fpn.evaluation.metrics import Metrics
from mrcnn_fpn.evaluation.overlaps import Pairs, box_pairs, mask_areas, mask_pairs
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.ops.boxes import box_area


def check_max_detections(limit: int | None) -> None:
    if limit is not None and not (isinstance(limit, int | np.integer) and limit >= 1):
        raise ConfigError(f"max_detections must be 1 or more, not {limit!r}.")


class Scorer:
    """Scores detections by the COCO protocol.

    Args:
        class_names: Background first. Class ids of labels and detections both index this list.
        max_detections: Keep this many detections for each image and class; COCO keeps 100.
    """

    _metrics_class = Metrics

    def __init__(self, class_names: Sequence[str], *, max_detections: int | None = None) -> None:
        check_max_detections(max_detections)
        self.class_names = list(class_names)
        self.max_detections = max_detections
        self._names: list[str] = []
        self._boxes: list[Matches] = []
        self._masks: list[Matches] = []
        self._over_cap = 0

    def __len__(self) -> int:
        """The number of images added."""
        return len(self._names)

    def add(
        self,
        truth: Instances,
        result: Result,
        *,
        name: str | None = None,
        labelled_classes: np.ndarray | None = None,
    ) -> Result:
        """Score one image, and return the detections that were scored, in the order scored.

        Args:
            truth: Its labels.
            result: Its detections, down to `MIN_SCORE` for an AP that compares with others'.
            name: What reports call it.
            labelled_classes: [classes] bool, as `Dataset.labelled_classes` gives. Detections of a
                class that the image was not labelled for cannot be judged, and are left out.
        """
        name = f"image {len(self)}" if name is None else name
        self._check(truth, result, name)
        result, ranks = self._rank(result, labelled_classes)
        boxes, true_boxes = result.boxes.astype(np.float64), truth.boxes.astype(np.float64)
        own_areas = box_area(true_boxes)
        true_masks = [mask for mask in truth.masks if mask is not None]
        own_areas[[mask is not None for mask in truth.masks]] = mask_areas(true_masks)
        true_areas = own_areas if truth.areas is None else truth.areas
        counted = np.where(truth.crowd, 0, trials_of_size(true_areas))

        def matches(pairs: Pairs, areas: np.ndarray) -> Matches:
            same_class = result.class_ids[pairs.detection] == truth.class_ids[pairs.truth]
            hits, ignored, partners = match(pairs.select(same_class), areas, counted)
            return Matches(
                images=np.full(result.count, len(self)),
                class_ids=result.class_ids,
                scores=result.scores,
                ranks=ranks,
                hits=hits,
                ignored=ignored,
                partners=partners,
                true_images=np.full(len(truth), len(self)),
                true_class_ids=truth.class_ids,
                counted=counted,
                pairs=pairs.select(~truth.crowd[pairs.truth]),
            )

        pairs = box_pairs(boxes, true_boxes, truth.crowd, NEAR_IOU)
        self._boxes.append(matches(pairs, box_area(boxes)))
        if result.box_masks is not None and len(true_masks) == len(truth):
            areas = mask_areas(result.box_masks)
            both = areas, own_areas
            pairs = mask_pairs(result.box_masks, true_masks, both, truth.crowd, NEAR_IOU)
            self._masks.append(matches(pairs, areas))
        self._names.append(name)
        return result

    def metrics(self, threshold: float | None = None, *, notes: Sequence[str] = ()) -> Metrics:
        """The figures so far. Precision, recall and errors are at `threshold`, or at the best."""
        if not self._names:
            raise DataError("There are no images to score.")
        notes = list(notes)
        matches = {"box": Matches.pool(self._boxes)}
        complete = len(self._masks) == len(self)
        if complete or any(image.counted.any() for image in self._masks):
            matches["mask"] = Matches.pool(self._masks)
            if not complete:
                notes.append(
                    f"Mask figures cover {len(self._masks)} of {len(self)} images: the others "
                    "hold objects that have a box but no mask."
                )
        if self._over_cap:
            notes.append(
                f"The limit of {self.max_detections} for each image and class left out "
                f"{self._over_cap} detections."
            )
        matched_by = "mask" if complete else "box"
        source = self.class_names, list(self._names), matches, matched_by
        return self._metrics_class(*source, threshold, notes, self.max_detections)

    def _rank(self, result: Result, labelled: np.ndarray | None) -> tuple[Result, np.ndarray]:
        """The detections to score, best first, and the place of each within its class."""
        order = np.argsort(-result.scores, kind="stable")
        if labelled is not None:
            judged = np.arange(len(self.class_names))[labelled]
            order = order[np.isin(result.class_ids[order], judged)]
        by_class = np.argsort(result.class_ids[order], kind="stable")
        grouped = result.class_ids[order][by_class]
        ranks = np.empty(len(order), np.int32)
        ranks[by_class] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
        kept = ranks < (self.max_detections or len(order))
        self._over_cap += int(np.count_nonzero(~kept))
        return result.select(order[kept]), ranks[kept]

    def _check(self, truth: Instances, result: Result, name: str) -> None:
        if tuple(truth.shape) != tuple(result.shape):
            raise DataError(
                f"{name}: the labels are for an image of {truth.shape} pixels, "
                f"the detections for one of {result.shape}."
            )
        for what, ids in (("labels", truth.class_ids), ("detections", result.class_ids)):
            unknown = ids[(ids < 1) | (ids >= len(self.class_names))]
            if len(unknown):
                raise DataError(
                    f"{name}: the {what} have class id {unknown[0]}, "
                    f"but the classes run from 1 to {len(self.class_names) - 1}."
                )
        if not (np.isfinite(result.scores).all() and np.isfinite(result.boxes).all()):
            raise DataError(f"{name}: the detections have scores or boxes that are not finite.")

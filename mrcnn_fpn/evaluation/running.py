"""`evaluate`: run a model over a dataset and score what it finds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from mrcnn_fpn.data.dataset import UNNAMED, Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.one_class import OneClass
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.evaluation.metrics import MIN_SCORE, Metrics, check_threshold
from mrcnn_fpn.evaluation.proposals import ProposalScorer
from mrcnn_fpn.evaluation.scorer import Scorer
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.settings.systems import Parts


def evaluate(
    model: Any,
    dataset: Dataset,
    *,
    max_detections: int | None = None,
    threshold: float | None = None,
    progress: bool = True,
) -> Metrics:
    """Score a model on labelled images. Classes are matched by name.

    Args:
        max_detections: Keep this many detections for each image and class; COCO keeps 100.
        threshold: The score at which precision, recall and errors are taken. By default it is the
            model's DETECTION_MIN_CONFIDENCE. AP and AR use every detection down to 0.05.
        progress: Show a bar on standard error, if that is a terminal.
    """
    threshold = working_threshold(model, threshold)
    trial = Trial(model, dataset)
    scorer = trial.scorer(max_detections)
    console = Console(stderr=True)
    cases = track(
        trial.run(trial.image_ids),
        "Evaluating",
        total=len(trial.image_ids),
        console=console,
        transient=True,
        disable=not (progress and console.is_terminal),
    )
    for case in cases:
        scorer.add(case.truth, case.result, name=case.name, labelled_classes=case.labelled_classes)
    return scorer.metrics(threshold, notes=trial.notes)


class Case(NamedTuple):
    """One image's labels and detections, with class ids that agree."""

    name: str
    truth: Instances
    result: Result
    labelled_classes: np.ndarray


class Trial:
    """A model and a dataset, brought to one list of classes.

    Attributes:
        class_names: The model's, and then those that only the dataset has.
        dataset: With its class ids following `class_names`.
        image_ids: The dataset's, in the order in which they are scored.
        notes: How the classes were paired, where that was not plain.
    """

    def __init__(self, model: Any, dataset: Dataset) -> None:
        if not len(dataset.image_ids):
            raise DataError("The dataset has no images to score. Was prepare() called?")
        self.model, self._parts = model, getattr(model, "parts", Parts(rpn=True, boxes=True))
        if self._parts.proposes_only:
            dataset = OneClass(dataset)
        self.dataset, self.notes = _pair_classes(model, dataset)
        self.class_names = list(self.dataset.class_names)
        # Only a class that another part of the data labels is excused where it is not labelled.
        self._absent = ~np.any(
            [self.dataset.labelled_classes(i) for i in dataset.image_ids], axis=0
        )
        self.image_ids = [int(image_id) for image_id in dataset.image_ids]
        # The COCO reference breaks ties between images by their ids.
        own_ids = {i: dataset.image_info[i]["id"] for i in self.image_ids}
        if all(isinstance(own, Integral) for own in own_ids.values()):
            self.image_ids.sort(key=own_ids.__getitem__)

    def scorer(self, max_detections: int | None = None) -> Scorer:
        kind = ProposalScorer if self._parts.proposes_only else Scorer
        return kind(self.class_names, max_detections=max_detections)

    def run(self, image_ids: Sequence[int]) -> Iterator[Case]:
        images = (self.dataset.load_image(image_id) for image_id in image_ids)
        options: dict[str, Any] = {
            "min_confidence": 0.0 if self._parts.proposes_only else MIN_SCORE
        }
        if self._parts.takes_proposals:
            options["proposals"] = (self.model.listed_proposals(self.dataset, i) for i in image_ids)
        results = self.model.detect_each(images, **options)
        for image_id, result in zip(image_ids, results, strict=True):
            yield Case(
                self.dataset.image_name(image_id),
                self.dataset.load_instances(image_id),
                replace(result, class_names=self.class_names),
                self.dataset.labelled_classes(image_id) | self._absent,
            )


def working_threshold(model: Any, threshold: float | None) -> float:
    """`threshold`, checked; or the one that the model detects at."""
    if threshold is None:
        return max(model.config.DETECTION_MIN_CONFIDENCE, MIN_SCORE)
    check_threshold(threshold)
    return threshold


def _pair_classes(model: Any, dataset: Dataset) -> tuple[Dataset, list[str]]:
    """The dataset with the model's class ids, and notes on how they were paired."""
    known, labelled = list(model.class_names[1:]), list(dataset.class_names[1:])
    if known == labelled:
        return dataset, []
    if not model.names_known:
        if len(known) != len(labelled):
            raise DataError(
                f"The model has {len(known)} classes with no names, and the dataset has "
                f"{len(labelled)}. Set CLASS_NAMES to say which is which."
            )
        return dataset, ["The model has no class names: it was given the dataset's, in order."]
    if len(known) == len(labelled) == 1:
        if labelled == [UNNAMED]:
            return dataset.with_classes(model.class_names), []
        return dataset, [f"The model's only class, {known[0]!r}, was scored as {labelled[0]!r}."]

    new = [name for name in dict.fromkeys(labelled) if name not in known]
    if new and set(new) == set(labelled):
        raise DataError(
            f"The dataset's classes ({_some(new)}) share no name with the model's "
            f"({_some(known)}). Rename them, or set CLASS_NAMES."
        )
    notes = []
    if new:
        notes.append(f"The model has no class for {_some(new)}: such objects count as missed.")
    if absent := [name for name in known if name not in labelled]:
        notes.append(
            f"The dataset has no class for {_some(absent)}: such detections count as wrong for "
            "precision, and stay out of AP."
        )
    return dataset.with_classes([*model.class_names, *new]), notes


def _some(names: Sequence[str], limit: int = 5) -> str:
    listed = ", ".join(map(repr, names[:limit]))
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"

"""`evaluate`: run a model over a dataset and score what it finds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.evaluation.metrics import MIN_SCORE, Metrics, check_threshold
from mrcnn_fpn.evaluation.scorer import Scorer
from mrcnn_fpn.inference.results import Result

if TYPE_CHECKING:
    from mrcnn_fpn.data.dataset import Dataset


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
    if threshold is None:
        threshold = max(model.config.DETECTION_MIN_CONFIDENCE, MIN_SCORE)
    check_threshold(threshold)
    trial = Trial(model, dataset)
    scorer = Scorer(trial.class_names, max_detections=max_detections)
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
        image_ids: The dataset's, in the order in which they are scored.
        notes: How the classes were paired, where that was not plain.
    """

    def __init__(self, model: Any, dataset: Dataset) -> None:
        if not len(dataset.image_ids):
            raise DataError("The dataset has no images to score. Was prepare() called?")
        self.model, self.dataset = model, dataset
        self.class_names, self._class_ids, self.notes = _pair_classes(model, dataset.class_names)
        self.image_ids = [int(image_id) for image_id in dataset.image_ids]
        # The COCO reference breaks ties between images by their ids.
        own_ids = {i: dataset.image_info[i]["id"] for i in self.image_ids}
        if all(isinstance(own, Integral) for own in own_ids.values()):
            self.image_ids.sort(key=own_ids.__getitem__)

    def run(self, image_ids: Sequence[int]) -> Iterator[Case]:
        images = (self.dataset.load_image(image_id) for image_id in image_ids)
        results = self.model.detect_each(images, min_confidence=MIN_SCORE)
        for image_id, result in zip(image_ids, results, strict=True):
            truth = self.dataset.load_instances(image_id)
            yield Case(
                self._name(image_id),
                replace(truth, class_ids=self._class_ids[truth.class_ids]),
                replace(result, class_names=self.class_names),
                self._class_ids[self.dataset.labelled_classes(image_id)],
            )

    def _name(self, image_id: int) -> str:
        info = self.dataset.image_info[image_id]
        return str(info.get("path") or info["id"])


def _pair_classes(model: Any, names: Sequence[str]) -> tuple[list[str], np.ndarray, list[str]]:
    """The classes to score, the place among them of each of the dataset's `names`, and notes."""
    known, names = list(model.class_names), list(names)
    in_order = np.arange(len(names), dtype=np.int32)
    if known[1:] == names[1:]:
        return known, in_order, []
    if not model.names_known:
        if len(known) != len(names):
            raise DataError(
                f"The model has {len(known) - 1} classes with no names, and the dataset has "
                f"{len(names) - 1}. Set CLASS_NAMES to say which is which."
            )
        return (
            names,
            in_order,
            ["The model has no class names: it was given the dataset's, in order."],
        )
    if len(known) == len(names) == 2:
        return (
            names,
            in_order,
            [f"The model's only class, {known[1]!r}, was scored as {names[1]!r}."],
        )

    new = [name for name in dict.fromkeys(names[1:]) if name not in known[1:]]
    if new and set(new) == set(names[1:]):
        raise DataError(
            f"The dataset's classes ({_some(new)}) share no name with the model's "
            f"({_some(known[1:])}). Rename them, or set CLASS_NAMES."
        )
    joint = [*known, *new]
    places = np.array([0, *(joint.index(name, 1) for name in names[1:])], np.int32)
    notes = []
    if new:
        notes.append(f"The model has no class for {_some(new)}: those objects count as missed.")
    if unlabelled := [name for name in known[1:] if name not in names[1:]]:
        notes.append(f"The dataset does not label {_some(unlabelled)}: those are not scored.")
    return joint, places, notes


def _some(names: Sequence[str], limit: int = 5) -> str:
    listed = ", ".join(map(repr, names[:limit]))
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"

"""Losses and AP on the validation set, within the time that the schedule allows."""

import math
import time
from collections import defaultdict
from itertools import chain, islice

import numpy as np

from mrcnn_fpn.core import Core
from mrcnn_fpn.data.batches import PartLoader
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.evaluation import Metrics
from mrcnn_fpn.evaluation.running import Trial
from mrcnn_fpn.training.adoption import for_loader
from mrcnn_fpn.training.step import Step

_LOSS_SHARE = 0.3


class Validator:
    def __init__(self, core: Core, step: Step, dataset: Dataset) -> None:
        self._core, self._step, self._dataset = core, step, dataset
        config, self._examples = core.config, for_loader(core, dataset)
        self.size = len(dataset.image_ids)
        if config.VALIDATION_STEPS is not None:
            self.size = min(self.size, math.ceil(config.VALIDATION_STEPS) * config.BATCH_SIZE)

    def run(self, seconds: float, images: int | None) -> tuple[dict[str, float], Metrics | None]:
        """Figures named `val_...`, from at most `images` images: the same ones each time."""
        started, count = time.monotonic(), images or self.size
        figures = self._losses(count, started + _LOSS_SHARE * seconds)
        if self._core.network.unset():
            return figures, None
        trial = Trial(self._core, self._dataset)
        image_ids = trial.image_ids
        if count < len(image_ids) or math.isfinite(seconds):
            image_ids = np.random.default_rng(0).permutation(image_ids)[:count].tolist()
        scorer, paces, before = trial.scorer(), [], time.monotonic()
        for case, following in zip(trial.run(image_ids), [*image_ids[1:], None], strict=True):
            scorer.add(case.truth, case.result, labelled_classes=case.labelled_classes)
            now = time.monotonic()
            paces.append((now - before) / self._pixels(case.result.shape))
            before = now
            # The first image also compiles, so it says nothing of the pace.
            if len(paces) > 1 and following is not None and math.isfinite(seconds):
                needed = np.median(paces[1:]) * self._pixels(trial.dataset.image_size(following))
                if now + needed > started + seconds:
                    break
        metrics = scorer.metrics()
        names = (f"{kind}_{name}" for kind in metrics.kinds for name in metrics.headlines)
        figures |= {f"val_{name}": metrics[name] for name in names if metrics[name] is not None}
        return {**figures, "val_images": len(scorer)}, metrics

    def _pixels(self, shape: tuple[int, int]) -> float:
        """How many the network sees of an image."""
        return shape[0] * shape[1] * image_scale(shape, self._core.config) ** 2

    def _losses(self, images: int, deadline: float) -> dict[str, float]:
        config, seen = self._core.config, defaultdict(list)
        every = range(config.BATCH_SIZE // config.IMAGES_PER_GPU)
        options = {"augment": False, "transform": self._step.prepare}
        with PartLoader(self._examples, config, every, **options) as loader:
            for part in islice(
                chain.from_iterable(loader), math.ceil(images / config.IMAGES_PER_GPU)
            ):
                for name, value in self._step.measure(part).items():
                    seen[f"val_{name}"].append(value)
                if time.monotonic() > deadline:
                    break
        return {name: float(np.mean(values)) for name, values in seen.items()}

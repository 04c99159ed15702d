"""One pass over a dataset: every object's box and class, and whatever cannot be read."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.bands import as_bands, fit_bands, is_grey
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.intensity import choose_scaling
from mrcnn_fpn.data.problems import Problem
from mrcnn_fpn.errors import DataError

_THREADS = 4
_QUEUED = 64

Finding = TypeVar("Finding")


class ImageFacts(NamedTuple):
    """`bands` and `dtype` are None if the pixels were not decoded. `boxes` leaves out crowds."""

    shape: tuple[int, int]
    bands: int | None
    dtype: str | None
    boxes: np.ndarray
    class_ids: np.ndarray
    crowds: int
    with_masks: int


@dataclass(frozen=True)
class Survey:
    """The usable images of `dataset`, by id. `faults` are errors that would stop training."""

    dataset: Dataset
    images: dict[int, ImageFacts] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def class_counts(self, image_ids: Sequence[int]) -> np.ndarray:
        """[num_classes] objects of each class in these images."""
        class_ids = [self.images[image_id].class_ids for image_id in image_ids]
        joined = np.concatenate([np.zeros(0, int), *class_ids])
        return np.bincount(joined, minlength=self.dataset.num_classes)


def survey(dataset: Dataset, decode: bool = True) -> Survey:
    """Read every image's labels, and its pixels if `decode`. Faults go to `dataset.problems`."""

    def look(image_id: int) -> ImageFacts:
        found = dataset.load_instances(image_id)
        pixels = as_bands(dataset.load_image(image_id)) if decode else None
        objects = found.select(~found.crowd)
        return ImageFacts(
            found.shape,
            None if pixels is None else 1 if is_grey(pixels) else pixels.shape[2],
            None if pixels is None else pixels.dtype.name,
            objects.boxes,
            objects.class_ids,
            len(found) - len(objects),
            sum(mask is not None for mask in objects.masks),
        )

    result = Survey(dataset)
    result.images.update(_each(result, range(len(dataset)), look, "Reading"))
    return result


def check_pixels(found: Survey, config: Config) -> None:
    """Add a problem for each decoded image whose bands or values do not suit `config`."""
    dataset = found.dataset

    def scale(image_id: int) -> None:
        pixels = fit_bands(as_bands(dataset.load_image(image_id)), config.IMAGE_CHANNEL_COUNT)
        choose_scaling(pixels, config)

    channels = config.IMAGE_CHANNEL_COUNT
    safe = [(1, "uint8"), (3, "uint8")] if channels == 3 and config.INTENSITY_RANGE is None else []
    doubtful = [i for i, f in found.images.items() if f.bands and (f.bands, f.dtype) not in safe]
    for _ in _each(found, doubtful, scale, "Checking pixel values"):
        pass


def _each(
    found: Survey, image_ids: Sequence[int], work: Callable[[int], Finding], title: str
) -> Iterator[tuple[int, Finding]]:
    """`work` on each image, on threads. An image on which it fails becomes a problem instead."""

    def attempt(image_id: int) -> Finding | str:
        try:
            return work(image_id)
        except DataError as error:
            return str(error)

    console = Console(stderr=True)
    with ThreadPoolExecutor(_THREADS) as pool:
        # A few at a time, so that Ctrl+C does not wait for the whole dataset.
        parts = (image_ids[i : i + _QUEUED] for i in range(0, len(image_ids), _QUEUED))
        results = (result for part in parts for result in pool.map(attempt, part))
        quiet = not console.is_terminal
        shown = track(image_ids, title, console=console, transient=True, disable=quiet)
        for image_id, result in zip(shown, results, strict=True):
            if isinstance(result, str):
                problem = Problem(found.dataset.image_name(image_id), None, result, left_out=1)
                found.dataset.problems.add(problem, warn=False)
                found.faults.append(result if problem.file in result else str(problem))
            else:
                yield image_id, result

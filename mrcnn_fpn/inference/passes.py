"""The passes of the network that each image takes: by tile, by scale, and on which proposals."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.bands import as_bands
from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.data.proposals import ProposalSource, checked_boxes
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.tiling import detect_image

# One pass over pixels, at a scale (None: the usual) and on proposals (None: the network's own).
Pass = Callable[[np.ndarray, float | None, np.ndarray | None], Result]
_MISSING = object()


def detect_all(
    images: Iterable[Any],
    one_pass: Pass,
    merge: Callable[[Sequence[Result]], Result],
    config: Config,
    source: ProposalSource | None = None,
    given: Iterable[Any] | None = None,
) -> Iterator[Result]:
    """A result for each image.

    Args:
        merge: Joins the results at each of TEST_SCALES.
        source: For a model with no RPN, where proposals come from.
        given: For each image, its proposals, or None to ask `source`.
    """

    def detect(pixels: np.ndarray, scale: float | None, rois: np.ndarray | None = None) -> Result:
        if source and rois is None:
            rois = source.of_pixels(pixels)
        usual = scale or image_scale(pixels.shape, config)
        scales = [scale if factor == 1 else usual * factor for factor in config.TEST_SCALES]
        results = [one_pass(pixels, each, rois) for each in scales]
        return merge(results) if len(results) > 1 else results[0]

    for image, boxes in _paired(images, given):
        if source and boxes is None:
            boxes = source.listed(image)
        if boxes is None:
            yield detect_image(image, detect, config)
            continue
        # Boxes that are given for a whole image take one pass over all of it.
        is_file = isinstance(image, str | os.PathLike)
        pixels = read_image(image) if is_file else as_bands(image)
        name = str(image) if is_file else "the image"
        yield detect(pixels, None, checked_boxes(boxes, pixels.shape, name))


def _paired(images: Iterable[Any], given: Iterable[Any] | None) -> Iterator[tuple[Any, Any]]:
    if given is None:
        yield from ((image, None) for image in images)
        return
    for image, boxes in zip_longest(images, given, fillvalue=_MISSING):
        if image is _MISSING or boxes is _MISSING:
            raise DataError("proposals must hold one array of boxes for each image.")
        yield image, boxes

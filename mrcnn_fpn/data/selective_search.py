"""Selective search (Uijlings et al., 2013): boxes around ever larger groups of similar regions."""

import heapq
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.color import rgb2hsv
from skimage.segmentation import felzenszwalb

from mrcnn_fpn.data.intensity import display_pixels
from mrcnn_fpn.data.resizing import resize_pixels, scaled_shape
from mrcnn_fpn.ops.boxes import box_area

_LONGEST_SIDE = 500
# Each of these sizes of first regions gives a hierarchy of its own.
_REGION_SIZES = (50, 150)
_COLOUR_BINS, _DIRECTION_BINS = 25, 8


def selective_search(image: Any) -> np.ndarray:
    """[N, (y1, x1, y2, x2)] float32 boxes in the image's pixels, likelier objects first."""
    pixels = display_pixels(image)
    full = pixels.shape[:2]
    pixels = resize_pixels(pixels, scaled_shape(full, min(1.0, _LONGEST_SIDE / max(full))))
    bins, rng, found, ranks = _bins(pixels), np.random.default_rng(0), [], []
    for size in _REGION_SIZES:
        boxes = _group(felzenszwalb(pixels, scale=size, sigma=0.8, min_size=size), bins)
        found.append(boxes)
        # Late groups come first, with enough chance that large boxes do not crowd out the rest.
        ranks.append(np.arange(len(boxes), 0, -1) * rng.random(len(boxes)))
    boxes = np.concatenate(found)[np.argsort(np.concatenate(ranks))]
    boxes = boxes[np.sort(np.unique(boxes, axis=0, return_index=True)[1])]
    return (boxes * np.tile(np.divide(full, pixels.shape[:2]), 2)).astype(np.float32)


def _bins(pixels: np.ndarray) -> np.ndarray:
    """[H, W, 6]: each pixel's place in three histograms of colour and three of edge direction."""
    colours = np.minimum(rgb2hsv(pixels) * _COLOUR_BINS, _COLOUR_BINS - 1).astype(int)
    down, across = (
        ndimage.gaussian_filter(pixels.astype(np.float32), (1, 1, 0), order=(*order, 0))
        for order in ((1, 0), (0, 1))
    )
    directions = np.rint(np.arctan2(down, across) / (2 * np.pi) * _DIRECTION_BINS).astype(int)
    return np.dstack([colours, directions % _DIRECTION_BINS]) + _COLOUR_BINS * np.arange(6)


def _group(labels: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Join the most similar neighbours until one region is left: every region's box, in order."""
    count, width = labels.max() + 1, _COLOUR_BINS * bins.shape[2]
    sizes = list(np.bincount(labels.ravel()))
    tallies = np.bincount((labels[..., None] * width + bins).ravel(), minlength=count * width)
    histograms = list(tallies.reshape(count, width) / np.array(sizes)[:, None] / 3)
    windows = ndimage.find_objects(labels + 1)
    boxes = [np.array([y.start, x.start, y.stop, x.stop]) for y, x in windows]

    def around(a: int, b: int) -> np.ndarray:
        return np.append(np.minimum(boxes[a], boxes[b])[:2], np.maximum(boxes[a], boxes[b])[2:])

    def entry(a: int, b: int) -> tuple[float, int, int]:
        # The paper's terms for size and for fill add up to one for the box around both.
        alike = np.minimum(histograms[a], histograms[b]).sum()
        return float(box_area(around(a, b)) / labels.size - alike), a, b

    edges = [labels[1:] * count + labels[:-1], labels[:, 1:] * count + labels[:, :-1]]
    neighbours: dict[int, set[int]] = {region: set() for region in range(count)}
    for code in np.unique(np.concatenate([edge.ravel() for edge in edges])).tolist():
        a, b = divmod(code, int(count))
        if a != b:
            neighbours[a].add(b)
            neighbours[b].add(a)
    queue = sorted(entry(a, b) for a, near in neighbours.items() for b in near if a < b)
    while queue:
        _, a, b = heapq.heappop(queue)
        if a not in neighbours or b not in neighbours:
            continue
        joined = len(boxes)
        boxes.append(around(a, b))
        sizes.append(sizes[a] + sizes[b])
        histograms.append((histograms[a] * sizes[a] + histograms[b] * sizes[b]) / sizes[joined])
        neighbours[joined] = (neighbours.pop(a) | neighbours.pop(b)) - {a, b}
        for other in neighbours[joined]:
            neighbours[other] = neighbours[other] - {a, b} | {joined}
            heapq.heappush(queue, entry(other, joined))
    return np.array(boxes)

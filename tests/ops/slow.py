"""Slow, obvious references, and random inputs for them."""

import math

import numpy as np


def random_boxes(rng, count, side=100, least=1, most=40):
    corners = rng.uniform(0, side - least, (count, 2))
    ends = np.minimum(corners + rng.uniform(least, most, (count, 2)), side)
    return np.hstack([corners, ends]).astype(np.float32)


def iou(a, b):
    a, b = [float(v) for v in a], [float(v) for v in b]
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0.0


def nms(boxes, scores, valid, threshold, groups):
    kept = []
    for i in sorted(np.flatnonzero(valid), key=lambda i: -scores[i]):
        if all(groups[i] != groups[j] or iou(boxes[i], boxes[j]) <= threshold for j in kept):
            kept.append(i)
    return kept


def bilinear_taps(y, x, height, width):
    if y < -1 or y > height or x < -1 or x > width:
        return
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    row, column = int(y), int(x)
    for r, wy in ((row, 1 - (y - row)), (min(row + 1, height - 1), y - row)):
        for c, wx in ((column, 1 - (x - column)), (min(column + 1, width - 1), x - column)):
            yield r, c, wy * wx


def roi_align_taps(box, shapes, size, aligned):
    """(level index, output row, output column, map row, map column, weight) for P2..P5."""
    y1, x1, y2, x2 = map(float, box)
    side = math.sqrt(max((y2 - y1) * (x2 - x1), 1))
    level = min(max(math.floor(4 + math.log2(side / 224) + 1e-6), 2), 5)
    y1, x1, y2, x2 = (v / 2**level - 0.5 * aligned for v in (y1, x1, y2, x2))
    height, width = (max(n, 0 if aligned else 1) for n in (y2 - y1, x2 - x1))
    for i, j, a, b in np.ndindex(size, size, 2, 2):
        y, x = y1 + (i + 0.25 + a / 2) * height / size, x1 + (j + 0.25 + b / 2) * width / size
        for row, column, weight in bilinear_taps(y, x, *shapes[level - 2]):
            yield level - 2, i, j, row, column, weight / 4

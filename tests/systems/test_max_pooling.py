import math

import keras
import numpy as np
import pytest
from keras import ops

from mrcnn_fpn.backend.compiling import gradients
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.ops.max_pooling import pyramid_roi_max_pool
from mrcnn_fpn.ops.pooling import FeatureTable
from tests.ops.slow import random_boxes

CANVAS, SIZE = np.float32([480, 640]), 7


def bins(start, end, stride, cells):
    """Fast R-CNN's bins along one axis."""
    a, b = (int(math.copysign(math.floor(abs(v) / stride + 0.5), v)) for v in (start, end))
    n = max(b - a + 1, 1)
    ends = [(a + math.floor(i * n / SIZE), a + math.ceil((i + 1) * n / SIZE)) for i in range(SIZE)]
    return [slice(*np.clip(pair, 0, cells)) for pair in ends]


def slow_pool(maps, levels, rois, images, upstream):
    pooled, slopes = np.zeros_like(upstream), [np.zeros_like(level) for level in maps]
    for n, ((y1, x1, y2, x2), image) in enumerate(zip(rois, images, strict=True)):
        side = math.sqrt((y2 - y1) * (x2 - x1))
        k = int(np.clip(2 + sum(side >= least for least in (112, 224, 448)), levels[0], levels[-1]))
        level, slope = maps[k - levels[0]][image], slopes[k - levels[0]][image]
        for i, rows in enumerate(bins(y1, y2, 2**k, level.shape[0])):
            for j, columns in enumerate(bins(x1, x2, 2**k, level.shape[1])):
                if (cells := level[rows, columns]).size:
                    pooled[n, i, j] = cells.max(axis=(0, 1))
                    slope[rows, columns] += (cells == pooled[n, i, j]) * upstream[n, i, j]
    return pooled, slopes


@pytest.mark.parametrize("levels", [(2, 3, 4, 5), (2,)], ids=["pyramid", "one level"])
def test_values_and_gradient_equal_a_loop(compiled, levels):
    rng = np.random.default_rng(0)
    maps = [rng.normal(size=(2, 480 >> k, 640 >> k, 3)).astype(np.float32) for k in levels]
    odd = [
        [0, 0, 480, 640],
        [-30, -30, 20, 20],
        [470, 630, 500, 700],
        [6, 6, 6, 6],
        [9, 0, 12, 640],
    ]
    boundaries = [[0, 0, side, side] for side in (111, 112, 223, 224, 447, 448)]
    rois = np.vstack([random_boxes(rng, 20, 480, 1, 400), np.float32(odd + boundaries)])
    images = rng.integers(0, 2, len(rois), np.int32)
    upstream = rng.normal(size=(len(rois), SIZE, SIZE, 3)).astype(np.float32)
    variables = [keras.Variable(level) for level in maps]

    def both(rois, images):
        def forward():
            table = FeatureTable.of([variable.value for variable in variables])
            options = {"levels": levels, "size": SIZE, "conventions": Conventions()}
            pooled = pyramid_roi_max_pool(table, rois, images, CANVAS, **options)
            return ops.sum(pooled * upstream), {"pooled": pooled}

        found, outputs = gradients(forward, variables, [])
        return [outputs["pooled"], *found]

    pooled, *slopes = compiled(both, rois, images)
    expected, expected_slopes = slow_pool(maps, levels, rois, images, upstream)
    np.testing.assert_array_equal(pooled, expected)
    for slope, expected_slope in zip(slopes, expected_slopes, strict=True):
        np.testing.assert_allclose(slope, expected_slope, atol=1e-4)

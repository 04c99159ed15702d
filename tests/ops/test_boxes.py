import math

import numpy as np
import pytest
from keras import ops

from mrcnn_fpn.ops import boxes as geometry
from tests.ops import slow

UNITS = (0.1, 0.1, 0.2, 0.2)


@pytest.mark.parametrize(("first", "second"), [(9, 7), (0, 4), (4, 0)])
@pytest.mark.parametrize("xp", [np, ops], ids=["numpy", "keras"])
def test_iou_equals_a_loop(first, second, xp):
    rng = np.random.default_rng(first)
    a, b = slow.random_boxes(rng, first, 50), slow.random_boxes(rng, second, 50)
    expected = np.reshape([[slow.iou(p, q) for q in b] for p in a], (first, second))
    np.testing.assert_allclose(geometry.box_iou(a, b, xp), expected, atol=1e-6)


@pytest.mark.parametrize("count", [0, 50])
@pytest.mark.parametrize("xp", [np, ops], ids=["numpy", "keras"])
def test_coding_follows_the_paper_and_inverts(count, xp):
    rng = np.random.default_rng(1)
    boxes, targets = slow.random_boxes(rng, count), slow.random_boxes(rng, count)
    expected = []
    for (y1, x1, y2, x2), (t1, u1, t2, u2) in zip(boxes, targets, strict=True):
        h, w = y2 - y1, x2 - x1
        shifts = (t1 + t2 - y1 - y2) / 2 / h, (u1 + u2 - x1 - x2) / 2 / w
        expected.append([*shifts, math.log((t2 - t1) / h), math.log((u2 - u1) / w)])
    deltas = np.asarray(geometry.encode_boxes(boxes, targets, UNITS, xp))
    np.testing.assert_allclose(deltas * UNITS, np.reshape(expected, (-1, 4)), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(geometry.decode_boxes(boxes, deltas, UNITS, xp), targets, atol=1e-3)


def test_huge_deltas_stay_finite():
    grown = geometry.decode_boxes(np.float32([[0, 0, 16, 16]]), np.float32([[0, 0, 500, 500]]))
    np.testing.assert_allclose(geometry.box_sides(grown), [[1000, 1000]], rtol=1e-5)

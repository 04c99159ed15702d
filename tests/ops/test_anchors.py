import math

import numpy as np
import pytest

from mrcnn_fpn.ops.anchors import AnchorLayout, best_anchor_iou
from mrcnn_fpn.ops.boxes import box_iou
from mrcnn_fpn.ops.matching import match_anchors
from tests.ops import slow

STRIDES, SCALES, RATIOS = (4, 8, 16, 32, 64), (8, 16, 32, 64, 128), (0.5, 1, 2)


def layout(step=1, scales=SCALES):
    return AnchorLayout(STRIDES, tuple((scale,) for scale in scales), RATIOS, step)


@pytest.mark.parametrize("step", [1, 2])
def test_anchors_equal_a_loop(step):
    expected = []
    for stride, scale in zip(STRIDES, SCALES, strict=True):
        for row in range(0, math.ceil(96 / stride), step):
            for column in range(0, math.ceil(160 / stride), step):
                for ratio in RATIOS:
                    y, x = (row + 0.5) * stride, (column + 0.5) * stride
                    h, w = scale / math.sqrt(ratio) / 2, scale * math.sqrt(ratio) / 2
                    expected.append([y - h, x - w, y + h, x + w])
    np.testing.assert_allclose(layout(step).boxes((96, 160)), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_matching_equals_the_rule_on_every_pair(seed):
    rng = np.random.default_rng(seed)
    boxes = slow.random_boxes(rng, 3 * seed, 96, 2, 80).astype(np.float64)
    grids = layout().grids((96, 128))
    iou = box_iou(np.concatenate([grid.boxes() for grid in grids]), boxes)
    is_best = iou >= iou.max(axis=0) * (1 - 1e-6)
    qualifies = is_best | (iou >= 0.7)

    matches = match_anchors(grids, boxes)

    np.testing.assert_array_equal(matches.positive, np.flatnonzero(qualifies.any(axis=1)))
    touched = np.flatnonzero((is_best | (iou >= 0.3)).any(axis=1))
    np.testing.assert_array_equal(matches.not_background, touched)
    assert qualifies[matches.positive, matches.objects].all()
    for anchor, owner in zip(matches.positive, matches.objects, strict=True):
        assert is_best[anchor, owner] if is_best[anchor].any() else owner == iou[anchor].argmax()


def test_specks_and_wires_get_a_few_positive_anchors():
    boxes = np.float32([[50, 50, 54, 54], [200, 10, 203, 310], [0, 0, 1, 1]])
    grids = layout(scales=(32, 64, 128, 256, 512)).grids((320, 320))
    matches = match_anchors(grids, boxes)
    assert set(matches.objects) == {0, 1, 2}
    assert len(matches.positive) < 0.05 * sum(grid.size for grid in grids)


def test_an_object_between_anchors_gets_only_the_nearest():
    grids = AnchorLayout((32,), ((4,),), (1,)).grids((128, 128))
    assert match_anchors(grids, np.float32([[36, 68, 38, 70]])).positive.tolist() == [1 * 4 + 2]


def test_best_iou_equals_the_best_of_all_anchors():
    boxes = slow.random_boxes(np.random.default_rng(0), 60, 256, 2, 120)
    expected = box_iou(boxes, layout().boxes((256, 256))).max(axis=1)
    np.testing.assert_allclose(best_anchor_iou(boxes, SCALES, RATIOS, STRIDES), expected, atol=1e-5)

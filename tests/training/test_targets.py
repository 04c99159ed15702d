import numpy as np
import pytest
from keras import ops

from mrcnn_fpn.ops.anchors import AnchorLayout
from mrcnn_fpn.ops.boxes import box_coverage, box_iou
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.training import losses
from mrcnn_fpn.training.anchor_targets import sample_anchors
from mrcnn_fpn.training.roi_targets import mask_targets, sample_rois
from tests.ops import slow

LAYOUT = AnchorLayout((4, 8), ((10,), (20,)), (0.5, 1, 2))
NONE = np.zeros((0, 4), np.float32)


def anchors_for(objects, ignored, size, side=128):
    anchors, rng = LAYOUT.boxes((side, side)), np.random.default_rng(0)
    return anchors, *sample_anchors(
        LAYOUT.grids((side, side)), anchors, objects, ignored, size, rng
    )


def test_an_empty_image_gives_only_negative_anchors():
    _, positive, _, negative = anchors_for(NONE, NONE, 64)
    assert (len(positive), len(set(negative))) == (0, 64)


def test_each_of_500_objects_gets_an_anchor_and_none_is_background():
    corners = np.float32(list(np.ndindex(20, 25))) * 16
    objects = np.hstack([corners, corners + 10])
    anchors, _, owners, negative = anchors_for(objects, NONE, 1000, side=416)
    assert sorted(owners) == list(range(500))
    assert box_iou(anchors[negative], objects).max() < 0.3


def test_anchors_in_a_crowd_are_neither_positive_nor_negative():
    crowd = np.float32([[0, 0, 128, 64]])
    anchors, positive, _, negative = anchors_for(NONE, crowd, 64)
    assert (len(positive), len(negative)) == (0, 64)
    assert box_coverage(anchors[negative], crowd).max() < 0.5


def test_rois_follow_the_iou_rule_and_avoid_ignored_regions(compiled):
    rng = np.random.default_rng(0)
    boxes = np.stack([slow.random_boxes(rng, 4, least=20) for _ in range(3)])
    valid = np.array([[1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]], bool)
    ignore = np.array([[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
    near = np.repeat(boxes, 10, axis=1) + rng.normal(0, 2, (3, 40, 4)).astype(np.float32)
    proposals = np.concatenate([near, [slow.random_boxes(rng, 60)] * 3], axis=1)
    inputs = {"boxes": boxes, "valid": valid, "ignore": ignore, "noise": rng.random((3, 104), "f4")}

    def sample(proposals, *values):
        scores = proposals[..., 0]
        scored = Scored(proposals, scores, scores, ops.ones_like(scores, "bool"))
        return sample_rois(scored, dict(zip(inputs, values, strict=True)), 32, 8)[:5]

    rois, images, objects, positive, used = compiled(sample, proposals, *inputs.values())

    assert used.all()
    assert positive.reshape(3, 32).sum(axis=1).tolist() == [8, 8, 0]
    for roi, image, slot, is_positive in zip(rois, images, objects, positive, strict=True):
        overlaps = [
            slow.iou(roi, box) * v for box, v in zip(boxes[image], valid[image], strict=True)
        ]
        assert is_positive == (max(overlaps) >= 0.5)
        if is_positive:
            assert slot == image * 4 + np.argmax(overlaps)
        else:
            assert (box_coverage(roi[None], boxes[image][ignore[image]]) < 0.5).all()


def test_mask_targets_are_the_object_cut_to_the_roi():
    lower_left = np.tril(np.full((56, 56), 255, np.uint8))
    box, roi = np.float32([[10, 20, 66, 76]]), np.float32([[38, 6, 94, 62]])
    image = np.zeros((100, 100))
    image[10:66, 20:76] = lower_left / 255
    expected = image[38:94, 6:62].reshape(28, 2, 28, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(mask_targets(roi, box, lower_left[None], 28)[0], expected, atol=1e-4)


def test_an_unlabelled_class_is_not_taught_as_background():
    logits, background = np.log(np.float32([[0.1, 0.2, 0.7]])), np.int32([0])

    def loss(labelled):
        return float(losses.class_errors(logits, background, np.array([labelled]))[0])

    assert loss([True, True, True]) == pytest.approx(-np.log(0.1), rel=1e-5)
    assert loss([True, True, False]) == pytest.approx(-np.log(0.8), rel=1e-5)

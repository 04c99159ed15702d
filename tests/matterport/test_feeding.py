import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mrcnn_fpn import Config, utils
from mrcnn_fpn import model as modellib


class Blocks(utils.Dataset):
    """Image 0 has a red and a green block, which are its masks; image 1 is empty."""

    def __init__(self):
        super().__init__()
        for index, name in enumerate(("red", "green")):
            self.add_class("blocks", index + 1, name)
            self.add_image("blocks", index, None)
        self.prepare()

    def load_image(self, image_id):
        image = np.zeros((90, 128, 3), np.uint8)
        image[10:40, 5:45, 0] = image[50:85, 70:120, 1] = 0 if image_id else 255
        return image

    def load_mask(self, image_id):
        return self.load_image(image_id)[..., :2] > 0, np.array([1, 2])


def config(**settings):
    sizes = {"IMAGE_MIN_DIM": 64, "IMAGE_MAX_DIM": 128, "TRAIN_ROIS_PER_IMAGE": 24}
    return Config(NUM_CLASSES=3, **sizes | settings)


def test_ground_truth_lies_on_the_padded_square():
    image, meta, ids, boxes, masks = modellib.load_image_gt(Blocks(), config(), 0)
    assert boxes.tolist() == [[29, 5, 59, 45], [69, 70, 104, 120]]
    assert (image.shape, image.dtype, ids.tolist()) == ((128, 128, 3), np.uint8, [1, 2])
    assert_array_equal(masks, image[..., :2] > 0)
    parsed = modellib.parse_image_meta(meta[None])
    assert parsed["window"].tolist() == [[19, 0, 109, 128]]
    assert parsed["original_image_shape"].tolist() == [[90, 128, 3]]


@pytest.mark.parametrize("name", ["Fliplr", "Rot90", "Crop", "Affine"])
def test_masks_follow_any_imgaug_geometry(name):
    augmenters = pytest.importorskip("imgaug.augmenters")
    options = {"Fliplr": {"p": 1}, "Rot90": {"k": 1}, "Crop": {"px": (0, 64, 0, 0)}}
    augmenter = getattr(augmenters, name)(**options.get(name, {"rotate": 20}))
    image, _, ids, boxes, masks = modellib.load_image_gt(Blocks(), config(), 0, False, augmenter)
    assert ids.tolist() == ([1] if name == "Crop" else [1, 2])
    assert utils.compute_overlaps_masks(masks, image[..., ids - 1] > 127).diagonal().min() > 0.9
    assert_array_equal(boxes, utils.extract_bboxes(masks))


@pytest.mark.parametrize("mini", [True, False])
def test_generated_targets_lead_back_to_the_objects(mini):
    settings = config(USE_MINI_MASK=mini, IMAGE_RESIZE_MODE="pad64")
    batches = modellib.data_generator(
        Blocks(), settings, False, random_rois=200, batch_size=2, detection_targets=True
    )
    (images, _, match, moves, ids, boxes, masks, _, rois), (classes, deltas, targets) = next(
        batches
    )
    assert (masks.shape[1], ids.shape, targets.shape) == (
        56 if mini else 128,
        (2, 100),
        (2, 24, 28, 28, 3),
    )
    assert modellib.unmold_image(images, settings)[0, 30, 6].tolist() == [255, 0, 0]
    shapes = modellib.compute_backbone_shapes(settings, images.shape[1:])
    anchors = utils.generate_pyramid_anchors(
        settings.RPN_ANCHOR_SCALES, settings.RPN_ANCHOR_RATIOS, shapes, [4, 8, 16, 32, 64], 1
    )
    positive = anchors[match[0, :, 0] == 1]
    moved = utils.apply_box_deltas(positive, moves[0, : len(positive)] * settings.RPN_BBOX_STD_DEV)
    assert_array_equal(np.unique(moved.round(), axis=0), boxes[0, :2])
    assert np.count_nonzero(match, axis=(1, 2)).tolist() == [256, 256]
    assert match[1].max() == classes[1].max() == 0

    rows = np.flatnonzero(classes[0])
    own = classes[0, rows, 0]
    moved = utils.apply_box_deltas(rois[0, rows], deltas[0, rows, own] * settings.BBOX_STD_DEV)
    assert len(rows) >= 2
    assert_allclose(moved, boxes[0, own - 1], atol=1e-3)
    for row, class_id in zip(rows, own, strict=True):
        y1, x1, y2, x2 = rois[0, row]
        share = (images[0, y1:y2, x1:x2, class_id - 1] > 0).mean()
        assert targets[0, row, :, :, class_id].mean() == pytest.approx(share, abs=0.02)


def test_a_box_that_no_anchor_touches_makes_no_positive():
    anchors, far = np.array([[0, 0, 8, 8]] * 5), np.array([[50, 50, 60, 60]])
    match, _ = modellib.build_rpn_targets((64, 64), anchors, np.array([1]), far, config())
    assert match.tolist() == [-1] * 5

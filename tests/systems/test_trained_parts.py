"""The other systems and the test-time settings, on the weights of one trained Mask R-CNN."""

import numpy as np
import pytest

from mrcnn_fpn import RPN, FasterRCNN, FastRCNN, MaskRCNN, evaluate, load_model
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import write_model
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.ops.boxes import box_iou

UNSEEN = ShapesDataset(8, seed=1)
IMAGE = UNSEEN.load_image(0)


@pytest.fixture(scope="module")
def part(tiny_config, shapes_file):
    def with_weights(system, **settings):
        model = system(config=tiny_config(**settings))
        model.load_weights(shapes_file)
        return model

    return with_weights


@pytest.fixture(scope="module")
def rpn(shapes_file):
    model = RPN()
    model.load_weights(shapes_file)
    return model


@pytest.fixture(scope="module")
def fast(part):
    return part(FastRCNN, IMAGE_SCALE=1.25)


def test_an_rpn_gives_the_detectors_proposals_and_is_scored_by_recall(rpn, shapes_model):
    (found,) = rpn.detect([IMAGE])
    np.testing.assert_allclose(found.boxes, shapes_model.stages(IMAGE)["proposals"], atol=1e-3)
    assert list(found.class_names) == rpn.class_names == ["BG", "object"]
    metrics = evaluate(rpn, UNSEEN)
    assert 0.4 < metrics["box_ar100"] <= metrics["box_ar1000"]


def test_fast_rcnn_finds_objects_among_its_proposals_alone(fast):
    truth = UNSEEN.load_instances(0)
    found, nothing = fast.detect([IMAGE] * 2, min_confidence=0.3, proposals=[truth.boxes[:1], []])
    assert found.class_ids.tolist() == truth.class_ids[:1].tolist()
    assert box_iou(found.boxes, truth.boxes[:1]) > 0.7
    assert nothing.boxes.shape == (0, 4)
    with pytest.raises(DataError, match="for each image"):
        fast.detect([IMAGE] * 2, proposals=[truth.boxes])


@pytest.mark.parametrize("source", ["rpn", "selective_search"])
def test_fast_rcnn_is_scored_on_computed_proposals(fast, rpn, source, monkeypatch):
    monkeypatch.setattr(fast, "proposals", rpn if source == "rpn" else source)
    assert evaluate(fast, UNSEEN)["box_ap50"] > 0.6


def test_a_saved_fast_rcnn_asks_for_its_proposals_again(fast, rpn, tmp_path, monkeypatch):
    monkeypatch.setattr(fast, "proposals", rpn)
    fast.save(tmp_path / "fast.safetensors")
    with pytest.raises(ConfigError, match="Set PROPOSALS"):
        load_model(tmp_path / "fast.safetensors").detect([IMAGE])


def test_iterating_and_rescaling_still_find_each_object_once(part, shapes_model):
    model = part(MaskRCNN, BOX_ITERATIONS=2, TEST_SCALES=(0.75, 1, 1.25))
    metrics, usual = evaluate(model, UNSEEN), evaluate(shapes_model, UNSEEN)
    assert metrics["box_ap"] != usual["box_ap"]
    assert metrics["mask_ap50"] > usual["mask_ap50"] - 0.1
    assert metrics.errors["duplicate"] == 0


def test_an_object_scored_as_two_classes_is_kept_once_if_suppression_ignores_classes(
    shapes_file, tmp_path
):
    stored = open_weights(shapes_file)
    stored.tensors["mrcnn_class_logits/kernel"] *= 0
    stored.tensors["mrcnn_bbox_fc/kernel"] *= 0
    stored.tensors["mrcnn_bbox_fc/bias"] *= 0
    stored.tensors["mrcnn_class_logits/bias"] = np.log(np.float32([0.1, 0.35, 0.5, 0.05]))
    write_model(tmp_path / "torn.safetensors", stored)
    model = FastRCNN()
    model.load_weights(tmp_path / "torn.safetensors")
    model.config.TEST_SCALES = 1, 1.5
    for agnostic, classes in ((False, [2, 1]), (True, [2])):
        model.config.DETECTION_CLASS_AGNOSTIC_NMS = agnostic
        (found,) = model.detect([IMAGE], min_confidence=0.3, proposals=[[[10, 10, 50, 50]]])
        assert found.class_ids.tolist() == classes


def test_boxes_alone_train_detect_and_score_with_no_mask_head(part):
    boxes_only = ShapesDataset(4)
    boxes_only.has_masks = False
    model = part(FasterRCNN, LEARNING_RATE=1e-5)
    model.train(boxes_only, epochs=1, layers="mrcnn_.*")
    assert not [layer for layer in model.keras_model.layers if "mask" in layer.name]
    metrics = evaluate(model, boxes_only)
    assert metrics.kinds == ("box",)
    assert metrics["box_ap50"] > 0.6

"""The calls of Matterport's training scripts and notebooks, on one small run."""

import re
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mrcnn_fpn import load_model, utils
from mrcnn_fpn import model as modellib
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError

DATA = ShapesDataset(4, 64)
SIZES = {"IMAGE_SCALE": None, "IMAGE_RESIZE_MODE": "square", "IMAGE_MIN_DIM": 64}
SIZES |= {"IMAGE_MAX_DIM": 64, "DETECTION_MIN_CONFIDENCE": 0.1, "POST_NMS_ROIS_INFERENCE": 30}


@pytest.fixture(scope="module")
def config(tiny_config):
    return tiny_config(NAME="Toy", NUM_CLASSES=4, STEPS_PER_EPOCH=2, **SIZES)


@pytest.fixture(scope="module")
def model(config, tmp_path_factory):
    logs = tmp_path_factory.mktemp("logs")
    model = modellib.MaskRCNN(mode="training", config=config, model_dir=str(logs))
    saver = keras.callbacks.ModelCheckpoint(logs / "last.weights.h5", save_weights_only=True)
    model.train(DATA, None, learning_rate=0.001, epochs=1, layers="heads", custom_callbacks=[saver])
    return model


def test_a_finished_run_and_a_misspelt_group_say_so(model):
    with pytest.warns(UserWarning, match="Nothing to train"):
        model.train(DATA, None, 0.001, epochs=1, layers="all")
    with pytest.raises(ConfigError, match="matches no layer"):
        model.train(DATA, None, 0.001, epochs=2, layers="head")


def test_every_way_of_saving_loads_back(model, config, tmp_path):
    model.keras_model.save_weights(str(tmp_path / "x.h5"))
    assert h5py.is_hdf5(tmp_path / "x.h5")
    assert re.search(r"toy\d{8}T\d{4}.mask_rcnn_toy_0001", model.find_last())
    paths = tmp_path / "x.h5", model.find_last(), Path(model.model_dir, "last.weights.h5")
    for path in paths:
        other = modellib.MaskRCNN("inference", config, model.model_dir)
        if path is paths[-1]:
            other.keras_model.load_weights(str(path), by_name=True)
        else:
            other.load_weights(str(path), by_name=True)
        np.testing.assert_equal(other.keras_model.get_weights(), model.keras_model.get_weights())
    assert load_model(paths[0]).class_names == DATA.class_names


def test_molded_images_give_what_detect_gives(model, config):
    image, meta, *_ = modellib.load_image_gt(DATA, config, 0)
    expected = model.detect([image])[0]
    assert expected.count
    for molded in (modellib.mold_image(image, config), image):
        found = model.detect_molded(molded[None], meta[None])[0]
        assert_allclose(found["boxes"], expected["boxes"], atol=1e-3)

    molded, metas, windows = model.mold_inputs([image])
    assert_allclose(molded[0], modellib.mold_image(image, config), atol=1e-4)
    anchors = model.get_anchors(molded[0].shape)
    assert_array_equal(utils.norm_boxes(model.anchors, image.shape), anchors)
    rows, _, _, masks, *_ = model.keras_model.predict([molded, metas, anchors[None]], verbose=0)
    unmolded = model.unmold_detections(rows[0], masks[0], image.shape, image.shape, windows[0])
    assert_allclose(unmolded[2][:5], expected["scores"][:5], atol=1e-5)
    assert_allclose(unmolded[0][:5], expected["rois"][:5], atol=1)


def test_tensorflow_1_names_give_their_replacement(model):
    pillar = model.keras_model.get_layer("ROI").output
    with pytest.raises(ConfigError, match=r"model.stages\(image\)\['proposals_before_nms'\]"):
        model.ancestor(pillar, "ROI/refined_anchors:0")
    assert model.ancestor(pillar, "fpn_p3") is model.keras_model.get_layer("fpn_p3").output
    assert model.ancestor(pillar, "mrcnn_mask") is None
    with pytest.raises(AttributeError, match="feature_pyramid"):
        _ = modellib.resnet_graph


@pytest.mark.slow
def test_stages_with_imgaug_a_callable_backbone_and_a_rate_for_sgd(tiny_config, tmp_path):
    def backbone(x, stage5, train_bn):
        return [x := keras.layers.Conv2D(8, 3, 2, "same", name=f"c{i}")(x) for i in range(1, 6)]

    def kernels():
        return {layer.name: np.array(layer.weights[0]) for layer in model.get_trainable_layers()}

    flip = pytest.importorskip("imgaug.augmenters").Fliplr(0.5)
    config = tiny_config(BACKBONE=backbone, NUM_CLASSES=4, STEPS_PER_EPOCH=20, **SIZES)
    model = modellib.MaskRCNN("training", config, str(tmp_path))
    start = kernels()
    model.train(DATA, DATA, 0.01, epochs=2, layers="heads", augmentation=flip)
    losses = model.keras_model.history.history["loss"]
    assert losses[1] < losses[0]
    assert_array_equal(kernels()["c3"], start["c3"])
    model.set_trainable("c3", verbose=0)
    model.compile(0.001, 0.9)
    before = kernels()
    model.train(DATA, DATA, epochs=3)
    assert [name for name, now in kernels().items() if (now != before[name]).any()] == ["c3"]
    model.keras_model.save_weights(tmp_path / "x.h5")
    assert load_model(tmp_path / "x.h5", BACKBONE=backbone).class_names == DATA.class_names

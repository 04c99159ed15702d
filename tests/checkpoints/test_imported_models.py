import logging

import numpy as np
import pytest

from mrcnn_fpn import Config, MaskRCNN, load_model
from mrcnn_fpn.checkpoints.inheritance import CLASS_LAYERS
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.cli import main
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError, WeightsError
from tests.checkpoints.files import matterport_groups, torchvision_state, write_keras2, write_pth

QUICK = {
    "IMAGE_MIN_DIM": 64,
    "IMAGE_MAX_DIM": 64,
    "STEPS_PER_EPOCH": 2,
    "TRAIN_LAYERS": "heads",
    "POST_NMS_ROIS_INFERENCE": 50,
    "DETECTION_MIN_CONFIDENCE": 0.01,
}
SLOW = pytest.mark.slow


def weights_file(kind, folder):
    if kind == "matterport":
        return write_keras2(folder / "start.h5", matterport_groups())
    return write_pth(folder / "start.pth", torchvision_state(kind))


@pytest.mark.parametrize(
    "kind", ["narrow_v2", *(pytest.param(k, marks=SLOW) for k in ("narrow_v1", "matterport"))]
)
def test_fine_tuning_resets_only_the_class_layers_and_saves_the_conventions(kind, tmp_path, caplog):
    path, data = weights_file(kind, tmp_path), ShapesDataset(4, 64)
    data = data.with_classes([*data.class_names, "star"])
    model = MaskRCNN(config=Config.from_dataset(data, WEIGHTS=path, **QUICK))
    with caplog.at_level(logging.INFO, "mrcnn_fpn"):
        model.train(data, learning_rate=1e-4, epochs=1)
    assert "(4 with the background; the data has 5), so mrcnn_class_logits" in caplog.text
    model.save(tmp_path / "tuned.safetensors")

    before, after = open_weights(path), open_weights(tmp_path / "tuned.safetensors")
    assert after.conventions == before.conventions
    for name, old in before.tensors.items():
        new, layer = after.tensors[name], name.partition("/")[0]
        if layer in CLASS_LAYERS:
            assert new.shape[-1] * 4 == old.shape[-1] * 5
        elif layer.startswith(("fpn", "rpn", "mrcnn")) and "bn" not in layer:
            assert np.abs(new - old).max() < 1e-3
        else:
            np.testing.assert_array_equal(new, old)
    assert (after.tensors["fpn_p2/kernel"] != before.tensors["fpn_p2/kernel"]).any()
    image = data.load_image(0)
    ours, again = model.detect([image])[0], load_model(after.name).detect([image])[0]
    assert ours.count
    np.testing.assert_equal(dict(ours), dict(again))


@SLOW
def test_the_train_command_starts_from_a_file(shared, tmp_path):
    path, data = weights_file("narrow_v1", tmp_path), shared / "data/nuclei/kaggle_layout"
    options = ["--epochs", "1", "--set", "TRAIN_CROP_SIZE=64", "--set", "TRAIN_LAYERS=heads"]
    assert not main(["train", str(data), "--weights", str(path), "--out", str(tmp_path), *options])
    tuned = open_weights(tmp_path)
    assert (tuned.settings["NUM_CLASSES"], tuned.conventions.framing) == (2, "torchvision")


def test_other_classes_need_excluding_and_then_training(tmp_path):
    path, model = weights_file("narrow_v1", tmp_path), MaskRCNN(config=Config(NUM_CLASSES=3))
    with pytest.raises(WeightsError, match=r"3 here and 4 in the file.*exclude="):
        model.load_weights(path, by_name=True)
    model.load_weights(path, by_name=True, exclude=[*CLASS_LAYERS, "mrcnn_bbox"])
    with pytest.raises(WeightsError, match=r"Cannot detect.*mrcnn_class_logits"):
        model.detect([np.zeros((32, 32, 3), np.uint8)])


def test_settings_that_contradict_the_weights_are_refused(tmp_path):
    path = weights_file("narrow_faster", tmp_path)
    with pytest.raises(ConfigError, match="RPN_BBOX_STD_DEV"):
        load_model(path, RPN_BBOX_STD_DEV=[0.1, 0.1, 0.2, 0.2])
    with pytest.raises(WeightsError, match=r"RPN_ANCHOR_RATIOS is \[1\] here.*3 anchors"):
        load_model(path, RPN_ANCHOR_RATIOS=[1])


@SLOW
def test_renamed_layers_are_listed(tmp_path):
    groups = dict(matterport_groups())
    groups["my_p3"] = groups.pop("fpn_p3")
    with pytest.raises(WeightsError, match=r"lacks fpn_p3.*has no my_p3"):
        load_model(write_keras2(tmp_path / "a.h5", groups))


def test_h5_files_are_read_by_name_however_keras_laid_them_out(tmp_path):
    groups = matterport_groups()
    plain = open_weights(write_keras2(tmp_path / "plain.h5", groups))
    shuffled = {
        layer: {name.replace("/", "_1/"): weights[name] for name in reversed(weights)}
        for layer, weights in reversed(groups.items())
    }
    other = open_weights(write_keras2(tmp_path / "mask_rcnn_a_0012.h5", shuffled, "model_weights"))
    np.testing.assert_equal(other.tensors, plain.tensors)
    assert (plain.epoch, other.epoch, other.settings["BACKBONE"]) == (0, 12, "resnet50")

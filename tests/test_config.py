import numpy as np
import pytest

from mrcnn_fpn import Config, MaskRCNN
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.settings.checks import RULES


def test_every_setting_has_a_rule_that_its_default_passes():
    names = {n for n, v in vars(Config).items() if n.isupper() and not isinstance(v, property)}
    assert names == set(RULES)
    Config(**Config().to_dict()).validate()


def test_derived_values_follow_and_cannot_be_set():
    config = Config()
    config.IMAGES_PER_GPU, config.IMAGE_MAX_DIM = 5, 512
    assert (config.BATCH_SIZE, config.IMAGE_SHAPE.tolist()) == (5, [512, 512, 3])
    with pytest.raises(ConfigError, match="set IMAGES_PER_GPU"):
        config.BATCH_SIZE = 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"NUM_CLASES": 3}, "Did you mean NUM_CLASSES"),
        ({"LEARNING_RATE": (0.01,)}, "LEARNING_RATE.*stray comma"),
        ({"RPN_ANCHOR_SCALES": (8, 16, 32, 64)}, "RPN_ANCHOR_SCALES must be a list of 5"),
        ({"MASK_SHAPE": [30, 30]}, "MASK_SHAPE"),
        ({"GPU_COUNT": 64}, "GPU_COUNT is 64"),
        ({"BACKBONE": "resnet51"}, "BACKBONE must be"),
    ],
)
def test_a_wrong_setting_in_a_subclass_is_named(body, message):
    with pytest.raises(ConfigError, match=message):
        MaskRCNN(config=type("Mine", (Config,), body)())


def test_users_may_keep_settings_of_their_own():
    assert type("Mine", (Config,), {"DATA_FOLDER": "cells"})().DATA_FOLDER == "cells"


def test_unusual_settings_train_and_detect(tiny_config):
    config = tiny_config(
        IMAGE_RESIZE_MODE="square",
        IMAGE_MIN_DIM=100,
        IMAGE_MAX_DIM=100,
        RPN_ANCHOR_RATIOS=[0.25, 0.5, 1, 2, 4],
        RPN_ANCHOR_STRIDE=2,
        MASK_SHAPE=[56, 56],
        TRAIN_BN=True,
        USE_MINI_MASK=False,
        MAX_GT_INSTANCES=1,
    )
    model, shapes = MaskRCNN(config=config), ShapesDataset(4)
    model.train(shapes, epochs=2)
    (result,) = model.detect([shapes.load_image(0)], min_confidence=0.05)
    assert np.isfinite(model.history["loss"]).all()
    assert result.count
    assert result["masks"].shape == (128, 128, result.count)
    assert np.asarray(model.keras_model.get_layer("conv1").norm.moving_mean).any()

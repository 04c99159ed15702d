import keras
import numpy as np
import pytest

from mrcnn_fpn import feature_pyramid
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError

IMAGE = ShapesDataset(1).load_image(0)


def plain_backbone(side=None, padding="same"):
    x = image = keras.Input((side, side, 3))
    for level in range(1, 6):
        x = keras.layers.Conv2D(level, 3, 2, padding, name=f"down{level}")(x)
        x = keras.layers.ReLU(name=f"out{level}")(x)
    return keras.Model(image, keras.layers.GlobalAveragePooling2D()(x))


def test_a_saved_model_gives_its_own_trained_maps(shapes_model, shapes_file):
    maps = feature_pyramid(weights=shapes_file)(IMAGE[None].astype(np.float32))
    for name, expected in shapes_model.activations(IMAGE, ["P2", "P6"]).items():
        np.testing.assert_allclose(maps[name][0], expected, atol=1e-3)


def test_it_trains_and_saves_inside_a_users_model(tmp_path):
    image = keras.Input((None, None, 3))
    finest = feature_pyramid("tiny", width=8, PYRAMID="p2")(image)["P2"]
    model = keras.Model(image, keras.layers.Conv2D(1, 1)(finest))
    model.compile(keras.optimizers.SGD(1e-3), "mse")
    batch = IMAGE[None, :50, :70].astype(np.float32), np.ones((1, 13, 18, 1))
    losses = [model.train_on_batch(*batch) for _ in range(5)]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras", compile=False)
    np.testing.assert_allclose(loaded(batch[0]), model(batch[0]), atol=1e-5)


@pytest.mark.parametrize("side", [None, 100])
def test_the_last_layer_at_each_stride_is_found(side):
    backbone, image = plain_backbone(side), IMAGE[None, :100, :100].astype(np.float32)
    found = feature_pyramid(backbone, width=8)(image)
    named = feature_pyramid(backbone, layers=["out2", "out3", "out4", "out5"], width=8)(image)
    assert [found[f"P{k}"].shape[1:] for k in range(2, 7)] == [(n, n, 8) for n in (25, 13, 7, 4, 2)]
    assert np.std(found["P2"]) > 0
    np.testing.assert_array_equal(found["P2"], named["P2"])


@pytest.mark.slow
def test_a_backbone_from_keras_applications():
    backbone = keras.applications.MobileNetV2((96, 96, 3), include_top=False, weights=None)
    maps = feature_pyramid(backbone, width=16)(np.zeros((1, 96, 96, 3), np.float32))
    assert [maps[f"P{k}"].shape[1] for k in range(2, 7)] == [24, 12, 6, 3, 2]


def test_backbones_and_layers_that_make_no_pyramid_are_refused():
    with pytest.raises(ConfigError, match="no map at stride 4"):
        feature_pyramid(plain_backbone(padding="valid"))
    with pytest.raises(ConfigError, match=r"got \[2, 4, 8, 16\]"):
        feature_pyramid(plain_backbone(), layers=["out1", "out2", "out3", "out4"])
    with pytest.raises(ConfigError, match="four layers"):
        feature_pyramid(plain_backbone(), layers=["out2", "out3", "out4", "typo"])

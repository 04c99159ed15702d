import keras
import numpy as np
import pytest

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.heads import MaskHead, RPNHead
from mrcnn_fpn.network.layers import Conv, Deconv
from mrcnn_fpn.network.pyramid import Upsample
from mrcnn_fpn.ops.pooling import FeatureTable


def randomise(layer, rng):
    for variable in layer.weights:
        values = rng.normal(size=variable.shape) * 0.3
        variable.assign(np.abs(values) + 0.1 if variable.name == "moving_variance" else values)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2), (7, 2), (1, 2)])
def test_folded_batch_norm_equals_separate_layers(size, stride):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(2, 10, 13, 3)).astype(np.float32)
    ours = Conv(5, size, stride, relu=True, norm_name="bn", epsilon=1e-3)
    ours.build(x.shape)
    randomise(ours, rng)
    plain = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            keras.layers.ZeroPadding2D(size // 2),
            keras.layers.Conv2D(5, size, stride),
            keras.layers.BatchNormalization(epsilon=1e-3),
            keras.layers.ReLU(),
        ]
    )
    plain.set_weights(ours.get_weights())
    np.testing.assert_allclose(ours(x), plain(x), atol=1e-4)
    assert ours.compute_output_shape(x.shape) == tuple(plain(x).shape)


def test_deconv_equals_a_transposed_convolution():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, 4, 5)).astype(np.float32)
    ours, plain = Deconv(6), keras.layers.Conv2DTranspose(6, 2, 2)
    ours.build(x.shape), plain.build(x.shape)
    randomise(ours, rng)
    plain.set_weights(ours.get_weights())
    np.testing.assert_allclose(ours(x), plain(x), atol=1e-5)


def test_upsampling_repeats_cells_and_fits_odd_sizes():
    coarse = np.random.default_rng(0).normal(size=(2, 3, 4, 2)).astype(np.float32)
    expected = coarse.repeat(2, axis=1).repeat(2, axis=2)[:, :5]
    np.testing.assert_array_equal(Upsample()(coarse, np.zeros((2, 5, 8, 2), np.float32)), expected)


@pytest.mark.parametrize("depth", [1, 2])
def test_rpn_at_single_anchors_equals_the_whole_maps(depth):
    rng = np.random.default_rng(depth)
    maps = [keras.ops.array(rng.normal(size=(2, h, w, 4)), "float32") for h, w in ((5, 6), (1, 2))]
    head = RPNHead(8, 3, depth)
    head(maps)
    randomise(head, rng)
    logits, deltas = head(maps)
    cells = [
        (image, level, *rest)
        for level, m in enumerate(maps)
        for image, *rest in np.ndindex(*m.shape[:3], 3)
    ]

    some_logits, some_deltas = head.at(FeatureTable.of(maps), keras.ops.array(cells, "int32"))

    np.testing.assert_allclose(
        some_logits, np.concatenate([np.ravel(v) for v in logits]), atol=1e-4
    )
    everywhere = np.concatenate([np.reshape(v, (-1, 4)) for v in deltas])
    np.testing.assert_allclose(some_deltas, everywhere, atol=1e-4)


@pytest.mark.parametrize("enlargement", [2, 4])
def test_the_mask_of_one_class_equals_that_plane_of_all(enlargement):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 4, 4, 5)).astype(np.float32)
    head = MaskHead(4, 6, enlargement, Conventions(), "float32")
    head(x)
    for layer in (*head.hidden, *head.deconvs, head.predictor):
        randomise(layer, rng)
    classes = np.int32([3, 1, 2])
    expected = np.asarray(head(x))[np.arange(3), ..., classes]
    np.testing.assert_allclose(keras.ops.sigmoid(head.logits(x, classes)), expected, atol=1e-5)

"""Each variant's graph against the FPN paper."""

import keras
import numpy as np
import pytest
from keras import ops

from mrcnn_fpn import Config
from mrcnn_fpn.backend.compiling import Compiled, gradients
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.network.pyramid import Rescale
from mrcnn_fpn.network.segments import SegmentHeads
from mrcnn_fpn.network.trunk import trunk_on
from mrcnn_fpn.ops.interpolation import resize_bilinear
from mrcnn_fpn.ops.pooling import FeatureTable


@pytest.fixture
def network(tiny_config):
    def build(parts=None, **settings):
        built = Network(tiny_config(**settings), Conventions(), **parts or {"masks": False})
        built.initialise_unset(0)
        return built

    return build


def random_maps(rng, channels=4):
    return [rng.normal(size=(1, 16 >> i, 32 >> i, channels)).astype(np.float32) for i in range(4)]


def pyramid_of_inputs(**settings):
    """The pyramid alone, as a model whose inputs are C2 to C5."""
    stages = [keras.Input((None, None, 4)) for _ in range(4)]
    config = Config(TOP_DOWN_PYRAMID_SIZE=4, **settings)
    trunk = trunk_on(stages, stages, config, Conventions(), "float32")
    for layer in trunk.model.layers:
        if hasattr(layer, "initialise"):
            layer.initialise(0)
    return trunk.model


# Table 1.
@pytest.mark.parametrize(
    ("pyramid", "count"), [("c4", 47e3), ("c5", 12e3), ("fpn", 200e3), ("p2", 750e3)]
)
def test_anchor_counts_are_the_papers(network, pyramid, count):
    built = network({"masks": False, "boxes": False}, PYRAMID=pyramid)
    anchors = built.anchors.boxes((800, 1000))
    assert len(anchors) == pytest.approx(count, rel=0.01)
    areas = np.unique(np.sqrt((anchors[:, 2:] - anchors[:, :2]).prod(axis=1)).round())
    assert areas.tolist() == [24, 40, 64, 96, 128]
    logits, _ = built.rpn(built.features(np.zeros((1, 64, 96, 3), np.float32)))
    assert sum(level.shape[1] for level in logits) == len(built.anchors.boxes((64, 96)))


@pytest.mark.parametrize(
    ("settings", "reached"),
    [
        ({}, ["2345", "345", "45", "5", "5"]),
        (
            {"PYRAMID_MERGE": "concat", "PYRAMID_OUTPUT": "residual"},
            ["2345", "345", "45", "5", "5"],
        ),
        ({"PYRAMID": "no_top_down"}, ["2", "3", "4", "5", "5"]),
        ({"PYRAMID": "no_lateral"}, ["5", "5", "5", "5", "5"]),
        ({"PYRAMID": "p2"}, ["2345"]),
    ],
)
def test_each_levels_gradient_reaches_the_stages_that_feed_it(settings, reached):
    model = pyramid_of_inputs(**settings)
    stages = [keras.Variable(level) for level in random_maps(np.random.default_rng(0))]

    def by_stage(inputs):
        def forward():
            maps = keras.tree.flatten(model([stage.value for stage in stages]))
            return ops.sum(ops.stack([ops.sum(m * m) for m in maps]) * inputs["level"]), {}

        found, _ = gradients(forward, stages, model.variables)
        return {str(k): ops.max(ops.abs(g)) for k, g in enumerate(found, 2) if g is not None}

    function = Compiled(by_stage, xla=False, varying={}, reads=stages + model.variables)
    for level, expected in zip(np.eye(len(reached), dtype=np.float32), reached, strict=True):
        sizes = function({"level": level})
        assert "".join(k for k in sorted(sizes) if sizes[k] > 0) == expected


def test_with_no_output_block_a_level_is_its_lateral_plus_the_level_above():
    model = pyramid_of_inputs(PYRAMID_OUTPUT="none")
    stages = random_maps(np.random.default_rng(0))
    p2, p3, *_, p5, p6 = map(np.asarray, model(stages))
    lateral = stages[0] @ np.asarray(model.get_layer("fpn_c2p2").kernel)[0, 0]
    np.testing.assert_allclose(p2, lateral + p3.repeat(2, axis=1).repeat(2, axis=2), atol=1e-5)
    np.testing.assert_array_equal(p6, p5[:, ::2, ::2])


def test_the_relu_block_is_the_usual_one_cut_at_zero():
    stages = random_maps(np.random.default_rng(0))
    usual, cut = pyramid_of_inputs(), pyramid_of_inputs(PYRAMID_OUTPUT="conv_relu")
    cut.set_weights(usual.get_weights())
    assert np.min(usual(stages)[0]) < 0
    np.testing.assert_allclose(cut(stages)[0], np.maximum(usual(stages)[0], 0), atol=1e-6)


def test_c4_runs_the_last_stage_on_each_roi(network):
    built = network({"masks": True}, PYRAMID="c4")
    assert not [name for name in built.layers if name.startswith(("fpn", "mrcnn_class_conv"))]
    assert "res5a_branch2a" in built.layers
    assert not [layer for layer in built.trunk.layers if layer.name.startswith("res5")]
    assert (built.box_pool.size, built.box_pool.levels) == (14, (4,))
    pooled = np.ones((3, 14, 14, 64), np.float32)
    assert built.box_head.describe(pooled).shape == (3, 128)
    assert built.mask_head.logits(pooled, np.ones(3, np.int32)).shape == (3, 28, 28)


def test_the_image_pyramid_runs_one_backbone_on_each_rescaled_copy(network):
    built = network(PYRAMID="image")
    image = np.random.default_rng(0).normal(size=(1, 32, 64, 3)).astype(np.float32)
    maps = built.features(image)
    assert [level.shape[1:3] for level in maps] == built.anchors.map_shapes((32, 64))
    doubled = resize_bilinear(image[0], (64, 128))[None]
    np.testing.assert_allclose(Rescale(True)(image), doubled, atol=1e-5)
    np.testing.assert_allclose(built.features(doubled)[2], maps[1], atol=1e-3)


def test_heads_per_level_give_sampled_anchors_what_they_give_whole_maps(network):
    built, rng = network(RPN_HEAD_PER_LEVEL=True), np.random.default_rng(0)
    maps = [rng.normal(size=(1, 3, 4, 32)).astype(np.float32)] * 5
    logits, deltas = (np.concatenate(levels) for levels in built.rpn(maps))
    assert len(np.unique(logits[:, 0])) == 5
    cells = np.int32([[0, level, 1, 2, 1] for level in range(5)])
    at = built.rpn.at(FeatureTable.of(maps), cells)
    np.testing.assert_allclose(at[0], logits[:, (1 * 4 + 2) * 3 + 1], atol=1e-5)
    np.testing.assert_allclose(at[1], deltas[:, (1 * 4 + 2) * 3 + 1], atol=1e-5)


def test_segment_heads_score_sampled_positions_as_they_do_whole_maps():
    heads, maps = SegmentHeads((5, 7), 8, 14), random_maps(np.random.default_rng(0))
    heads.build([level.shape for level in maps])
    for layer in (*heads.hidden, *heads.scores, *heads.masks):
        layer.initialise(0)
    cells = np.int32([[0, 0, 0, 0, 0], [0, 0, 15, 31, 1], [0, 2, 1, 3, 0], [0, 3, 1, 2, 1]])
    scores, masks = heads.at(FeatureTable.of(maps), cells)
    dense = [np.asarray(level) for level in heads(maps)]
    expected = [dense[level][0, row, column, head] for _, level, row, column, head in cells]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert masks.shape == (4, 14, 14)


def test_an_unshared_rpn_has_a_whole_trunk_of_its_own(network):
    shared, unshared = network(), network(SHARED_FEATURES=False)
    trunk = {name for name in shared.layers if not name.startswith(("rpn", "mrcnn"))}
    assert set(unshared.layers) - set(shared.layers) == {f"proposer_{name}" for name in trunk}
    assert not {id(v) for v in unshared.trunk.weights} & {id(v) for v in unshared.rpn_trunk.weights}
    start = {"conv1/kernel": np.ones(1)}
    assert set(unshared.offered(start, as_start=True)) == {"conv1/kernel", "proposer_conv1/kernel"}
    assert set(unshared.offered(start, as_start=False)) == {"conv1/kernel"}


@pytest.mark.parametrize("context", [False, True])
def test_only_global_context_lets_a_roi_see_the_rest_of_its_image(network, context):
    built, rng = network(GLOBAL_CONTEXT=context, PYRAMID="p2"), np.random.default_rng(0)
    level = rng.normal(size=(2, 16, 16, 32)).astype(np.float32)
    level[1, :8, :8] = level[0, :8, :8]
    frame = {"canvas": np.float32([64, 64]), "windows": np.float32([[0, 0, 64, 64]] * 2)}
    rois = np.float32([[4, 4, 20, 20]] * 2)
    logits, _ = built.classify(FeatureTable.of([level]), rois, np.int32([0, 1]), frame)
    assert np.allclose(logits[0], logits[1], atol=1e-6) != context

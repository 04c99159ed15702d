"""Combinations that make no sense are refused at once, by name."""

import numpy as np
import pytest

import mrcnn_fpn
from mrcnn_fpn import Config, FastRCNN, MaskRCNN, SegmentProposer, load_model
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import write_model
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError, DataError, UserError
from mrcnn_fpn.settings.systems import USUAL_ARRANGEMENT


@pytest.mark.parametrize(
    "settings",
    [
        {"PYRAMID": "c4", "PYRAMID_MERGE": "concat"},
        {"PYRAMID": "no_lateral", "PYRAMID_MERGE": "concat"},
        {"PYRAMID": "c5", "PYRAMID_OUTPUT": "residual"},
        {"PYRAMID": "p2", "RPN_HEAD_PER_LEVEL": True},
        {"PYRAMID": "c4", "SEGMENT_WINDOWS": [5]},
        {"ALTERNATING_TRAINING": True, "SHARED_FEATURES": False},
        {"ALTERNATING_TRAINING": True, "SEGMENT_WINDOWS": [5, 7]},
    ],
)
def test_two_settings_that_contradict_are_both_named(settings):
    with pytest.raises(ConfigError) as caught:
        mrcnn_fpn.FasterRCNN(config=Config(**settings))
    assert all(f"{name}={value!r}" in str(caught.value) for name, value in settings.items())


@pytest.mark.parametrize(
    ("system", "name", "value"),
    [
        ("RPN", "ROI_POOLING", "max"),
        ("RPN", "GLOBAL_CONTEXT", True),
        ("RPN", "SHARED_FEATURES", False),
        ("SegmentProposer", "BOX_ITERATIONS", 2),
        ("SegmentProposer", "HARD_EXAMPLE_MINING", True),
        ("SegmentProposer", "PYRAMID", "c5"),
        ("FastRCNN", "RPN_HEAD_PER_LEVEL", True),
        ("FasterRCNN", "PROPOSALS", "selective_search"),
        ("MaskRCNN", "ALTERNATING_TRAINING", True),
    ],
)
def test_a_setting_for_a_part_that_the_system_lacks_is_named_with_it(system, name, value):
    with pytest.raises(ConfigError, match=rf"{name}=.* for {system}"):
        getattr(mrcnn_fpn, system)(config=Config(**{name: value}))


def test_segment_heads_refuse_labels_with_no_masks(tiny_config):
    boxes_only = ShapesDataset(2)
    boxes_only.has_masks = False
    with pytest.raises(DataError, match="SegmentProposer needs masks"):
        SegmentProposer(config=tiny_config()).train(boxes_only, epochs=1)
    with pytest.raises(DataError, match="SEGMENT_WINDOWS needs masks"):
        MaskRCNN(config=tiny_config(SEGMENT_WINDOWS=[5])).train(boxes_only, epochs=1)


def test_outside_proposals_cannot_follow_a_users_augmentation(tiny_config):
    with pytest.raises(ConfigError, match=r"FastRCNN.*augmentation"):
        FastRCNN(config=tiny_config()).train(ShapesDataset(2), augmentation=lambda *both: both)


@pytest.fixture(scope="module")
def silent_file(shapes_file, tmp_path_factory):
    """A model whose file does not say how it is arranged."""
    stored, path = open_weights(shapes_file), tmp_path_factory.mktemp("plain") / "m.safetensors"
    stored.settings = {k: v for k, v in stored.settings.items() if k not in USUAL_ARRANGEMENT}
    write_model(path, stored)
    return path


def test_a_file_that_does_not_say_is_the_usual_arrangement(silent_file, shapes_model):
    loaded, saved = load_model(silent_file).keras_model, shapes_model.keras_model
    assert all(map(np.array_equal, loaded.get_weights(), saved.get_weights()))


@pytest.mark.parametrize(
    "settings",
    [{"PYRAMID": "no_top_down"}, {"PYRAMID_OUTPUT": "conv_relu"}, {"ROI_POOLING": "max"}],
)
def test_weights_that_would_fit_another_arrangement_are_refused(silent_file, settings):
    with pytest.raises(UserError, match=f"{next(iter(settings))} is"):
        load_model(silent_file, **settings)

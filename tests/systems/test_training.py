"""Every system trains, detects, evaluates, saves and reloads through the same calls."""

import json

import numpy as np
import pytest

import mrcnn_fpn
from mrcnn_fpn import FasterRCNN, evaluate, load_model
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.cli import main
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import TrainingError

slow = pytest.mark.slow
UNSEEN = ShapesDataset(8, seed=1)
SMALL = ShapesDataset(2, side=64, seed=1)
# Between them, these use every setting.
ARRANGEMENTS = {
    "fast": (
        "FastRCNN",
        {
            "PYRAMID": "no_lateral",
            "ROI_POOLING": "max",
            "GLOBAL_CONTEXT": True,
            "HARD_EXAMPLE_MINING": True,
            "BOX_ITERATIONS": 2,
        },
    ),
    "rpn and segments": (
        "RPN",
        {
            "PYRAMID_MERGE": "concat",
            "PYRAMID_OUTPUT": "residual",
            "RPN_HEAD_PER_LEVEL": True,
            "SEGMENT_WINDOWS": (5, 7),
            "SEGMENT_HEAD_SIZE": 16,
            "TEST_SCALES": (1, 0.9),
        },
    ),
    "unshared c4": ("MaskRCNN", {"PYRAMID": "c4", "SHARED_FEATURES": False}),
    "image pyramid": ("SegmentProposer", {"PYRAMID": "image", "SEGMENT_HEAD_SIZE": 16}),
}


def round_trip(config, system, folder):
    model = getattr(mrcnn_fpn, system)(config=config, model_dir=folder)
    model.train(SMALL, epochs=3)
    assert model.history["loss"][-1] < model.history["loss"][0]
    saved, loaded = model._core.snapshot(), load_model(folder, JIT_COMPILE=config.JIT_COMPILE)
    assert type(loaded) is type(model)
    np.testing.assert_equal(loaded._core.snapshot().tensors, saved.tensors)
    differing = {k for k, v in loaded._core.snapshot().settings.items() if v != saved.settings[k]}
    assert not differing
    assert evaluate(loaded, SMALL).kinds[-1] == ("mask" if model.has_masks else "box")
    return loaded


@pytest.mark.parametrize(
    "name",
    ["fast", "rpn and segments", *(pytest.param(n, marks=slow) for n in [*ARRANGEMENTS][2:])],
)
def test_an_arrangement_trains_and_returns_from_its_file(tiny_config, tmp_path, name):
    system, settings = ARRANGEMENTS[name]
    config = tiny_config(IMAGES_PER_GPU=2, AUGMENT_FLIP=False, LEARNING_RATE=3e-4, **settings)
    model, image = round_trip(config, system, tmp_path), SMALL.load_image(0)
    if "SEGMENT_WINDOWS" in settings:
        found = model.segments(image)
        assert found.count
        assert [list(mask.box) for mask in found.box_masks] == found.boxes.tolist()


@slow
@pytest.mark.parametrize("name", ["fast", "rpn and segments"])
def test_an_arrangement_compiles_with_xla(tiny_config, tmp_path, name):
    system, settings = ARRANGEMENTS[name]
    options = {"IMAGES_PER_GPU": 2, "AUGMENT_FLIP": False, "LEARNING_RATE": 3e-4}
    round_trip(tiny_config(JIT_COMPILE=True, **options, **settings), system, tmp_path)


@slow
@pytest.mark.parametrize(
    ("system", "settings", "steps", "figure", "least"),
    [
        ("RPN", {"POST_NMS_ROIS_INFERENCE": 100}, 250, "box_ar100", 0.3),
        ("FastRCNN", {"ROI_POOLING": "max"}, 200, "box_ap50", 0.5),
        ("SegmentProposer", {"SEGMENT_HEAD_SIZE": 64}, 200, "mask_ar100", 0.3),
    ],
)
def test_a_system_learns_the_shapes(tiny_config, system, settings, steps, figure, least):
    config = tiny_config(STEPS_PER_EPOCH=steps, VALIDATION_STEPS=None, **settings)
    model = getattr(mrcnn_fpn, system)(config=config)
    model.train(ShapesDataset(200), UNSEEN, epochs=1)
    assert model.history[f"val_{figure}"] == [pytest.approx(evaluate(model, UNSEEN)[figure])]
    assert model.history[f"val_{figure}"][0] > least


@slow
def test_four_alternating_steps_learn_and_end_in_the_second_steps_trunk(tiny_config, tmp_path):
    def trained(**settings):
        config = tiny_config(STEPS_PER_EPOCH=150, POST_NMS_ROIS_INFERENCE=64, **settings)
        model = FasterRCNN(config=config, model_dir=tmp_path)
        model.train(ShapesDataset(100), epochs=1)
        return model

    model = trained(ALTERNATING_TRAINING=True)
    assert model.history["stage"] == [1, 2, 3, 4]
    assert evaluate(model, UNSEEN)["box_ap50"] > 0.3
    _, second, third, _ = (open_weights(step).tensors for step in sorted(tmp_path.glob("step*")))
    final = open_weights(tmp_path).tensors
    for name, value in final.items():
        origin = third if name.startswith("rpn") else second
        assert np.array_equal(value, origin[name]) != name.startswith("mrcnn"), name

    with pytest.warns(UserWarning, match="Nothing to train"):
        trained(ALTERNATING_TRAINING=True)
    np.testing.assert_equal(open_weights(tmp_path).tensors, final)
    with pytest.raises(TrainingError, match="overwritten"):
        trained()


@slow
def test_the_command_line_hands_an_rpns_proposals_to_fast_rcnn(shapes_folder, tmp_path, capsys):
    def command(*words):
        assert main([*map(str, words)]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    rpn, fast, listed = tmp_path / "rpn", tmp_path / "fast", tmp_path / "proposals"
    quick = "--backbone", "tiny", "--epochs", 1, "--set", "IMAGE_SCALE=1"
    command("train", shapes_folder, "--model", "RPN", "--out", rpn, *quick)
    command("detect", rpn, shapes_folder, "--out", listed, "--format", "coco")
    from_file = "--set", f"PROPOSALS={listed / 'detections.json'}"
    command("train", shapes_folder, "--model", "FastRCNN", "--out", fast, *quick, *from_file)
    by_file, by_model = (
        json.loads(command("evaluate", fast, shapes_folder, "--json", *source))
        for source in (from_file, ("--set", f"PROPOSALS={rpn}"))
    )
    assert by_file["box_ar"] == pytest.approx(by_model["box_ar"], abs=0.05)

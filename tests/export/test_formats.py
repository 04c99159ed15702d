"""Exports, run by the manual's own examples in a process that cannot import this package."""

import pickle
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from mrcnn_fpn import evaluate, load_model
from mrcnn_fpn.cli import main
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.errors import ConfigError, ExportError, WeightsError

MANUAL = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text(encoding="utf-8")
PATHS = {"savedmodel": "cells_tf", "onnx": "cells.onnx", "openvino": "cells_ov"}
PACKAGES = {"savedmodel": "tensorflow", "onnx": "onnxruntime", "openvino": "openvino"}
UNSEEN = ShapesDataset(64, seed=1)
PICTURES = np.stack([UNSEEN.load_image(index) for index in range(64)])
BATCHES = [
    np.zeros((1, 64, 64, 3), np.uint8),
    PICTURES.reshape(1, 8, 8, 128, 128, 3).swapaxes(2, 3).reshape(1, 1024, 1024, 3),
    PICTURES[:1, :77, :101],
    PICTURES[1:3],
]
ALONE = """
import pickle, sys
sys.modules["mrcnn_fpn"] = sys.modules["openvino_telemetry"] = None
if sys.argv[1] != "tensorflow":
    sys.modules["tensorflow"] = None
{start}
{masks}
found = [detect(batch) for batch in pickle.load(open("batches", "rb"))]
pickle.dump([(each, list(masks_of(each))) for each in found], open("found", "wb"))
"""


def example(heading):
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(scope="module")
def exported(shapes_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")

    def export(target):
        if not find_spec(PACKAGES[target]):
            pytest.skip(f"needs the {target} extra")
        out = folder / PATHS[target]
        arguments = [str(shapes_file), "--format", target, "--out", str(out)]
        assert out.exists() or main(["export", *arguments, "--set", "IMAGE_SCALE=1.1"]) == 0
        return out

    return export


@pytest.fixture(scope="module")
def original(shapes_file):
    return load_model(shapes_file, PRECISION="float32", IMAGE_SCALE=1.1, TILING=False)


def assert_same(found, expected):
    # Objects of almost one score may come in either order.
    ours, theirs = (np.argsort(each["boxes"] @ [1, 3.1, 7.3, 17.9]) for each in (found, expected))
    np.testing.assert_array_equal(found["class_ids"][ours], expected["class_ids"][theirs])
    np.testing.assert_allclose(found["boxes"][ours], expected["boxes"][theirs], atol=0.1)
    np.testing.assert_allclose(found["scores"][ours], expected["scores"][theirs], atol=1e-4)
    differing = found["masks"][..., ours] != expected["masks"][..., theirs]
    assert np.count_nonzero(differing) <= expected.count


@pytest.mark.parametrize(
    ("target", "heading"),
    [
        ("savedmodel", "TensorFlow"),
        pytest.param("onnx", "ONNX Runtime", marks=pytest.mark.slow),
        pytest.param("openvino", "OpenVINO", marks=pytest.mark.slow),
    ],
)
def test_an_export_runs_alone_and_matches_detect(target, heading, exported, original, python):
    folder = exported(target).parent
    (folder / "batches").write_bytes(pickle.dumps(BATCHES))
    script = ALONE.format(start=example(heading), masks=example("Masks"))
    process = python("-c", script, PACKAGES[target], cwd=folder)
    assert process.returncode == 0, process.stderr

    counts = []
    found = pickle.loads((folder / "found").read_bytes())
    for batch, (outputs, masks) in zip(BATCHES, found, strict=True):
        planes = np.zeros((*batch.shape[1:3], len(masks)), bool)
        for index, (window, pixels) in enumerate(masks):
            planes[(*window, index)] = pixels
        for index, expected in enumerate(original.detect(batch)):
            own = outputs["image_index"] == index
            rows = {name: outputs[name][own] for name in ("boxes", "class_ids", "scores")}
            assert_same({**rows, "masks": planes[..., own]}, expected)
            counts.append(expected.count)
    assert counts[0] == 0
    assert counts[1] > 100


@pytest.mark.slow
def test_load_model_opens_an_openvino_export(exported, original, tmp_path):
    model = load_model(exported("openvino"))
    assert model.class_names == original.class_names
    for image in (PICTURES[0], PICTURES[1, ..., 0].astype(np.uint16) * 257):
        for least in (0.1, None):
            assert_same(*(m.detect([image], min_confidence=least)[0] for m in (model, original)))
    with pytest.raises(WeightsError, match="only detects"):
        model.save(tmp_path / "model.safetensors")
    with pytest.raises(ConfigError, match="DETECTION_NMS_THRESHOLD cannot change"):
        load_model(exported("openvino"), DETECTION_NMS_THRESHOLD=0.9)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("nncf"), reason="needs the openvino extra")
def test_int8_keeps_the_accuracy(shapes_model, tmp_path):
    images = [ShapesDataset(32, seed=2).load_image(index) for index in range(32)]
    shapes_model.export(tmp_path / "int8.xml", "openvino", images=images, int8=True)
    assert "FakeQuantize" in (tmp_path / "int8.xml").read_text()
    before, after = (evaluate(m, UNSEEN) for m in (shapes_model, load_model(tmp_path / "int8.xml")))
    assert after["mask_ap"] > before["mask_ap"] - 0.03


def test_an_export_that_disagrees_is_not_written(shapes_model, tmp_path, monkeypatch):
    nothing = {name: np.zeros(0, int) for name in ("image_index", "class_ids", "scores")}
    nothing["boxes"] = np.zeros((0, 4))
    monkeypatch.setattr("mrcnn_fpn.export.writing._write", lambda *_: lambda *_: nothing)
    with pytest.raises(ExportError, match="Only 0 of"):
        shapes_model.export(tmp_path / "out", "savedmodel")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "target", "options", "message"),
    [
        ({}, "tflite", {}, "formats are savedmodel, onnx, openvino"),
        ({}, "onnx", {"int8": True}, "int8 is for the openvino"),
        ({}, "openvino", {"int8": True}, "--images"),
        ({"BOX_ITERATIONS": 2}, "savedmodel", {}, "BOX_ITERATIONS"),
        ({}, "savedmodel", {}, "exists"),
    ],
)
def test_mistakes_are_named(shapes_file, tmp_path, settings, target, options, message):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match=message):
        load_model(shapes_file, **settings).export(tmp_path, target, **options)

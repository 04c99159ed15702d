"""The same model under XLA, on JAX alone, and with no usable framework."""

from importlib.util import find_spec

import numpy as np
import pytest

from mrcnn_fpn import MaskRCNN
from mrcnn_fpn.data.shapes import ShapesDataset
from mrcnn_fpn.hardware import lacks_avx512

IMAGE = ShapesDataset(1, seed=1).load_image(0)

ON_JAX_ALONE = """
import os, sys
import numpy as np
os.environ.pop("KERAS_BACKEND", None)
sys.modules["tensorflow"] = None
from mrcnn_fpn import load_model
from mrcnn_fpn.data.shapes import ShapesDataset

model = load_model(sys.argv[1], WORKERS=0)
(found,) = model.detect([ShapesDataset(1, seed=1).load_image(0)])
model.train(ShapesDataset(4), learning_rate=1e-4, epochs=3)
import keras
np.savez(
    sys.argv[2], **found, loss=model.history["loss"], backend=keras.backend.backend(),
    names=model.class_names,
)
"""


def fine_tune(model):
    model.train(ShapesDataset(4), learning_rate=1e-4, epochs=3)
    return model.history["loss"]


@pytest.fixture(scope="module")
def opened(tiny_config, shapes_file):
    def open_model(**settings):
        model = MaskRCNN(config=tiny_config(**settings))
        model.load_weights(shapes_file)
        return model

    return open_model


@pytest.fixture(scope="module")
def reference(opened):
    model = opened(JIT_COMPILE=False)
    return model.detect([IMAGE])[0], fine_tune(model)


def assert_agrees(found, losses, reference):
    expected, expected_losses = reference
    assert expected.count
    np.testing.assert_array_equal(found["class_ids"], expected["class_ids"])
    np.testing.assert_allclose(found["boxes"], expected["boxes"], atol=0.1)
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)
    assert np.count_nonzero(found["masks"] != expected["masks"]) <= expected.count
    # The first loss checks the forward pass; the later ones, the gradients and the optimiser.
    np.testing.assert_allclose(losses[0], expected_losses[0], rtol=1e-3)
    np.testing.assert_allclose(losses, expected_losses, rtol=0.05)


def test_xla_detects_and_trains_as_the_plain_graph(opened, reference):
    model = opened(JIT_COMPILE=True)
    assert_agrees(model.detect([IMAGE])[0], fine_tune(model), reference)


@pytest.mark.skipif(not find_spec("jax"), reason="needs the jax extra")
def test_jax_alone_opens_detects_and_trains_the_same(python, shapes_file, reference, tmp_path):
    process = python("-c", ON_JAX_ALONE, shapes_file, tmp_path / "found.npz")
    assert process.returncode == 0, process.stderr
    found = np.load(tmp_path / "found.npz")
    assert (found["backend"], found["names"][1]) == ("jax", "circle")
    assert_agrees(found, found["loss"], reference)


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("sys.modules['keras'] = types.SimpleNamespace(__version__='2.15.0')", "Keras 3 is needed"),
        ("sys.modules['tensorflow'] = sys.modules['jax'] = None", "Keras could not start"),
    ],
)
def test_an_unusable_framework_says_what_to_install(python, prelude, message):
    process = python("-c", f"import sys, types; {prelude}; from mrcnn_fpn import MaskRCNN")
    last = process.stderr.splitlines()[-1]
    assert message in last
    assert "pip install" in last


@pytest.mark.skipif(not lacks_avx512(), reason="oneDNN is fast on this processor")
def test_onednn_without_avx512_is_sidestepped_by_xla(python):
    script = "from mrcnn_fpn.backend.devices import uses_xla; print(uses_xla('auto'))"
    assert python("-c", script, TF_ENABLE_ONEDNN_OPTS="1").stdout.strip() == "True"

import json

import numpy as np
import pytest
from PIL import Image

from mrcnn_fpn.cli import main
from mrcnn_fpn.data.shapes import ShapesDataset


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Label images, in a folder whose name is not ASCII."""
    folder, shapes = tmp_path_factory.mktemp("data") / "é 猫", ShapesDataset(6)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for i in shapes.image_ids:
        masks, _ = shapes.load_mask(i)
        labels = (masks * np.arange(1, masks.shape[2] + 1)).max(axis=2).astype(np.uint8)
        Image.fromarray(shapes.load_image(i)).save(folder / "images" / f"{i}.png")
        Image.fromarray(labels).save(folder / "labels" / f"{i}.png")
    return folder


def test_help_imports_no_framework(python):
    process = python("-X", "importtime", "-m", "mrcnn_fpn", "--help")
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "evaluate" in process.stdout
    assert not imported & {"keras", "tensorflow", "jax", "matplotlib"}


def test_train_then_evaluate_from_another_folder(python, labelled, shapes_file, tmp_path):
    start = ("--weights", shapes_file, "--epochs", 1, "--set", "PRECISION=float32")
    command = ("-m", "mrcnn_fpn", "train", labelled, "--out", "my run", *start)
    trained = python(*command, cwd=tmp_path, LC_ALL="C")
    assert trained.returncode == 0, trained.stderr
    assert "mrcnn_class_logits, mrcnn_bbox_fc, mrcnn_mask" in trained.stderr
    assert "Deprecat" not in trained.stderr

    model = "my run/model.safetensors"
    scored = python("-m", "mrcnn_fpn", "evaluate", model, labelled, "--json", cwd=tmp_path)
    assert scored.stderr == ""
    assert 0 <= json.loads(scored.stdout)["mask_ap"] <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "{data}/absent", "--out", "{out}"], "absent"),
        (["train", "{data}", "--out", "{out}", "--set", "LEARNING_RAT=1"], "LEARNING_RATE?"),
        (["train", "{data}", "--out", "{out}", "--set", "SEED"], "KEY=VALUE"),
        (["train", "{data}", "--out", "{out}", "--backbone", "vgg"], "BACKBONE must be"),
        (["evaluate", "{out}/absent.safetensors", "{data}"], "absent.safetensors"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, labelled, tmp_path, capsys):
    assert main([part.format(data=labelled, out=tmp_path) for part in arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line

"""Each sample runs from end to end, on a tiny network for a few steps."""

import csv
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mrcnn_fpn import Config, MaskRCNN, load_dataset, utils
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference.results import Result

TINY = {
    "BACKBONE": "tiny",
    "IMAGE_RESIZE_MODE": "square",
    "IMAGE_MIN_DIM": 64,
    "IMAGE_MAX_DIM": 64,
    "TOP_DOWN_PYRAMID_SIZE": 8,
    "FPN_CLASSIF_FC_LAYERS_SIZE": 16,
    "MASK_HEAD_SIZE": 8,
    "POST_NMS_ROIS_INFERENCE": 20,
    "VALIDATION_STEPS": 0,
    "STEPS_PER_EPOCH": 2,
    "TILING": False,
}


def sample(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "samples" / name / f"{name}.py"))


def run(name, folder, *arguments):
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    return sample(name)["main"]([*map(str, arguments), f"--logs={folder}", *settings])


def test_balloon_masks_are_the_packages_and_the_splash_keeps_their_colour(shared):
    balloon, folder = sample("balloon"), shared / "data/balloon/val"
    ours, theirs = balloon["balloons"](folder), load_dataset(folder)
    names = [Path(info["path"]).name for info in theirs.image_info]
    masks = ours.load_mask(0)[0]
    expected = theirs.load_mask(names.index(ours.image_info[0]["id"]))[0]
    assert utils.compute_overlaps_masks(masks, expected).diagonal().min() > 0.99
    image, inside = ours.load_image(0), masks.any(axis=-1)
    splash = balloon["color_splash"](image, masks)
    assert (splash[inside] == image[inside]).all()
    assert not np.ptp(splash[~inside], axis=-1).any()


def test_nucleus_run_lengths_count_down_columns_without_overlap():
    masks = [BoxMask(0, 0, np.ones((2, 2), bool)), BoxMask(1, 1, np.ones((2, 1), bool))]
    result = Result((3, 2), np.zeros((2, 4)), np.ones(2, int), np.ones(2), masks, ["BG", "a"])
    assert sample("nucleus")["run_lengths"](result) == ["1 2 4 2", "6 1"]


@pytest.mark.slow
def test_shapes(tmp_path):
    assert 0 <= run("shapes", tmp_path, "--epochs=2", "--images=10") <= 1
    assert len(list(tmp_path.glob("shapes*/mask_rcnn_shapes_000[12].safetensors"))) == 2
    assert Image.open(next(tmp_path.glob("*/example.png"))).size == (64, 64)


@pytest.mark.slow
def test_balloon(shared, tmp_path, capsys):
    data, start = shared / "data/balloon", tmp_path / "start.safetensors"
    model = MaskRCNN(config=Config(NUM_CLASSES=2, **TINY))
    model.keras_model.set_weights([0.9 * w for w in model.keras_model.get_weights()])
    model.save(start)
    run("balloon", tmp_path, "train", data, "--minutes=0.01", "--weights", start)
    run("balloon", tmp_path, "evaluate", data)
    assert "AP" in capsys.readouterr().out
    photo = next((data / "val").glob("*.jpg"))
    run("balloon", tmp_path, "splash", photo, "--out", tmp_path)
    assert Image.open(next(tmp_path.glob("*.splash.png"))).size == Image.open(photo).size


@pytest.mark.slow
def test_nucleus(shared, tmp_path):
    data = shared / "data/nuclei/kaggle_layout"
    run("nucleus", tmp_path, "train", data, "--minutes=0.01")
    run("nucleus", tmp_path, "detect", data, "--out", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert {row["ImageId"] for row in rows} == {folder.name for folder in data.iterdir()}


@pytest.mark.slow
def test_coco(shared, tmp_path, capsys):
    data = shared / "data/coco"
    run("coco", tmp_path, "train", data, "--epochs=1", "--limit=4", "--set=LEARNING_RATE=0.001")
    run("coco", tmp_path, "evaluate", data, "--limit=2", "--weights", next(tmp_path.glob("coco*")))
    assert "AP" in capsys.readouterr().out

import argparse
import json

import numpy as np
import pytest
from PIL import Image

import mrcnn_fpn
from mrcnn_fpn.commands import evaluate as command
from mrcnn_fpn.errors import ConfigError
from tests.evaluation.scenes import SHAPE, Replay, found, square


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command on one image of two objects, with a model that is sure of only one."""
    result = found((square(0), 1, 0.9), (square(1), 1, 0.2))
    labels = (result["masks"] * np.uint8([1, 2])).sum(axis=-1, dtype=np.uint8)
    for folder, pixels in (("images", np.zeros(SHAPE, np.uint8)), ("labels", labels)):
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels).save(tmp_path / folder / "a.png")

    def load_model(path, DETECTION_MIN_CONFIDENCE=0.5):
        return Replay([result], ["BG", "cell"], threshold=DETECTION_MIN_CONFIDENCE)

    def run(*options):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        command.run(parser.parse_args(["model.safetensors", str(tmp_path), *map(str, options)]))

    monkeypatch.setitem(vars(mrcnn_fpn), "load_model", load_model)
    return run


def test_with_json_standard_output_holds_nothing_else(run, capsys, tmp_path):
    run("--json", "--report", tmp_path / "new" / "report.html")
    figures = json.loads(capsys.readouterr().out)
    assert (figures["box_ap"], figures["mask_ap"], figures["recall"]) == (1, 1, 0.5)
    assert "a.png (errors: 1)" in (tmp_path / "new" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "options", [("--threshold", 0.1), ("--set", "DETECTION_MIN_CONFIDENCE=0.1")]
)
def test_the_threshold_can_be_given(run, capsys, options):
    run(*options)
    assert "At score 0.100" in capsys.readouterr().out


def test_the_report_cannot_replace_another_kind_of_file(run, tmp_path):
    with pytest.raises(ConfigError, match="html"):
        run("--report", tmp_path / "images" / "a.png")
    assert Image.open(tmp_path / "images" / "a.png").size == SHAPE[::-1]

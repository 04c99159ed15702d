import json
from importlib import import_module
from pathlib import Path

import pytest

import mrcnn_fpn
from mrcnn_fpn import Config


@pytest.fixture
def sample(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "samples" / "ablation")
    return import_module("ablation")


def test_every_row_makes_a_model(sample):
    for row in sample.ROWS.values():
        assert row.system == getattr(mrcnn_fpn, row.system)(config=Config(**row.settings)).SYSTEM
        assert {row.weights_of, row.proposals_of} <= {None, *sample.ROWS}


def test_the_table_gives_the_mean_and_spread_over_seeds(sample, tmp_path):
    for seed, recall in enumerate((0.5, 0.54)):
        figures = dict.fromkeys(("box_ar100", "box_ar1000", "box_ar1000_small"), recall)
        figures |= {"box_ar1000_medium": 0.1, "box_ar1000_large": None, "seconds_per_image": 0.25}
        (tmp_path / "1c" / f"seed{seed}").mkdir(parents=True)
        (tmp_path / "1c" / f"seed{seed}" / "result.json").write_text(json.dumps(figures))
    sample.write_report(tmp_path)
    line = "| 1c FPN | 52.0 ± 2.0 | 52.0 ± 2.0 | 52.0 ± 2.0 | 10.0 ± 0.0 | - | 0.250 | 2 |"
    assert line in (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert (tmp_path / "ablation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_study_trains_what_a_row_needs_and_does_nothing_twice(
    sample, shapes_folder, tmp_path, capsys
):
    words = [shapes_folder, "--val", shapes_folder, "--out", tmp_path, "--rows", "2b", "6a"]
    words += ["--seeds", 0, "--set", "BACKBONE=tiny", "--set", "IMAGE_SCALE=1", "--steps"]
    words = [*map(str, words)]
    assert sample.main([*words, "2"]) == 0
    assert "| 2b C5 |" in (tmp_path / "tables.md").read_text(encoding="utf-8")
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/seed0/*")}
    assert {file.parts[-3] for file in written} == {"1c", "2b"}
    assert sample.main([*words, "2"]) == 0
    assert {file: file.stat().st_mtime_ns for file in written} == written
    assert sample.main([*words, "3"]) == 1
    assert "other steps" in capsys.readouterr().err

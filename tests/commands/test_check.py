import argparse
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mrcnn_fpn.commands import check
from mrcnn_fpn.errors import ConfigError, DataError


def write_coco(folder, objects, shape=(96, 128), seed=0, classes=("cell", "猫")):
    """`objects` lists each image's (category, x, y, width, height) rectangles."""
    folder.mkdir(parents=True)
    rng, images, annotations = np.random.default_rng(seed), [], []
    for image_id, rectangles in enumerate(objects):
        blotches = Image.fromarray(rng.integers(100, size=(8, 8, 3), dtype=np.uint8))
        blotches.resize(shape[::-1]).save(folder / f"{seed}{image_id}.png")
        size = {"height": shape[0], "width": shape[1]}
        images.append({"id": image_id, "file_name": f"{seed}{image_id}.png", **size})
        for category, x, y, w, h in rectangles:
            outline = [x, y, x + w, y, x + w, y + h, x, y + h]
            annotations.append(
                {"id": len(annotations), "image_id": image_id, "category_id": category}
                | {"bbox": [x, y, w, h], "segmentation": [outline]}
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))
    return folder


def run(*words):
    parser = argparse.ArgumentParser()
    check.add_arguments(parser)
    check.run(parser.parse_args(map(str, words)))


@pytest.fixture
def report_on(capsys):
    def report(*words):
        run(*words, "--json")
        return json.loads(capsys.readouterr().out)

    return report


ORDINARY = [[(1, 10, 10, 20, 20), (2, 50, 40, 40, 10)], [(1, 60, 20, 30, 30)], []]


def test_counts_sizes_and_settings_of_clean_data(tmp_path, report_on):
    report = report_on(write_coco(tmp_path / "data", ORDINARY), "--set", "IMAGE_SCALE=2")
    assert (report["images"], report["objects"], report["empty_images"]) == (3, 3, 1)
    assert report["classes"] == {"cell": 2, "猫": 1}
    assert report["problems"] == []
    assert (report["object_size"]["median"], report["resized_object_size"]["max"]) == (20, 60)
    assert report["object_aspect"]["max"] == 4
    assert report["settings"]["IMAGE_SCALE"] == {"value": 2, "reason": "set by you"}
    assert report["settings"]["NUM_CLASSES"]["value"] == 3
    assert report["anchor_coverage"]["poor"] == 0
    assert report["sheet"] is None


@pytest.mark.parametrize("size", [(4, 4), (3, 300)])
def test_small_or_thin_objects_are_reported_as_poorly_covered(tmp_path, report_on, size):
    data = write_coco(tmp_path / "data", [[(1, 8, 8, *size)]], shape=(320, 320))
    anchors = ["--set", "RPN_ANCHOR_SCALES=[32,64,128,256,512]", "--set", "RPN_ANCHOR_RATIOS=[1]"]
    report = report_on(data, *anchors, "--set", "IMAGE_SCALE=1")
    assert report["anchor_coverage"]["poor"] == 1
    assert report["lost_to_resizing"] == []
    assert any("anchor coverage" in warning for warning in report["warnings"])
    (lost,) = report_on(data, "--set", "IMAGE_SCALE=0.25")["lost_to_resizing"]
    assert lost["file"].endswith("00.png")
    assert lost["object"].startswith("cell at x=10")


def test_every_bad_file_and_object_is_listed_before_the_error(tmp_path, capsys):
    twice, outside = [(1, 5, 5, 20, 20)] * 2, [(1, 500, 5, 20, 20)]
    data = write_coco(tmp_path / "data", [twice, outside, [], [], []])
    (data / "02.png").unlink()
    (data / "03.png").write_bytes((data / "03.png").read_bytes()[:200])
    with pytest.raises(DataError, match="Training would stop"):
        run(data, "--json")
    report = json.loads(capsys.readouterr().out)
    assert report["images"] == 3
    lines = [f"{p['file']} {p['object']} {p['message']}" for p in report["problems"]]
    for parts in (("00.png", "repeat"), ("01.png", "outside"), ("02.png",), ("03.png", "cut")):
        assert any(all(part in line for part in parts) for line in lines)


def test_a_truncated_file_alone_is_found(tmp_path):
    data = write_coco(tmp_path / "data", ORDINARY)
    (data / "01.png").write_bytes((data / "01.png").read_bytes()[:200])
    with pytest.raises(DataError, match=r"would stop.*01\.png"):
        run(data, "--json")


def test_a_validation_image_on_another_scale_is_found(tmp_path):
    train = write_coco(tmp_path / "a", ORDINARY)
    val = write_coco(tmp_path / "b", ORDINARY, seed=1)
    Image.fromarray(np.full((96, 128), 900, np.uint16)).save(val / "11.png")
    with pytest.raises(DataError, match=r"11\.png.*INTENSITY_RANGE"):
        run(train, "--val", val, "--json")


@pytest.mark.parametrize("by_option", [False, True])
def test_an_image_in_both_splits_is_reported(tmp_path, report_on, by_option):
    train = write_coco(tmp_path / "data" / "train", ORDINARY)
    val = write_coco(tmp_path / "data" / ("other" if by_option else "val"), ORDINARY[1:], seed=1)
    shutil.copy(train / "01.png", val / "10.png")
    report = report_on(*([train, "--val", val] if by_option else [tmp_path / "data"]))
    assert report["duplicates"] == [{"train": str(train / "01.png"), "val": str(val / "10.png")}]
    assert [problem["file"] for problem in report["problems"]] == [str(val / "10.png")]
    assert report["splits"]["val"] == {"images": 2, "classes": {"cell": 1, "猫": 0}}
    assert "No validation objects, and so no score, for: 猫." in report["warnings"]


def test_the_text_is_safe_for_a_terminal_and_the_sheet_shows_the_labels(tmp_path, capsys):
    data = write_coco(tmp_path / "data", ORDINARY[1:2], classes=("cell", "Cell", "a\x1b[2J"))
    run(data, "--sheet", tmp_path / "sheet.png")
    text = capsys.readouterr().out
    assert "\x1b" not in text
    assert "'cell' and 'Cell' are separate classes" in text
    assert "No problems in the files." in text
    sheet = np.asarray(Image.open(tmp_path / "sheet.png")).astype(int)
    vivid = np.argwhere(np.ptp(sheet, axis=2) > 150)
    # The image is enlarged 7.5 times, beside a margin of 8 pixels.
    assert abs(vivid[:, 1].min() - (8 + 60 * 7.5)) < 3
    assert abs(vivid[:, 1].max() - (8 + 90 * 7.5)) < 3


def test_data_with_no_objects_still_gets_a_report(tmp_path, report_on):
    report = report_on(write_coco(tmp_path / "data", [[], []]))
    assert (report["images"], report["objects"], report["object_size"]) == (2, 0, None)
    assert "No training objects of: cell, 猫." in report["warnings"]


def test_mistaken_options_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="--sheet"):
        run(tmp_path, "--sheet", tmp_path / "labels.json")
    with pytest.raises(ConfigError, match="--val"):
        run(tmp_path, "--val", tmp_path)

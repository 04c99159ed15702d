import csv
import io
import itertools
import json

import numpy as np
import pytest

SIZE = {"original_width": 80, "original_height": 60}
RECTANGLE = {"x": 25, "y": 10, "width": 50, "height": 20}
URL = "/data/upload/4/5e2cfa6e-my_photo_1.png"


def task(*values, **more):
    results = [{"id": value.pop("id", n), "value": value, **SIZE} for n, value in enumerate(values)]
    return {"data": {"image": URL}, "annotations": [{"result": results, **more}]}


def brush(mask):
    """Runs of one repeated RGBA value, as the labelling page packs them."""
    values = np.repeat(mask.ravel() * 255, 4).tolist()
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    bits += "0" + "00" + "001" + "0" * 16  # Two values, spelled out.
    for value, run in itertools.groupby(values[2:]):
        bits += f"111{len(list(run)) - 1:016b}{value:08b}"
    return np.packbits([int(bit) for bit in bits]).tolist()


@pytest.fixture
def load(files):
    files.image("photos/my photo (1).png")
    return lambda document, name="export.json": files.load(files.text(name, document))


def test_shapes_are_percentages_and_rectangles_turn_about_their_corner(files, load):
    document = task(
        {**RECTANGLE, "rectanglelabels": ["a"]},
        {**RECTANGLE, "rotation": 90, "rectanglelabels": ["b"]},
        {"x": 50, "y": 50, "radiusX": 25, "radiusY": 10, "ellipselabels": ["c"]},
        {"id": "x", "points": files.square(0, 0, 50)},
        {"id": "x", "points": files.square(0, 0, 50), "labels": ["d"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["e"]},
        {"choices": ["sunny"]},
    )
    assert files.objects(load([document])) == [
        ("a", [6, 20, 18, 60], None),
        ("b", [6, 8, 46, 20], 480),
        ("c", [24, 20, 36, 60], pytest.approx(377, abs=6)),
        ("d", [0, 0, 30, 40], 1200),
    ]


def test_brush_strokes(load):
    mask = np.random.default_rng(0).random((60, 80)) < 0.3
    mask[0, 0] = False
    dataset = load([task({"format": "rle", "rle": brush(mask), "brushlabels": ["a"]})])
    np.testing.assert_array_equal(dataset.load_mask(0)[0][..., 0], mask)


def test_the_short_json_and_csv_exports(files, load):
    regions = [{**RECTANGLE, **SIZE, "rectanglelabels": ["a"]}]
    text = io.StringIO()
    csv.writer(text).writerows([["annotation_id", "image", "label"], [1, URL, json.dumps(regions)]])
    short = load([{"image": URL, "label": regions, "annotation_id": 1}])
    table = load(text.getvalue(), "export.csv")
    assert files.objects(short) == files.objects(table) == [("a", [6, 20, 18, 60], None)]


def test_an_empty_annotation_is_a_negative_but_a_skipped_task_is_left_out(files, load):
    skipped = {**task(was_cancelled=True), "data": {"image": "https://example.org/b.png?key=1"}}
    dataset = load([task(), skipped])
    assert (len(dataset), files.objects(dataset), dataset.problems.left_out) == (1, [], 1)


def test_the_ground_truth_wins_among_several_annotations(files, load):
    document = task({**RECTANGLE, "rectanglelabels": ["right"]}, ground_truth=True)
    document["annotations"] += task({**RECTANGLE, "rectanglelabels": ["wrong"]})["annotations"]
    assert load([document]).class_names == ["BG", "right"]

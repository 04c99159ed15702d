"""Whatever is done to an annotation file, it loads soundly or is refused with a message."""

import copy
import json
import random
import re

import pytest

from mrcnn_fpn.errors import DataError

RING = [[5, 5], [40, 8], [30, 45]]
SIZE = {"original_width": 80, "original_height": 60}
DOCUMENTS = {
    "coco": {
        "images": [{"id": 1, "file_name": "a.png", "height": 60, "width": 80}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "iscrowd": 0, "area": 9, **shape}
            for shape in (
                {"segmentation": [[5, 5, 40, 8, 30, 45]], "bbox": [5, 5, 35, 40]},
                {"segmentation": {"size": [60, 80], "counts": [70, 20, 4710]}},
                {"segmentation": {"size": [60, 80], "counts": "V2d0Vc4"}},
            )
        ],
    },
    "via": {
        "a": {
            "filename": "a.png",
            "regions": [
                {"shape_attributes": shape, "region_attributes": {"class": "cat"}}
                for shape in (
                    {"name": "ellipse", "cx": 9, "cy": 9, "rx": 5, "ry": 3, "theta": 1},
                    {
                        "name": "polyline",
                        "all_points_x": [1, 9, 9, 1],
                        "all_points_y": [1, 1, 9, 1],
                    },
                    {"name": "rect", "x": 1, "y": 1, "width": 5, "height": 5},
                )
            ],
        }
    },
    "labelme": {
        "imagePath": "a.png",
        "imageData": None,
        "imageHeight": 60,
        "imageWidth": 80,
        "shapes": [
            {"label": "cat", "shape_type": kind, "points": RING[:count], "group_id": 1}
            for kind, count in (("polygon", 3), ("circle", 2), ("rectangle", 2))
        ],
    },
    "label studio": [
        {
            "data": {"image": "a.png"},
            "annotations": [
                {
                    "result": [
                        {"id": n, **SIZE, "value": {**value, "labels": ["cat"]}}
                        for n, value in enumerate(
                            [
                                {"points": RING},
                                {"x": 1, "y": 1, "width": 9, "height": 9, "rotation": 5},
                                {"rle": [0, 0, 75, 0, 57, 27, 255, 250, 87, 255, 255]},
                            ]
                        )
                    ]
                }
            ],
        }
    ],
    "geojson": {
        "type": "FeatureCollection",
        "crs": None,
        "features": [
            {
                "type": "Feature",
                "geometry": {
                    "type": "MultiPolygon",
                    "coordinates": [[RING, [[9, 9], [20, 9], [20, 20]]]],
                },
                "properties": properties,
            }
            for properties in ({"objectType": "annotation"}, {"classification": {"name": "cat"}})
        ],
    },
}
TEXTS = {
    "a.xml": "<annotation><filename>a.png</filename><size><width>80</width><height>60</height>"
    "</size><object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax>"
    "<ymax>40</ymax></bndbox></object></annotation>",
    "cvat.xml": '<annotations><image name="a.png" width="80" height="60"><polygon label="cat" '
    'points="5,5;40,8;30,45"/><mask label="cat" rle="1, 4, 1" left="7" top="9" width="3" '
    'height="2"/><ellipse label="cat" cx="9" cy="9" rx="4" ry="3" rotation="9"/>'
    "</image></annotations>",
    "via.csv": 'filename,region_shape_attributes,region_attributes\na.png,"{""name"":""circle"",'
    '""cx"":9,""cy"":9,""r"":5}","{}"\n',
    "a.txt": "0 0.5 0.5 0.2 0.2\n0 0.1 0.1 0.9 0.2 0.5 0.8\n",
    "data.yaml": "path: .\ntrain: images\nval: [b.txt]\nnames:\n  0: cat\n",
}
VALUES = [None, True, -1, 0, 0.5, 1e8, -1e8, 10**30, 10**400, float("inf"), float("nan")]
VALUES += ["", "x", "7", "\0", [], [[]], [1], [[1, 2]], {}, {"a": 1}]
WORDS = ["", "-1", "0", "1e8", "9" * 30, "nan", "inf", "x", '"', "<", "[", "\n", "\0", ": ", "é"]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def loads_soundly(files):
    try:
        dataset = files.load()
        loaded = [dataset.load_instances(image_id) for image_id in dataset.image_ids]
    except DataError as error:
        message = str(error)
    else:
        for found in loaded:
            assert (found.boxes[:, :2] >= 0).all()
            assert (found.boxes[:, 2:] <= (60, 80)).all()
            assert (found.boxes[:, 2:] > found.boxes[:, :2]).all()
            assert all(m.area and m.box[2] <= 60 and m.box[3] <= 80 for m in found.masks if m)
        return True
    assert str(files.root) in message
    return False


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_mangled_json(files, kind):
    files.image("a.png")
    files.text("a.json", DOCUMENTS[kind])
    assert loads_soundly(files)
    rng, outcomes = random.Random(0), set()
    for _ in range(250):
        document = json.loads(json.dumps(DOCUMENTS[kind]))
        holder, key = rng.choice(list(places(document)))
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(VALUES))
        files.text("a.json", document)
        outcomes.add(loads_soundly(files))
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", TEXTS)
def test_mangled_text(files, name):
    files.image("a.png")
    if name == "data.yaml":
        files.text("a.txt", TEXTS["a.txt"])
    files.text(name, TEXTS[name])
    assert loads_soundly(files)
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        pieces = re.findall(r"[\w.]+|\W", TEXTS[name])
        pieces[rng.randrange(len(pieces))] = rng.choice(WORDS)
        files.text(name, "".join(pieces[: rng.choice([None] * 9 + [rng.randrange(len(pieces))])]))
        outcomes.add(loads_soundly(files))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "content",
    [b"[" * 100_000, b"\xff\xfe{\0}\0", b"", b'{"shapes": ' + b"9" * 10_000 + b"}"],
    ids=["deep", "utf-16", "empty", "long number"],
)
def test_hostile_json_is_refused(files, content):
    files.image("a.png")
    files.path("a.json").write_bytes(content)
    assert not loads_soundly(files)

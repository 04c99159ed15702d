import base64
import csv
import io
import json
import math

import pytest

from mrcnn_fpn.errors import DataError

CIRCLE = {"name": "circle", "cx": 40, "cy": 30, "r": 20}
SHAPES = [
    CIRCLE,
    {"name": "ellipse", "cx": 40, "cy": 30, "rx": 25, "ry": 4, "theta": math.pi / 4},
    {"name": "rect", "x": 5, "y": 6, "width": 10, "height": 20},
    {"name": "polygon", "all_points_x": [0, 10, 10, 0], "all_points_y": [0, 0, 5, 5]},
    {"name": "polyline", "all_points_x": [0, 9, 9, 0, 0], "all_points_y": [0, 0, 9, 9, 1]},
    {"name": "polyline", "all_points_x": [0, 9, 9, 30], "all_points_y": [0, 0, 9, 9]},
    {"name": "point", "cx": 1, "cy": 1},
]


def regions(shapes, attributes):
    pairs = zip(shapes, attributes, strict=True)
    return [{"shape_attributes": shape, "region_attributes": each} for shape, each in pairs]


def export(listed, **more):
    return {"a.png99": {"filename": "a.png", "size": 99, "regions": listed, **more}}


def table(listed, delimiter):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["#filename", "file_size", "region_shape_attributes", "region_attributes"])
    writer.writerows(["a.png", 99, *map(json.dumps, region.values())] for region in listed)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("two.json", export),
        ("one.json", lambda listed: export(dict(enumerate(listed)))),
        ("project.json", lambda listed: {"_via_img_metadata": export(listed)}),
        ("export.csv", lambda listed: table(listed, ",")),
        ("spreadsheet.csv", lambda listed: "A title\n\n" + table(listed, ";")),
    ],
)
def test_every_form_gives_the_same_shapes(files, name, write):
    files.image("a.png")
    files.text(name, write(regions(SHAPES, [{"animal": "cat"}] * 6 + [{"animal": "dog"}])))
    dataset = files.load()
    masks = dataset.load_mask(0)[0]
    areas = masks.sum(axis=(0, 1)).tolist()
    assert areas[:2] == pytest.approx([1257, math.pi * 100], rel=0.03)
    assert areas[2:] == [200, 50, 81]
    assert masks[45, 55, 1], "theta turns clockwise on the screen"
    assert not masks[15, 55, 1]
    assert dataset.load_instances(0).masks[2] is None
    assert dataset.class_names == ["BG", "cat"]
    assert dataset.problems.dropped == 2


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ([{}, {}], ["object", "object"]),
        ([{"name": "cat"}, {"name": " dog\n"}], ["cat", "dog"]),
        ([{"name": "cell 1"}, {"name": "cell 2"}], ["object", "object"]),
        ([{"name": "Tom", "Class": "cat"}, {"name": "Rex", "class": "dog"}], ["cat", "dog"]),
        ([{"kind": {"cat": True}}, {"kind": {"dog": True, "cat": False}}], ["cat", "dog"]),
        ([{"cat": "yes"}, {"dog": "yes", "occluded": "yes"}], ["cat", "dog"]),
        ([{"label": "cat"}, {"label": ""}], ["cat", "object"]),
        ([{"name": "blurred"}, {}], ["object", "object"]),
    ],
)
def test_the_class_is_found_among_the_attributes(files, attributes, expected):
    files.image("a.png")
    files.text("via.json", export(regions(SHAPES[:2], attributes)))
    assert [name for name, *_ in files.objects(files.load())] == expected


def test_two_possible_class_attributes_must_be_chosen_between(files):
    files.image("a.png")
    files.text("via.json", export(regions([CIRCLE], [{"animal": "cat", "colour": "red"}])))
    with pytest.raises(DataError, match="'animal', 'colour'"):
        files.load()
    assert files.load(class_attribute="colour").class_names == ["BG", "red"]


def test_an_unknown_shape_or_class_is_an_error(files):
    files.image("a.png")
    files.text("via.json", export(regions([{"name": "star"}], [{}])))
    with pytest.raises(DataError, match=r"a\.png: region 1: the shape 'star'"):
        files.load()
    listed = export(regions([CIRCLE], [{"class": "cow"}]))
    menu = {"region": {"class": {"type": "dropdown", "options": {"cat": "", "dog": ""}}}}
    files.text("via.json", {"_via_img_metadata": listed, "_via_attributes": menu})
    with pytest.raises(DataError, match="'cow' is not among"):
        files.load()
    files.text("via.json", listed)
    with pytest.raises(DataError, match="class 'cow'"):
        files.load(classes=["cat"])


def test_an_embedded_image_is_used_when_there_is_no_file(files):
    picture = files.image("a.png")
    data = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
    picture.unlink()
    files.text("via.json", export(regions([CIRCLE], [{}]), base64_img_data=data))
    assert files.load().load_image(0).shape == (60, 80, 3)

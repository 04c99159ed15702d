"""CVAT's XML and Pascal VOC."""

import numpy as np
import pytest

from mrcnn_fpn.data.loading import load_dataset, load_splits
from mrcnn_fpn.errors import DataError

BOX = 'xtl="20" ytl="25" xbr="60" ybr="35"'


def cvat(shapes, name="a.png", more=""):
    return f'<image name="{name}" width="80" height="60" {more}>{shapes}</image>'


def voc(*names, more=""):
    box = "<bndbox><xmin>10</xmin><ymin>5.5</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    objects = "".join(f"<object>{part}<name>{name}</name>{more}{box}</object>" for name in names)
    size = "<size><width>0</width><height>0</height></size>"
    return f"<annotation><filename>old</filename>{size}{objects}</annotation>"


def test_cvat_shapes(files):
    files.image("images/a.png")
    shapes = f"""<tag label="day"/><box label="a" {BOX}/><box label="b" {BOX} rotation="90"/>
        <ellipse label="c" cx="40" cy="30" rx="20" ry="10" rotation="90"/>
        <mask label="d" rle="1, 4, 1" left="7" top="9" width="3" height="2"/>
        <polygon label="e" points="0,0;4,0;4,4;0,4" group_id="2"/>
        <polygon label="e" points="6,0;8,0;8,2;6,2" group_id="2"/>"""
    files.text("annotations.xml", f"<annotations>{cvat(shapes)}</annotations>")
    dataset = files.load()
    assert files.objects(dataset) == [
        ("a", [25, 20, 35, 60], None),
        ("b", [10, 35, 50, 45], 400),
        ("c", [10, 30, 50, 50], pytest.approx(628, abs=6)),
        ("d", [9, 7, 11, 10], 4),
        ("e", [0, 0, 4, 8], 20),
    ]
    assert dataset.load_instances(0).masks[3].pixels.tolist() == [[0, 1, 1], [1, 1, 0]]


def test_a_cvat_project_has_a_folder_for_each_subset(files):
    files.image("images/Train/a.png", "images/Validation/a.png")
    images = [
        cvat(f'<box label="{s}" {BOX}/>', more=f'subset="{s}"') for s in ("Validation", "Train")
    ]
    files.text("annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    for side, subset in zip(load_splits(files.root), ("Train", "Validation"), strict=True):
        assert subset in side.image_name(0)
        assert files.objects(side)[0][0] == subset


def test_cvat_tracks_give_objects_on_the_frames_that_they_are_in(files):
    files.image(*(f"images/frame_00000{n}.PNG" for n in range(3)))
    boxes = f'<box frame="1" outside="0" {BOX}/><box frame="2" outside="1" {BOX}/>'
    files.text("annotations.xml", f'<annotations><track label="car">{boxes}</track></annotations>')
    dataset = files.load()
    assert [len(dataset.load_instances(i)) for i in dataset.image_ids] == [0, 1, 0]


@pytest.fixture
def challenge(files):
    for name in "abcd":
        files.image(f"JPEGImages/{name}.jpg")
        files.text(f"Annotations/{name}.xml", voc("cat" if name == "a" else "dog"))
    for split, names in {"train": "ab", "val": "c", "trainval": "abc", "test": "d"}.items():
        files.text(f"ImageSets/Main/{split}.txt", "\r\n".join(names))
    files.text("ImageSets/Main/cat_train.txt", "a 1\nb -1\n")
    return files


def test_voc_splits_by_name_or_by_their_list(challenge):
    files = challenge
    train, val = load_splits(files.root)
    assert (files.names(train), files.names(val)) == (["a", "b"], ["c"])
    assert files.names(files.load("", "trainval")) == ["a", "b", "c"]
    for test in (files.load("", "test"), load_dataset(files.root / "ImageSets/Main/test.txt")):
        assert files.names(test) == ["d"]
        assert test.class_names == ["BG", "cat", "dog"]
        assert files.objects(test) == [("dog", [5.5, 10, 20, 30], None)]
        assert not test.has_masks


def test_voc_difficult_objects_are_neither_hits_nor_misses(challenge):
    challenge.text("Annotations/a.xml", voc("cat", more="<difficult>1</difficult>"))
    assert challenge.load().load_instances(0).crowd.tolist() == [True]


def test_voc_object_masks_follow_the_order_of_the_objects(challenge):
    ids = np.zeros((60, 80), np.uint8)
    ids[:5, :5], ids[:2, :2], ids[9:12, 9:12] = 255, 2, 1
    challenge.image("SegmentationObject/a.png", pixels=ids)
    challenge.text("Annotations/a.xml", voc("owl", "cat"))
    expected = [("owl", [9, 9, 12, 12], 9), ("cat", [0, 0, 2, 2], 4)]
    assert challenge.objects(challenge.load()) == expected


def test_entities_are_refused_not_expanded(files):
    files.image("a.png")
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    files.text("a.xml", f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{levels}]>{voc("&e12;")}')
    with pytest.raises(DataError, match=r"a\.xml: it declares XML entities"):
        files.load()

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as reference

from mrcnn_fpn.data import annotated
from mrcnn_fpn.data.loading import load_dataset, load_splits
from mrcnn_fpn.data.problems import DataWarning
from mrcnn_fpn.data.readers import coco as reader
from mrcnn_fpn.errors import DataError

SQUARE = [[10, 20, 30, 20, 30, 30, 10, 30]]


def coco(*annotations, images=("a.png",), categories=((1, "cat"),)):
    return {
        "images": [
            {"id": n, "file_name": name, "height": 60, "width": 80} for n, name in enumerate(images)
        ],
        "categories": [{"id": number, "name": name} for number, name in categories],
        "annotations": [
            {"id": n, "image_id": 0, "category_id": categories[0][0], **annotation}
            for n, annotation in enumerate(annotations)
        ],
    }


@pytest.fixture
def load(files):
    files.image("a.png")

    def write_and_load(document, **options):
        return files.load(files.text("labels.json", document), **options)

    return write_and_load


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_polygons_and_both_kinds_of_rle_equal_the_reference_decoding(load):
    parts = [[5.5, 5.2, 30.1, 8, 12, 25.7], [50, 40, 70, 41, 60, 55]]
    ring = np.zeros((60, 80), np.uint8, order="F")
    ring[10:40, 20:50], ring[20:30, 30:40] = 1, 0
    packed = {"size": [60, 80], "counts": reference.encode(ring)["counts"].decode()}
    listed = {"size": [60, 80], "counts": [70, 20, 40, 100, 4570]}
    document = coco(
        {"segmentation": parts}, {"segmentation": packed}, {"segmentation": listed, "iscrowd": 1}
    )
    masks, class_ids = load(document).load_mask(0)
    expected = [
        reference.decode(reference.merge(reference.frPyObjects(parts, 60, 80))),
        ring,
        reference.decode(reference.frPyObjects(listed, 60, 80)),
    ]
    np.testing.assert_array_equal(masks, np.stack(expected, axis=-1))
    assert class_ids.tolist() == [1, 1, -1]


def test_id_zero_is_a_class_and_splits_agree_by_name(files):
    files.image("train/a.png", "val/b.png")
    classes = ((90, "owl"), (0, "cat"), (7, "dog"))
    files.text("train/x.json", coco({"segmentation": SQUARE, "category_id": 0}, categories=classes))
    files.text(
        "val/x.json", coco({"segmentation": SQUARE}, images=["b.png"], categories=[(1, "owl")])
    )
    train, val = load_splits(files.root)
    assert train.class_names == val.class_names == ["BG", "cat", "dog", "owl"]
    assert train.category_ids == [0, 0, 7, 90]
    assert train.load_mask(0)[1].tolist() == [1]
    assert val.load_mask(0)[1].tolist() == [3]
    assert train.map_source_class_id("coco.90") == 3


def test_text_ids_and_repeated_annotation_ids_load_each_object_once(files, load):
    files.image("img/b.png")
    document = coco(
        *[{"id": 5, "bbox": [n, 2, 9, 9]} for n in range(3)], images=["a.png", "img\\b.png"]
    )
    document["images"][0]["id"] = "first"
    for record, image_id in zip(document["annotations"], ["first", "1", 1], strict=True):
        record["image_id"] = image_id
    dataset = load(document)
    assert [dataset.load_instances(i).boxes[:, 1].tolist() for i in (0, 1)] == [[0], [1, 2]]
    assert not dataset.has_masks


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"segmentation": SQUARE, "image_id": 9}, "image_id 9 is not in"),
        ({"segmentation": SQUARE, "category_id": 9}, "category_id 9 is not in"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "annotation 0: its polygon"),
        ({"segmentation": [[1, 2, 30, 4, 5, float("nan")]]}, "not a number"),
        ({"segmentation": {"size": [80, 60], "counts": [4800]}}, "60 x 80 pixels.* 80 x 60"),
        ({"segmentation": {"size": [60, 80], "counts": [10, 10**9]}}, "do not add up"),
        ({"bbox": [1, 2, 3]}, "bbox"),
        ({}, "neither"),
    ],
)
def test_faults_name_the_file_and_cause(load, annotation, message):
    with pytest.raises(DataError, match=f"labels.json.*{message}"):
        load(coco(annotation))


def test_objects_without_area_are_dropped_with_a_warning_and_the_rest_keep_their_class(files):
    files.image("a.png")
    document = coco(
        {"segmentation": [[1, 1, 9, 9]], "bbox": [1, 1, 8, 8]},
        {"bbox": [5, 5, 0, 9]},
        {"segmentation": [[100, 5, 120, 5, 120, 30]]},
        {"segmentation": {"size": [60, 80], "counts": [4800]}},
        {"segmentation": [[-9, -9, 80, -9, 80, 5, -9, 5]], "category_id": 2},
        categories=((1, "cat"), (2, "dog")),
    )
    with pytest.warns(DataWarning, match="a.png, annotation"):
        dataset = load_dataset(files.text("labels.json", document))
    assert files.objects(dataset) == [("dog", [0, 0, 5, 80], 400)]
    assert dataset.problems.dropped == 4


def test_declared_boxes_and_areas_are_kept_unless_the_mask_contradicts_them(files, load):
    right = {"segmentation": SQUARE, "bbox": [10.25, 20, 19.5, 10], "area": 190.5}
    dataset = load(coco(right, {**right, "bbox": [10, 20, 30, 30]}))
    assert [box for _, box, _ in files.objects(dataset)] == [
        [20, 10.25, 30, 29.75],
        [20, 10, 30, 30],
    ]
    assert dataset.load_instances(0).areas.tolist() == [190.5, 190.5]


def test_cvat_brush_masks_are_objects_not_crowds(load):
    rle = {"size": [60, 80], "counts": [70, 20, 4710]}
    document = coco({"segmentation": rle, "iscrowd": 1, "attributes": {"occluded": False}})
    assert load(document).load_mask(0)[1].tolist() == [1]


def test_roboflow_placeholder_is_not_a_class(load):
    document = coco({"segmentation": SQUARE}, categories=((1, "cat"), (0, "pets")))
    document["categories"][0]["supercategory"] = "pets"
    document["categories"][1]["supercategory"] = "none"
    assert load(document).class_names == ["BG", "cat"]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_labels_belong_to_the_upright_view_of_a_turned_photograph(files, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.new("RGB", (60, 80) if orientation > 4 else (80, 60)).save(files.path("a.jpg"), exif=exif)
    document = coco({"segmentation": SQUARE}, images=["a.jpg"])
    dataset = files.load(files.text("labels.json", document))
    assert dataset.load_image(0).shape[:2] == dataset.load_mask(0)[0].shape[:2] == (60, 80)
    document["images"][0].update(height=80, width=60)
    with pytest.raises(DataError, match=r"80 x 60 pixels.* 60 x 80"):
        files.load(files.text("labels.json", document))


def test_a_byte_order_mark_changes_nothing(files, load):
    document = coco({"segmentation": SQUARE}, categories=[(1, "猫")])
    assert files.objects(load("\ufeff" + json.dumps(document))) == [("猫", [20, 10, 30, 30], 200)]


def test_a_large_file_is_checked_as_its_images_load(files, load, monkeypatch):
    for module in (annotated, reader):
        monkeypatch.setattr(module, "CHECKED_ON_OPENING", 1)
    files.image("b.png", pixels=np.zeros((9, 9), np.uint8))
    dataset = load(
        coco({"segmentation": SQUARE}, {"bbox": [1, 1, 0, 0]}, images=["a.png", "b.png"])
    )
    assert not dataset.problems
    assert files.objects(dataset) == files.objects(dataset) == [("cat", [20, 10, 30, 30], 200)]
    assert dataset.problems.dropped == 1
    with pytest.raises(DataError, match=r"b\.png is 9 x 9"):
        dataset.load_image(1)

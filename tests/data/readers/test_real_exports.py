"""Real files from each labelling program, against the counts published with them."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO

from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.data.loading import load_dataset, load_splits
from mrcnn_fpn.errors import DataError

# Images, objects, and shapes dropped for having no area.
COUNTS = {
    "exports/coco_rle_1": (2, 50, 0),
    "exports/cvat_coco_1": (4, 23, 0),
    "exports/cvat_xml_1": (4, 23, 2),
    "exports/geojson_1": (1, 43, 0),
    "exports/labelimg_voc_1": (4, 6, 0),
    "exports/labelme_1": (3, 12, 0),
    "exports/labelme_imagedata_1": (2, 15, 0),
    "exports/labelme_shapes_1": (2, 9, 3),
    "exports/labelstudio_1": (2, 6, 0),
    "exports/makesense_1": (3, 50, 0),
    "exports/roboflow_coco_1": (4, 16, 0),
    "exports/via1_1": (3, 7, 5),
    "exports/via2_1": (4, 40, 2),
    "exports/via2_project_1": (3, 12, 0),
    "exports/yolo_seg_1": (4, 4, 0),
    "balloon/val": (13, 50, 0),
    "nuclei/kaggle_layout": (4, 527, 0),
}


@pytest.mark.parametrize("name", COUNTS)
def test_true_counts(shared, name):
    dataset = load_dataset(shared / "data" / name)
    objects = sum(len(dataset.load_mask(i)[1]) for i in dataset.image_ids)
    assert (len(dataset), objects, dataset.problems.dropped) == COUNTS[name]


@pytest.mark.parametrize("name", ["labelstudio_polygons_1", "qupath_1"])
def test_exports_without_their_images_say_so(shared, name):
    with pytest.raises(DataError, match=r"the image .* is missing"):
        load_dataset(shared / "data/exports" / name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_masks_and_boxes_equal_the_reference(shared):
    path = shared / "data/coco/annotations/instances_val2017.json"
    dataset, reference = load_dataset(path), COCO(path)
    for image_id, info in enumerate(dataset.image_info):
        found = dataset.load_instances(image_id)
        records = reference.imgToAnns[info["id"]]
        for mask, box, record in zip(found.masks, found.boxes, records, strict=True):
            expected = reference.annToMask(record)
            assert mask.area == np.count_nonzero(expected)
            assert (mask.pixels == expected[mask.window]).all()
            x, y, width, height = record["bbox"]
            assert box.tolist() == pytest.approx([y, x, y + height, x + width], abs=0.02)


def test_label_studio_polygons_match_their_authors_rendering(shared, files):
    folder = shared / "data/exports/labelstudio_polygons_1"
    tasks = json.loads((folder / "exported.json").read_text())
    files.image(*(task["file_upload"] for task in tasks), pixels=np.zeros((720, 1280), np.uint8))
    dataset = files.load(files.text("export.json", tasks))
    for image_id, task in enumerate(tasks):
        ours = dataset.load_mask(image_id)[0].any(axis=2)
        theirs = read_image(folder / f"masks/{task['file_upload']}_mask.png").any(axis=2)
        assert (ours & theirs).sum() > 0.85 * ours.sum()


def test_bccd_splits(shared):
    assert [len(side) for side in load_splits(shared / "data/bccd")] == [205, 87]

"""Every COCO figure against pycocotools."""

import copy
import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mrcnn_fpn import evaluate, load_dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.evaluation import Scorer
from mrcnn_fpn.inference.results import Result
from tests.evaluation.scenes import Replay

# pycocotools' own decoder predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZES = ("small", "medium", "large")
FIGURES = ["ap", "ap50", "ap75", *(f"ap_{s}" for s in SIZES)]
FIGURES += ["ar1", "ar10", "ar", *(f"ar_{s}" for s in SIZES)]


def index(content):
    coco = COCO()
    coco.dataset = content
    coco.createIndex()
    return coco


def reference(coco, detections, kind):
    if kind == "mask":  # With a box present, it would take a detection's size from the box.
        detections = [{k: v for k, v in d.items() if k != "bbox"} for d in detections]
    found = coco.loadRes(copy.deepcopy(detections))
    run = COCOeval(copy.deepcopy(coco), found, {"box": "bbox", "mask": "segm"}[kind])
    run.evaluate()
    run.accumulate()
    run.summarize()
    return [None if value < 0 else value for value in run.stats]


def ours(coco, detections, kind):
    categories = [None, *sorted(coco.cats)]

    def parts(records):
        masks = None
        if kind == "mask":
            masks = [BoxMask.tight(coco.annToMask(r)) for r in records]
        xywh = np.array([r.get("bbox", [0, 0, 1, 1]) for r in records]).reshape(-1, 4)
        boxes = np.hstack([xywh[:, 1::-1], xywh[:, 1::-1] + xywh[:, :1:-1]]).astype("f4")
        return boxes, np.array([categories.index(r["category_id"]) for r in records], "i4"), masks

    scorer = Scorer([str(c) for c in categories], max_detections=100)
    for image_id, image in sorted(coco.imgs.items()):
        shape, true = (image["height"], image["width"]), coco.imgToAnns[image_id]
        boxes, ids, masks = parts(true)
        crowd = np.array([r["iscrowd"] for r in true], bool)
        areas = np.array([r["area"] for r in true], float)
        truth = Instances(shape, boxes, ids, crowd, masks or [None] * len(true), areas)
        found = [d for d in detections if d["image_id"] == image_id]
        boxes, ids, masks = parts(found)
        scores = np.array([d["score"] for d in found], "f4")
        scorer.add(truth, Result(shape, boxes, ids, scores, masks, scorer.class_names))
    metrics = scorer.metrics()
    return [metrics[f"{kind}_{name}"] for name in FIGURES]


def random_case(seed, side=160):
    """Crowded images with tied scores, tied overlaps, crowds, and areas on the size limits."""
    rng = np.random.default_rng(seed)

    def record(image_id, category, box):
        x, y, w, h = (int(v) for v in box)
        pixels = np.zeros((side, side), np.uint8, order="F")
        pixels[y : y + h, x : x + w] = 1
        pixels[y : y + h // rng.integers(2, 40), x : x + w // 2] = 0
        ids = {"image_id": image_id, "category_id": int(category)}
        return {**ids, "bbox": [x, y, w, h], "segmentation": coco_mask.encode(pixels)}

    true, found = [], []
    for image_id in range(1, 6):
        for _ in range(rng.integers(2 * (image_id == 1), 14)):
            box = np.r_[4 * rng.integers(1, 10, 2), rng.choice([12, 32, 40, 96, 104], 2)]
            category, crowd = rng.integers(1, 4), int(rng.random() < 0.15)
            one = record(image_id, category, box)
            area = float(coco_mask.area(one["segmentation"]))
            true.append({**one, "id": len(true) + 1, "iscrowd": crowd, "area": area})
            for _ in range(rng.integers(not found, 4)):
                guess = category if rng.random() < 0.8 else rng.integers(1, 5)
                one = record(image_id, guess, box + 2 * rng.integers(-2, 3, 4))
                found.append({**one, "score": rng.integers(1, 9) / 8})
        found.append({**record(image_id, 1, [100, 100, 30, 50]), "score": 0.5})
    images = [{"id": i, "height": side, "width": side} for i in range(1, 6)]
    categories = [{"id": i} for i in range(1, 5)]
    return index(
        {"info": {}, "images": images, "categories": categories, "annotations": true}
    ), found


@pytest.mark.parametrize("kind", ["box", "mask"])
@pytest.mark.parametrize("seed", range(12))
def test_figures_equal_pycocotools_on_random_scenes(seed, kind):
    coco, found = random_case(seed)
    assert ours(coco, found, kind) == pytest.approx(reference(coco, found, kind), abs=1e-9)


# What pycocotools 2.0.11 prints for the COCO API's example results, in millionths.
PUBLISHED = {
    "box": "504581 696973 572982 585626 519400 501398 386813 593680 595353 639811 566421 564291",
    "mask": "319545 562288 298927 387374 310183 326934 268230 415449 416839 469450 376759 381472",
}


@pytest.mark.parametrize(("kind", "word"), [("box", "bbox"), ("mask", "segm")])
def test_figures_equal_the_coco_api_example(shared, kind, word):
    folder = shared / "data" / "cocoapi_results"
    found = json.loads((folder / f"instances_val2014_fake{word}100_results.json").read_text())
    expected = [int(value) / 1e6 for value in PUBLISHED[kind].split()]
    figures = ours(COCO(folder / "instances_val2014_100.json"), found, kind)
    assert figures == pytest.approx(expected, abs=1e-6)


def test_evaluating_a_loaded_coco_folder_equals_pycocotools_on_its_file(shared):
    folder = shared / "data" / "coco"
    dataset, rng = load_dataset(folder, split="val"), np.random.default_rng(0)
    results, found = {}, []
    for i in dataset.image_ids:
        truth, image_id = dataset.load_instances(i), dataset.image_info[i]["id"]
        masks = [BoxMask.tight(m.pixels[rng.integers(4) :], m.top, m.left) for m in truth.masks]
        boxes = np.array([mask.box for mask in masks], "f4").reshape(-1, 4)
        scores = rng.integers(1, 9, len(truth)).astype("f4") / 8
        results[image_id] = Result(truth.shape, boxes, truth.class_ids, scores, masks, [])
        for mask, class_id, score in zip(masks, truth.class_ids, scores, strict=True):
            y1, x1, y2, x2 = mask.box
            outline = coco_mask.frPyObjects(mask.rle(truth.shape), *truth.shape)
            ids = {"image_id": image_id, "category_id": dataset.category_ids[class_id]}
            box = [x1, y1, x2 - x1, y2 - y1]
            found.append({**ids, "score": score, "bbox": box, "segmentation": outline})
    model = Replay([], dataset.class_names)
    model.detect_each = lambda images, min_confidence: (results[i] for i in sorted(results))
    metrics = evaluate(model, dataset)
    coco = COCO(folder / "annotations" / "instances_val2017.json")
    for kind in ("box", "mask"):
        figures = [metrics[f"{kind}_{name}"] for name in FIGURES]
        assert figures == pytest.approx(reference(coco, found, kind), abs=1e-6)

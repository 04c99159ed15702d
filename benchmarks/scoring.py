"""Time box and mask scoring beside pycocotools, on generated scenes with COCO's proportions.

Each side starts from its own form of the same objects: box-sized masks, or run lengths.
"""

import argparse
import contextlib
import io
import time
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.evaluation import Scorer
from mrcnn_fpn.inference.results import Result

SHAPE = (480, 640)


def scene(
    rng: np.random.Generator, names: list[str], objects: int, detections: int
) -> tuple[Instances, Result]:
    """Discs, and detections that stray from them; those that stray further score less."""
    sides = np.exp(rng.uniform(np.log(12), np.log(250), objects))
    corners = rng.random((objects, 2)) * (np.array(SHAPE) - sides[:, None])
    class_ids = rng.integers(1, len(names), objects, np.int32)
    truth = Instances.from_masks(SHAPE, list(map(disc, corners, sides)), class_ids)
    source, stray = rng.integers(objects, size=detections), rng.random(detections)
    shifts = rng.normal(size=(detections, 2)) * (0.3 * stray * sides[source])[:, None]
    masks = list(map(disc, corners[source] + shifts, sides[source]))
    others = rng.integers(1, len(names), detections, np.int32)
    guesses = np.where(rng.random(detections) < 0.6, class_ids[source], others)
    scores = (1 - 0.95 * stray).astype(np.float32)
    boxes = np.array([mask.box for mask in masks], np.float32)
    return truth, Result(SHAPE, boxes, guesses, scores, masks, names)


def disc(corner: np.ndarray, side: float) -> BoxMask:
    size = int(side)
    squares = (np.arange(size, dtype=np.float32) - (size - 1) / 2) ** 2
    top, left = np.clip(corner, 0, np.array(SHAPE) - size).astype(int).tolist()
    return BoxMask(top, left, squares + squares[:, None] <= size**2 / 4)


def record(image_id: int, mask: BoxMask, class_id: int) -> dict[str, Any]:
    y1, x1, y2, x2 = mask.box
    return {
        "image_id": image_id,
        "category_id": int(class_id),
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "segmentation": coco_mask.frPyObjects(mask.rle(SHAPE), *SHAPE),
        "area": mask.area,
        "iscrowd": 0,
    }


def index(images: int, classes: int, records: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i, "height": SHAPE[0], "width": SHAPE[1]} for i in range(images)],
        "categories": [{"id": i} for i in range(1, classes + 1)],
        "annotations": [{**one, "id": i} for i, one in enumerate(records, 1)],
    }
    coco.createIndex()
    return coco


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("images", 5000), ("classes", 80), ("objects", 7), ("detections", 30)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    rng, names = np.random.default_rng(0), [str(i) for i in range(args.classes + 1)]

    # Processor time, so that other work on the machine counts against neither side.
    scorer, ours, true, found = Scorer(names, max_detections=100), 0.0, [], []
    for image_id in range(args.images):
        truth, result = scene(rng, names, args.objects, args.detections)
        start = time.process_time()
        scorer.add(truth, result)
        ours += time.process_time() - start
        true += [record(image_id, *one) for one in zip(truth.masks, truth.class_ids, strict=True)]
        for *one, score in zip(result.box_masks, result.class_ids, result.scores, strict=True):
            found.append({**record(image_id, *one), "score": float(score)})
    start = time.process_time()
    metrics = scorer.metrics()
    ours += time.process_time() - start
    print(f"mrcnn_fpn    {ours:5.1f} s  box AP {metrics.box_ap:.6f}  mask AP {metrics.mask_ap:.6f}")

    figures = []
    with contextlib.redirect_stdout(io.StringIO()):
        both = [index(args.images, args.classes, records) for records in (true, found)]
        start = time.process_time()
        for kind in ("bbox", "segm"):
            run = COCOeval(*both, kind)
            run.evaluate()
            run.accumulate()
            run.summarize()
            figures.append(run.stats[0])
        theirs = time.process_time() - start
    print(f"pycocotools  {theirs:5.1f} s  box AP {figures[0]:.6f}  mask AP {figures[1]:.6f}")


if __name__ == "__main__":
    main()

"""Time `draw_instances`: 300 objects, with labels, on a 2,000 × 2,000 image."""

import argparse
import statistics
import time

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.visualize import draw_instances

SIDE = 2000


def discs(rng: np.random.Generator, count: int, smallest: int, largest: int) -> Result:
    masks = []
    for side in rng.integers(smallest, largest, count).tolist():
        offsets = np.arange(side) - (side - 1) / 2
        top, left = rng.integers(0, SIDE - side, 2).tolist()
        masks.append(BoxMask(top, left, np.hypot(offsets, offsets[:, None]) <= side / 2))
    boxes = np.array([mask.box for mask in masks], np.float32)
    class_ids, scores = rng.integers(1, 6, count, np.int32), rng.random(count, np.float32)
    names = ["BG", "cell", "nucleus", "platelet", "debris", "bubble"]
    return Result((SIDE, SIDE), boxes, class_ids, scores, masks, names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=300)
    count = parser.parse_args().objects
    rng = np.random.default_rng(0)
    rgb = rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    deep = rng.integers(0, 4096, (SIDE, SIDE), np.uint16)
    cases = [
        ("8-bit RGB", rgb, 20, 100),
        ("8-bit RGB", rgb, 100, 300),
        ("16-bit grey", deep, 20, 100),
    ]
    for name, image, smallest, largest in cases:
        times = []
        for _ in range(10):
            result = discs(rng, count, smallest, largest)
            start = time.perf_counter()
            draw_instances(image, result)
            times.append(1000 * (time.perf_counter() - start))
        print(
            f"{name}, objects of {smallest}-{largest} px: "
            f"median {statistics.median(times):.0f} ms, first call {times[0]:.0f} ms"
        )


if __name__ == "__main__":
    main()

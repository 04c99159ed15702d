"""Time and file size of each output format, for one large image full of round objects.

python benchmarks/writers.py --size 8000 --objects 20000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from skimage import draw

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference import writers
from mrcnn_fpn.inference.results import Result


def scene(size, count):
    """Ellipses 10 to 36 pixels across, apart from each other, on a noisy ground."""
    rng = np.random.default_rng(0)
    image, masks = rng.integers(0, 16, (size, size), np.uint8), []
    across = size // 40
    for cell in rng.choice(across**2, count, replace=False).tolist():
        pixels = np.zeros((40, 40), bool)
        pixels[draw.ellipse(20, 20, *rng.uniform(5, 18, 2), rotation=rng.uniform(0, 3))] = True
        masks.append(BoxMask.tight(pixels, 40 * (cell // across), 40 * (cell % across)))
        image[masks[-1].window][masks[-1].pixels] += 150
    boxes = np.array([mask.box for mask in masks], np.float32)
    scores = np.linspace(1, 0.7, count, dtype=np.float32)
    return image, Result(
        image.shape, boxes, np.ones(count, np.int32), scores, masks, ["BG", "cell"]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=8000)
    parser.add_argument("--objects", type=int, default=20000)
    args = parser.parse_args()
    image, result = scene(args.size, args.objects)
    named = [("image.tif", result)]
    jobs = {
        "coco.json": lambda path: writers.write_coco(path, named),
        "coco-polygons.json": lambda path: writers.write_coco(path, named, polygons=True),
        "objects.geojson": lambda path: writers.write_geojson(path, result),
        "labels.tif": lambda path: writers.write_labels(path, result),
        "measurements.csv": lambda path: writers.write_csv(path, writers.measure(result, image)),
        "picture.png": lambda path: writers.write_picture(path, result, image),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs.items():
            path, start = Path(folder, name), time.perf_counter()
            job(path)
            seconds, megabytes = time.perf_counter() - start, path.stat().st_size / 1e6
            print(f"{name:20} {seconds:6.2f} s {megabytes:7.1f} MB")


if __name__ == "__main__":
    main()

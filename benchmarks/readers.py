"""Time and peak memory of opening a COCO file the size of train2017, against pycocotools.

    python benchmarks/readers.py FOLDER [--images 118000 --objects 860000]

FOLDER gets the generated dataset (about 450 MB), and is reused if it already has one.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

OPENERS = {
    "pycocotools": ("from pycocotools.coco import COCO", "COCO(path)"),
    "mrcnn_fpn": ("from mrcnn_fpn import load_dataset", "load_dataset(path)"),
}
MEASURE = """
import resource, sys, time
path = sys.argv[1]
start = time.perf_counter()
{}
opened = {}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
LINKS_PER_FILE = 1000


def polygon(rng: np.random.Generator) -> dict[str, object]:
    """About as many vertices, and digits in each, as COCO's own."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(8, 48)))
    radius = rng.uniform(5, 100)
    centre = rng.uniform(radius, (640 - radius, 480 - radius))
    points = (centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])).round(2)
    box = np.r_[points.min(axis=0), np.ptp(points, axis=0)].round(2).tolist()
    return {"segmentation": [points.ravel().tolist()], "area": 3 * radius**2, "bbox": box}


def generate(path: Path, images: int, objects: int) -> None:
    rng = np.random.default_rng(0)
    pictures = path.parents[1] / "train2017"
    pictures.mkdir(parents=True)
    path.parent.mkdir()
    records = []
    for index in range(images):
        name = f"{index:012d}.jpg"
        if index % LINKS_PER_FILE == 0:
            original = pictures / name
            noise = rng.integers(0, 256, (12, 16, 3), np.uint8)
            Image.fromarray(noise).resize((640, 480)).save(original)
        else:
            os.link(original, pictures / name)
        address = f"http://images.example.org/train2017/{name}"
        records.append(
            {"license": 1, "file_name": name, "coco_url": address, "height": 480, "width": 640}
            | {"date_captured": "2013-11-14 11:18:45", "flickr_url": address, "id": index}
        )
    shapes = [json.dumps(polygon(rng), separators=(",", ":"))[:-1] for _ in range(5000)]
    categories = [{"id": n, "name": f"class {n}"} for n in range(1, 81)]
    with path.open("w") as file:
        file.write(json.dumps({"images": records, "categories": categories})[:-1])
        file.write(',"annotations":[')
        for index, image in enumerate(rng.integers(images, size=objects).tolist()):
            file.write(
                f'{"," if index else ""}{shapes[index % len(shapes)]},"iscrowd":0,'
                f'"image_id":{image},"category_id":{index % 80 + 1},"id":{index + 1}}}'
            )
        file.write("]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    args = parser.parse_args()
    path = args.folder / "annotations" / "instances_train2017.json"
    if not path.exists():
        generate(path, args.images, args.objects)
    print(f"{path.stat().st_size / 1e6:.0f} MB of JSON")
    for name, code in OPENERS.items():
        command = [sys.executable, "-c", MEASURE.format(*code), str(path)]
        seconds, megabytes = map(float, subprocess.check_output(command).split()[-2:])
        print(f"{name:12} {seconds:5.1f} s {megabytes:6.0f} MiB at peak")


if __name__ == "__main__":
    main()

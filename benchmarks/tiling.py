"""Tiled detection of a mosaic, against detecting the mosaic's parts one by one.

    python benchmarks/tiling.py nuclei.safetensors ../shared/data/nuclei/val --size 8000

DATA holds images/NAME.png and labels/NAME.png. The parts are its 256-pixel squares with ten
objects or more, drawn at random and turned. A black rim keeps one square's cut nuclei from
touching the next's. The mosaic is a tiled TIFF, read a window at a time.
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

from mrcnn_fpn import load_model
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.data.images import find_images, read_image, read_label_image
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.evaluation import MIN_SCORE, Scorer
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.tiles import plan_tiles

PART, LEAST_OBJECTS = 256, 10


def squares(data, rim):
    """([PART, PART, 3] pixels, [PART, PART] ids) for each square, in its four turns."""
    for path in find_images(data / "images"):
        pixels, ids = read_image(path), read_label_image(data / "labels" / path.name)
        pixels = np.broadcast_to(pixels, (*ids.shape, 3))
        for y, x in product(*(range(0, side - PART + 1, PART) for side in ids.shape)):
            window = slice(y, y + PART), slice(x, x + PART)
            if len(np.unique(ids[window])) > LEAST_OBJECTS:
                inside = np.pad(np.ones((PART - 2 * rim,) * 2, bool), rim)
                square = pixels[window] * inside[..., None], ids[window] * inside
                for turns in range(4):
                    yield tuple(np.rot90(array, turns).copy() for array in square)


def true_objects(shape, parts, layout):
    masks = []
    for (y, x), choice in layout.items():
        ids = parts[choice][1][: shape[0] - y, : shape[1] - x]
        for number, at in enumerate(ndimage.find_objects(ids), 1):
            if at:
                masks.append(BoxMask(y + at[0].start, x + at[1].start, ids[at] == number))
    return Instances.from_masks(shape, masks, [1] * len(masks))


def detect_parts(model, shape, parts, layout):
    @cache
    def detect(choice, height, width):
        return model.detect([parts[choice][0][:height, :width]], min_confidence=MIN_SCORE)[0]

    found = {
        (y, x): detect(choice, min(PART, shape[0] - y), min(PART, shape[1] - x))
        for (y, x), choice in layout.items()
    }
    return Result(
        shape,
        np.concatenate([r.boxes + np.float32([y, x, y, x]) for (y, x), r in found.items()]),
        np.concatenate([r.class_ids for r in found.values()]),
        np.concatenate([r.scores for r in found.values()]),
        [
            replace(mask, top=mask.top + y, left=mask.left + x)
            for (y, x), r in found.items()
            for mask in r.box_masks
        ],
        model.class_names,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=8000, help="the mosaic's side in pixels")
    parser.add_argument("--rim", type=int, default=8, help="black pixels around each square")
    parser.add_argument("--one-pass", action="store_true", help="also detect it with no tiles")
    add_settings(parser)
    args = parser.parse_args()

    shape, parts = (args.size, args.size), list(squares(args.data, args.rim))
    corners = list(product(range(0, args.size, PART), repeat=2))
    choices = np.random.default_rng(0).integers(len(parts), size=len(corners))
    layout = dict(zip(corners, choices.tolist(), strict=True))
    model = load_model(args.model, **parse_settings(args))
    plan = plan_tiles(shape, model.config)
    if plan is None:
        parser.error("this model takes a mosaic of this size in one pass; pass --set TILING=True")

    with tempfile.TemporaryDirectory() as folder:
        path, tiles = Path(folder, "mosaic.tif"), (parts[choice][0] for choice in choices)
        options = {"tile": (PART, PART), "compression": "zlib", "buffersize": 2**24}
        tifffile.imwrite(path, tiles, shape=(*shape, 3), dtype="uint8", bigtiff=True, **options)
        start = time.perf_counter()
        results = {"tiled": model.detect([path], min_confidence=MIN_SCORE)[0]}
        seconds = time.perf_counter() - start
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{args.size} pixels square in {len(plan.windows)} tiles of {plan.windows[0, 2]}: "
            f"{seconds:.1f} s ({seconds / args.size**2 * 1e6:.2f} s a megapixel), "
            f"peak memory {gigabytes:.2f} GiB",
            flush=True,
        )
        if args.one_pass:
            whole = load_model(args.model, **{**parse_settings(args), "TILING": False})
            results["one pass"] = whole.detect([path], min_confidence=MIN_SCORE)[0]
    results["parts"] = detect_parts(model, shape, parts, layout)

    truth = true_objects(shape, parts, layout)
    print(f"{'labels':10} count {len(truth):7,}")
    for name, result in results.items():
        scorer = Scorer(model.class_names)
        scorer.add(truth, result)
        count = np.count_nonzero(result.scores >= model.config.DETECTION_MIN_CONFIDENCE)
        print(f"{name:10} count {count:7,}  mask AP {scorer.metrics()['mask_ap']:.4f}")


if __name__ == "__main__":
    main()

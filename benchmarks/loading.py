"""Time the training loader on one thread: python benchmarks/loading.py DATA [--set KEY=VALUE]...

With no DATA, it times crops of a generated 8,192 x 8,192 tiled TIFF with 10,000 objects.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.batches import Loader
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.loading import load_dataset
from mrcnn_fpn.data.masks import BoxMask

SIDE = 8192
BATCHES = 200


class Mosaic(Dataset):
    """Four bands of 16-bit noise, too large for the loader's memory, with scattered discs."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        tile = np.random.default_rng(0).integers(2**16, size=(256, 256, 4), dtype=np.uint16)
        pixels = np.tile(tile, (SIDE // 256, SIDE // 256, 1))
        tifffile.imwrite(path, pixels, photometric="rgb", tile=(256, 256), compression="zstd")
        self.add_class("mosaic", 1, "disc")
        self.add_image("mosaic", 0, path)
        self.prepare()

    def load_instances(self, image_id: int) -> Instances:
        disc = np.hypot(*np.mgrid[-15:16, -15:16]) < 15.5
        corners = np.random.default_rng(0).integers(SIDE - len(disc), size=(10_000, 2)).tolist()
        masks = [BoxMask(top, left, disc) for top, left in corners]
        return Instances.from_masks((SIDE, SIDE), masks, [1] * len(masks))


def report(dataset: Dataset, settings: dict) -> None:
    config = Config(NUM_CLASSES=dataset.num_classes, WORKERS=0, **settings)
    with Loader(dataset, config) as loader:
        first_pass = -(-len(dataset) // config.BATCH_SIZE)
        for name, count in (("first pass", first_pass), ("afterwards", BATCHES)):
            start = time.perf_counter()
            objects = sum(int(next(loader)["valid"].sum()) for _ in range(count))
            seconds, examples = time.perf_counter() - start, count * config.BATCH_SIZE
            print(
                f"{name}: {1000 * seconds / examples:.1f} ms an example, "
                f"with {objects / examples:.0f} objects"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", metavar="DATA")
    add_settings(parser)
    args = parser.parse_args()
    if args.data:
        report(load_dataset(args.data), parse_settings(args))
        return
    with tempfile.TemporaryDirectory() as folder:
        mosaic = {"IMAGE_CHANNEL_COUNT": 4, "IMAGE_SCALE": 1, "TRAIN_CROP_SIZE": 512}
        report(Mosaic(Path(folder, "mosaic.tif")), mosaic | parse_settings(args))


if __name__ == "__main__":
    main()

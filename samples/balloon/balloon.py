"""Find balloons in photos, and turn everything else grey.

    python balloon.py train DATA --minutes 15
    python balloon.py evaluate DATA
    python balloon.py splash PHOTO... --out splashes

DATA holds train/ and val/, each with photos and a via_region_data.json, as in Matterport's
balloon_dataset.zip (labelled by Waleed Abdulla).
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from skimage.draw import polygon2mask

from mrcnn_fpn import evaluate, utils
from mrcnn_fpn import model as modellib
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.config import Config


class BalloonConfig(Config):
    """Sized for a laptop's CPU. With a GPU, try --set BACKBONE=resnet50 and larger images."""

    NAME = "balloon"
    NUM_CLASSES = 1 + 1

    BACKBONE = "resnet18"
    TOP_DOWN_PYRAMID_SIZE = 64
    FPN_CLASSIF_FC_LAYERS_SIZE = 256
    MASK_HEAD_SIZE = 48

    # The long side becomes 608 pixels. Training shrinks it further, which is quicker.
    IMAGE_RESIZE_MODE = "fit"
    IMAGE_MIN_DIM = IMAGE_MAX_DIM = 608
    RPN_ANCHOR_SCALES = (16, 32, 64, 128, 256)

    TRAIN_CROP_SIZE = 352
    AUGMENT_SCALE = (0.3, 1.0)
    AUGMENT_COLOR = 0.3
    POST_NMS_ROIS_TRAINING = 256
    TRAIN_ROIS_PER_IMAGE = 64
    ROI_POSITIVE_RATIO = 0.25
    WEIGHT_DECAY = 0.0
    # Balloons come in bunches.
    DETECTION_NMS_THRESHOLD = 0.5


class BalloonDataset(utils.Dataset):
    def load_balloon(self, folder: Path) -> None:
        self.add_class("balloon", 1, "balloon")
        for entry in json.loads((folder / "via_region_data.json").read_bytes()).values():
            # VIA 1 keeps regions in a dict, and VIA 2 in a list.
            regions = entry["regions"]
            regions = regions.values() if isinstance(regions, dict) else regions
            shapes = [region["shape_attributes"] for region in regions]
            polygons = [np.column_stack([s["all_points_y"], s["all_points_x"]]) for s in shapes]
            name = entry["filename"]
            self.add_image("balloon", image_id=name, path=folder / name, polygons=polygons)

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        polygons, size = self.image_info[image_id]["polygons"], self.image_size(image_id)
        masks = np.zeros((len(polygons), *size), bool)
        for mask, polygon in zip(masks, polygons, strict=True):
            # A pixel's centre lies half a pixel from its corner.
            mask[:] = polygon2mask(size, polygon - 0.5)
        return masks.transpose(1, 2, 0), np.ones(len(polygons), np.int32)


def balloons(folder: Path) -> BalloonDataset:
    dataset = BalloonDataset()
    dataset.load_balloon(folder)
    dataset.prepare()
    return dataset


def color_splash(image: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """An RGB image, grey outside its [H, W, N] masks."""
    grey = np.asarray(Image.fromarray(image).convert("L"))
    return np.where(masks.any(axis=-1, keepdims=True), image, grey[..., None])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["train", "evaluate", "splash"])
    parser.add_argument("paths", type=Path, nargs="+", help="DATA, or the photos to splash")
    parser.add_argument("--weights", help="a file; default: ImageNet to train, else the last run")
    parser.add_argument("--minutes", type=float, default=15, help="default: %(default)s")
    parser.add_argument("--logs", default="logs", help="where runs are kept")
    parser.add_argument("--out", type=Path, default=Path("splashes"))
    add_settings(parser)
    args = parser.parse_args(argv)
    config, data = BalloonConfig(**parse_settings(args)), args.paths[0]

    if args.command == "train":
        model = modellib.MaskRCNN(mode="training", config=config, model_dir=args.logs)
        model.load_weights(args.weights or model.get_imagenet_weights(), by_name=True)
        train, val = balloons(data / "train"), balloons(data / "val")
        model.train(train, val, config.LEARNING_RATE, layers="3+", minutes=args.minutes)
        print("Weights:", model.find_last())
        return

    model = modellib.MaskRCNN(mode="inference", config=config, model_dir=args.logs)
    model.load_weights(args.weights or model.find_last(), by_name=True)
    if args.command == "evaluate":
        print(evaluate(model, balloons(data / "val")))
        return
    args.out.mkdir(parents=True, exist_ok=True)
    for path in args.paths:
        image = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        splash = color_splash(image, model.detect([image])[0]["masks"])
        Image.fromarray(splash).save(target := args.out / f"{path.name}.splash.png")
        print("Wrote", target)


if __name__ == "__main__":
    main()

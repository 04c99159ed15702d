"""Outline cell nuclei, in the layout of the 2018 Data Science Bowl.

    python nucleus.py train stage1_train --minutes 15
    python nucleus.py detect stage1_test --out submission.csv

Each folder ID holds images/ID.png and, for training, one file for each nucleus in masks/.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

from mrcnn_fpn import model as modellib
from mrcnn_fpn import utils
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.config import Config
from mrcnn_fpn.inference.results import Result


class NucleusConfig(Config):
    """Sized for a laptop's CPU."""

    NAME = "nucleus"
    NUM_CLASSES = 1 + 1

    BACKBONE = "resnet18"
    TOP_DOWN_PYRAMID_SIZE = 64
    FPN_CLASSIF_FC_LAYERS_SIZE = 256
    MASK_HEAD_SIZE = 48

    # Nuclei are small: enlarge every image twice, train on crops, and detect on the whole.
    IMAGE_RESIZE_MODE = "crop"
    IMAGE_MIN_DIM = 256
    IMAGE_MIN_SCALE = 2.0
    RPN_ANCHOR_SCALES = (16, 32, 64, 128, 256)

    # Under a microscope no way is up.
    AUGMENT_TURNS = True
    AUGMENT_SCALE = (0.85, 1.2)
    AUGMENT_COLOR = 0.2
    POST_NMS_ROIS_TRAINING = 384
    TRAIN_ROIS_PER_IMAGE = 96
    ROI_POSITIVE_RATIO = 0.25
    DETECTION_NMS_THRESHOLD = 0.5


class NucleusDataset(utils.Dataset):
    def load_nuclei(self, folder: Path) -> None:
        self.add_class("nucleus", 1, "nucleus")
        for path in sorted(folder.glob("*/images/*.png")):
            self.add_image("nucleus", image_id=path.stem, path=path)

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        files = sorted(self.image_info[image_id]["path"].parents[1].glob("masks/*.png"))
        masks = [np.asarray(Image.open(file).convert("L")) > 0 for file in files]
        # Stacking fails if there are none: such an image is unlabelled, not empty.
        return np.stack(masks, axis=-1), np.ones(len(masks), np.int32)


def run_lengths(result: Result) -> list[str]:
    """The Bowl's "start length ..." for each nucleus: pixels count from 1, down the columns.

    Its rules allow no overlap, so a shared pixel goes to the higher score.
    """
    free, lines = np.ones(result.shape, bool), []
    for mask in result.box_masks:
        own = np.zeros(result.shape, bool)
        own[mask.window] = mask.pixels & free[mask.window]
        free &= ~own
        edges = np.flatnonzero(np.diff(own.ravel("F"), prepend=False, append=False))
        lines.append(" ".join(f"{start + 1} {end - start}" for start, end in edges.reshape(-1, 2)))
    return [line for line in lines if line]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["train", "detect"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", help="a file; default: ImageNet to train, else the last run")
    parser.add_argument("--minutes", type=float, default=15, help="default: %(default)s")
    parser.add_argument("--logs", default="logs", help="where runs are kept")
    parser.add_argument("--out", type=Path, default=Path("submission.csv"))
    add_settings(parser)
    args = parser.parse_args(argv)
    config, dataset = NucleusConfig(**parse_settings(args)), NucleusDataset()
    dataset.load_nuclei(args.folder)
    dataset.prepare()
    if not dataset.num_images:
        parser.error(f"{args.folder} holds no ID/images/ID.png")

    if args.command == "train":
        model = modellib.MaskRCNN(mode="training", config=config, model_dir=args.logs)
        if args.weights:
            model.load_weights(args.weights, by_name=True)
        # With no validation set, a tenth of the images is held out.
        model.train(dataset, None, config.LEARNING_RATE, layers="3+", minutes=args.minutes)
        print("Weights:", model.find_last())
        return

    model = modellib.MaskRCNN(mode="inference", config=config, model_dir=args.logs)
    model.load_weights(args.weights or model.find_last(), by_name=True)
    results = model.detect_each(map(dataset.load_image, dataset.image_ids))
    rows = [("ImageId", "EncodedPixels")]
    for info, result in zip(dataset.image_info, results, strict=True):
        rows += [(info["id"], line) for line in run_lengths(result) or [""]]
    with args.out.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    print("Wrote", args.out)


if __name__ == "__main__":
    main()

"""Train on COCO by the 1× recipe, or score weights on it by COCO's protocol.

    python coco.py evaluate DATA --weights coco --limit 500
    python coco.py train DATA --epochs 12

DATA holds annotations/instances_{train,val}2017.json, train2017/ and val2017/. Training on all
of it takes a GPU and days; the same command resumes it.
"""

import argparse
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO

from mrcnn_fpn import evaluate, load_model, utils
from mrcnn_fpn import model as modellib
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.loading import load_dataset


class CocoConfig(Config):
    """The usual 1× recipe, except that the rate falls along a cosine and not in two steps."""

    NAME = "coco"
    NUM_CLASSES = 1 + 80
    IMAGE_RESIZE_MODE = "fit"
    IMAGE_MIN_DIM, IMAGE_MAX_DIM = 800, 1333
    # 16 images an update. On eight GPUs, --set GPU_COUNT=8 --set GRADIENT_ACCUMULATION=1.
    IMAGES_PER_GPU, GRADIENT_ACCUMULATION = 2, 8
    OPTIMIZER, LEARNING_RATE = "sgd", 0.02
    # Decay here bypasses the momentum, which would multiply the usual 0.0001 by ten.
    WEIGHT_DECAY = 0.001
    TRAIN_LAYERS = "3+"
    TRAIN_ROIS_PER_IMAGE, ROI_POSITIVE_RATIO = 512, 0.25
    DETECTION_NMS_THRESHOLD = 0.5
    VALIDATION_STEPS = 30


class CocoDataset(utils.Dataset):
    """How to read annotations yourself. `load_dataset` reads this format too, and faster."""

    def load_coco(self, folder: Path, subset: str, year: str = "2017", limit: int | None = None):
        self.coco = COCO(folder / "annotations" / f"instances_{subset}{year}.json")
        for category_id, category in sorted(self.coco.cats.items()):
            self.add_class("coco", category_id, category["name"])
        for image_id, image in sorted(self.coco.imgs.items())[:limit]:
            path = folder / f"{subset}{year}" / image["file_name"]
            self.add_image("coco", image_id, path, height=image["height"], width=image["width"])

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        annotations = self.coco.imgToAnns[self.image_info[image_id]["id"]]
        if not annotations:
            return super().load_mask(image_id)
        # A negative class id marks a crowd.
        class_ids = [
            self.map_source_class_id(f"coco.{a['category_id']}") * (-1 if a["iscrowd"] else 1)
            for a in annotations
        ]
        return np.dstack([self.coco.annToMask(a) for a in annotations]), np.int32(class_ids)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["train", "evaluate"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", help="a name or a file; default: ImageNet, or coco to score")
    parser.add_argument("--epochs", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--limit", type=int, help="use only so many images of each subset")
    parser.add_argument("--year", default="2017")
    parser.add_argument("--logs", default="logs", help="where runs are kept")
    add_settings(parser)
    args = parser.parse_args(argv)
    settings = parse_settings(args)

    if args.command == "evaluate":
        # The package's reader keeps the areas that COCO declares, which its size ranges go by.
        val = load_dataset(args.data / "annotations" / f"instances_val{args.year}.json")
        model = load_model(args.weights or "coco", **settings)
        print(evaluate(model, val.subset(val.image_ids[: args.limit]), max_detections=100))
        return

    train, val = CocoDataset(), CocoDataset()
    for dataset, subset in ((train, "train"), (val, "val")):
        dataset.load_coco(args.data, subset, args.year, args.limit)
        dataset.prepare()
    config = CocoConfig(**settings, **({"WEIGHTS": args.weights} if args.weights else {}))
    model = modellib.MaskRCNN(config=config, model_dir=Path(args.logs, "coco"))
    model.train(train, val, epochs=args.epochs)
    print("Weights:", model.find_last())


if __name__ == "__main__":
    main()

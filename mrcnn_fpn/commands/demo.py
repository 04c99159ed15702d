"""Train a small model on generated shapes, score it on new ones, and save a picture."""

import argparse
from pathlib import Path
from typing import Any

from mrcnn_fpn.commands.options import positive_number
from mrcnn_fpn.messages import log

# A network small enough to learn the shapes from nothing, so that the demo downloads nothing.
SETTINGS: dict[str, Any] = {
    "NAME": "shapes",
    "NUM_CLASSES": 4,
    "BACKBONE": "tiny",
    "WEIGHTS": None,
    "TOP_DOWN_PYRAMID_SIZE": 32,
    "FPN_CLASSIF_FC_LAYERS_SIZE": 128,
    "MASK_HEAD_SIZE": 24,
    "IMAGE_RESIZE_MODE": "none",
    "RPN_ANCHOR_SCALES": (24, 40, 64, 96, 128),
    "RPN_TRAIN_ANCHORS_PER_IMAGE": 64,
    "POST_NMS_ROIS_TRAINING": 64,
    "TRAIN_ROIS_PER_IMAGE": 24,
    "IMAGES_PER_GPU": 4,
    "LEARNING_RATE": 0.002,
    "WEIGHT_DECAY": 0.0,
    "VALIDATION_STEPS": 0,
    "DETECTION_CLASS_AGNOSTIC_NMS": True,
    "DETECTION_MIN_CONFIDENCE": 0.5,
}
_TRAIN_IMAGES, _TEST_IMAGES, _PICTURE_GRID = 2000, 100, (2, 4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("mrcnn-fpn-demo"),
        help="default: %(default)s",
    )
    parser.add_argument(
        "--minutes", metavar="M", type=positive_number, default=1.5, help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    from mrcnn_fpn.commands.framework import load_framework

    args.out.mkdir(parents=True, exist_ok=True)
    log.info("Training on generated shapes for %g minutes.", args.minutes)
    load_framework()
    from mrcnn_fpn import Config, MaskRCNN, evaluate
    from mrcnn_fpn.data.shapes import ShapesDataset

    model = MaskRCNN(config=Config(**SETTINGS))
    model.train(ShapesDataset(_TRAIN_IMAGES), minutes=args.minutes, started=args.started)
    model.save(args.out / "shapes.safetensors")
    unseen = ShapesDataset(_TEST_IMAGES, seed=1)
    metrics = evaluate(model, unseen)
    _save_picture(model, unseen, args.out / "detections.png")
    print(
        f"On {_TEST_IMAGES} unseen images: mask AP50 {metrics['mask_ap50']:.3f}, "
        f"mask AP {metrics['mask_ap']:.3f}, box AP {metrics['box_ap']:.3f}"
    )
    print(f"Saved {args.out / 'detections.png'} and {args.out / 'shapes.safetensors'}")


def _save_picture(model: Any, dataset: Any, path: Path) -> None:
    import numpy as np
    from PIL import Image

    from mrcnn_fpn.data.masks import BoxMask
    from mrcnn_fpn.inference.results import Result
    from mrcnn_fpn.visualize import draw_instances

    def doubled(pixels: np.ndarray) -> np.ndarray:
        return pixels.repeat(2, axis=0).repeat(2, axis=1)

    rows, columns = _PICTURE_GRID
    images = [dataset.load_image(index) for index in range(rows * columns)]
    panels = []
    for image, r in zip(images, model.detect(images), strict=True):
        # At twice the size, the labels fit.
        masks = [BoxMask(2 * m.top, 2 * m.left, doubled(m.pixels)) for m in r.box_masks]
        shape = 2 * r.shape[0], 2 * r.shape[1]
        large = Result(shape, 2 * r.boxes, r.class_ids, r.scores, masks, r.class_names)
        panels.append(draw_instances(doubled(image), large))
    strips = [np.hstack(panels[row * columns : (row + 1) * columns]) for row in range(rows)]
    Image.fromarray(np.vstack(strips)).save(path)

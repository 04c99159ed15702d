"""Train on generated discs, squares and triangles, in two stages, and score the result.

python shapes.py --epochs 4

There is nothing to download but the ImageNet backbone. The dataset draws each image on request,
which shows how to train on data that is in no file.
"""

import argparse

import numpy as np

from mrcnn_fpn import model as modellib
from mrcnn_fpn import utils, visualize
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.config import Config

SIDE = 128
# Whether a point lies in each shape, with the shape's box running from -1 to 1.
SHAPES = {
    "disc": lambda y, x: y**2 + x**2 <= 1,
    "square": lambda y, x: np.maximum(abs(y), abs(x)) <= 1,
    "triangle": lambda y, x: (y <= 1) & (2 * abs(x) <= y + 1),
}


class ShapesConfig(Config):
    NAME = "shapes"
    NUM_CLASSES = 1 + len(SHAPES)
    BACKBONE = "resnet18"
    TOP_DOWN_PYRAMID_SIZE = 64
    FPN_CLASSIF_FC_LAYERS_SIZE = 256
    MASK_HEAD_SIZE = 32
    IMAGE_MIN_DIM = IMAGE_MAX_DIM = SIDE
    RPN_ANCHOR_SCALES = (16, 32, 48, 64, 128)
    POST_NMS_ROIS_TRAINING = 128
    TRAIN_ROIS_PER_IMAGE = 32
    IMAGES_PER_GPU = 4
    STEPS_PER_EPOCH = 100
    VALIDATION_STEPS = 5


class ShapesDataset(utils.Dataset):
    def load_shapes(self, seeds: range) -> None:
        for class_id, name in enumerate(SHAPES, 1):
            self.add_class("shapes", class_id, name)
        for seed in seeds:
            rng = np.random.default_rng(seed)
            count = rng.integers(1, 4)
            # Each shape has a quarter of the image, give or take, so that few overlap.
            corners = rng.permutation([(1, 1), (1, 3), (3, 1), (3, 3)])[:count] * SIDE / 4
            self.add_image(
                "shapes",
                image_id=seed,
                path=None,
                class_ids=rng.integers(1, 1 + len(SHAPES), count, np.int32),
                centres=corners + rng.uniform(-12, 12, (count, 2)),
                radii=rng.uniform(12, 26, count),
                colors=rng.integers(0, 256, (1 + count, 3), np.uint8),
            )

    def draw(self, image_id: int) -> np.ndarray:
        """[H, W]: the number of the shape on top at each pixel, from 1."""
        info, labels = self.image_info[image_id], np.zeros((SIDE, SIDE), int)
        for index, class_id in enumerate(info["class_ids"]):
            points = np.indices(labels.shape) - info["centres"][index, :, None, None]
            labels[SHAPES[self.class_names[class_id]](*points / info["radii"][index])] = index + 1
        return labels

    def load_image(self, image_id: int) -> np.ndarray:
        return self.image_info[image_id]["colors"][self.draw(image_id)]

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        class_ids = self.image_info[image_id]["class_ids"]
        return self.draw(image_id)[..., None] == np.arange(1, len(class_ids) + 1), class_ids


def shapes(seeds: range) -> ShapesDataset:
    dataset = ShapesDataset()
    dataset.load_shapes(seeds)
    dataset.prepare()
    return dataset


def main(argv: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=4, help="the first trains the heads alone")
    parser.add_argument("--images", type=int, default=500, help="to train on; a tenth to score")
    parser.add_argument("--logs", default="logs", help="where runs are kept")
    add_settings(parser)
    args = parser.parse_args(argv)
    config = ShapesConfig(**parse_settings(args))
    train, val = shapes(range(args.images)), shapes(range(args.images, args.images * 11 // 10 + 1))

    # With no weights loaded, training starts from config.WEIGHTS: ImageNet.
    model = modellib.MaskRCNN(mode="training", config=config, model_dir=args.logs)
    model.train(train, val, learning_rate=config.LEARNING_RATE, epochs=1, layers="heads")
    if args.epochs > 1:
        model.train(train, val, config.LEARNING_RATE, epochs=args.epochs, layers="all")

    scores = []
    for image_id in val.image_ids:
        image, _, class_ids, boxes, masks = modellib.load_image_gt(val, config, image_id)
        r = model.detect([image])[0]
        found = r["rois"], r["class_ids"], r["scores"], r["masks"]
        scores.append(utils.compute_ap(boxes, class_ids, masks, *found)[0])
    visualize.save_instances(picture := f"{model.log_dir}/example.png", image, r)
    print(f"Mean AP at IoU 0.5: {np.mean(scores):.3f}. An example: {picture}")
    return float(np.mean(scores))


if __name__ == "__main__":
    main()

"""A dataset whose pixels say which object they belong to, so labels can be checked against them."""

import numpy as np
from PIL import Image

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask


class Scenes(Dataset):
    """Each scene is an [H, W] array of class ids. Class c is one object, bright in band c - 1."""

    def __init__(self, scenes, with_masks=True):
        super().__init__()
        self.scenes, self.has_masks, self.loads = scenes, with_masks, []
        for class_id, name in enumerate(["red", "green", "blue"], 1):
            self.add_class("scenes", class_id, name)
        for image_id in range(len(scenes)):
            self.add_image("scenes", image_id, f"scene{image_id}.png")
        self.prepare()

    def load_image(self, image_id):
        self.loads.append(image_id)
        return (self.scenes[image_id][..., None] == [1, 2, 3]) * np.uint8(255)

    def load_instances(self, image_id):
        scene = self.scenes[image_id]
        found = Instances.from_masks(
            scene.shape, [BoxMask.tight(scene == c) for c in (1, 2, 3)], [1, 2, 3]
        )
        masks = found.masks if self.has_masks else [None] * len(found)
        return Instances(scene.shape, found.boxes, found.class_ids, found.crowd, masks)


def random_scene(rng, shape):
    """Three ellipses, side by side in a random order."""
    scene = np.zeros(shape, int)
    y, x = np.mgrid[: shape[0], : shape[1]] / np.reshape(shape, (2, 1, 1))
    for place, class_id in enumerate(rng.permutation(3) + 1):
        down = (y - rng.uniform(0.2, 0.8)) / rng.uniform(0.15, 0.3)
        across = (x - (place + 0.5) / 3) / rng.uniform(0.1, 0.16)
        scene[down**2 + across**2 < 1] = class_id
    return scene


def random_scenes(count, shape=(60, 90), **options):
    rng = np.random.default_rng(0)
    return Scenes([random_scene(rng, shape) for _ in range(count)], **options)


def settings(**changes):
    plain = {"NUM_CLASSES": 4, "IMAGE_SCALE": 1, "WORKERS": 0, "AUGMENT_FLIP": False}
    return Config(**{**plain, **changes})


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def pasted(batch, row, slot):
    """A batch's mask on its image, sampled at pixel centres."""
    y1, x1, y2, x2 = batch["boxes"][row, slot]
    mask = batch["masks"][row, slot]
    y, x = np.mgrid[: batch["images"].shape[1], : batch["images"].shape[2]] + 0.5
    fine = np.asarray(Image.fromarray(mask).resize((448, 448), Image.Resampling.BILINEAR))
    rows = ((y - y1) / (y2 - y1) * 448).astype(int).clip(0, 447)
    columns = ((x - x1) / (x2 - x1) * 448).astype(int).clip(0, 447)
    return (fine[rows, columns] > 127) & (y > y1) & (y < y2) & (x > x1) & (x < x2)

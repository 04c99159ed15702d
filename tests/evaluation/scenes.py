"""Small datasets and stand-in models, built from rectangles."""

from dataclasses import replace

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask, expand_masks
from mrcnn_fpn.inference.results import Result

SHAPE = (200, 240)
NAMES = ["BG", "cat", "dog"]


def square(slot, shift=0):
    """A box of 20 pixels in one of 48 places, moved right by `shift`."""
    top, left = 30 * (slot // 8), 30 * (slot % 8) + shift
    return top, left, top + 20, left + 20


def filled(boxes):
    return [BoxMask(y1, x1, np.ones((y2 - y1, x2 - x1), bool)) for y1, x1, y2, x2 in boxes]


def labels(*objects, shape=SHAPE):
    """From (box, class id) pairs; a negative id marks a crowd."""
    return Instances.from_masks(shape, filled(o[0] for o in objects), [o[1] for o in objects])


def found(*objects, shape=SHAPE, names=NAMES):
    """From (box, class id, score) triples."""
    boxes, ids, scores = ([o[i] for o in objects] for i in range(3))
    arrays = np.array(boxes, "f4").reshape(-1, 4), np.array(ids, "i4"), np.array(scores, "f4")
    return Result(shape, *arrays, filled(boxes), names)


class Scenes(Dataset):
    """Each image is a flat grey whose value is its position."""

    def __init__(self, truths, names=NAMES, ids=None, paths=None):
        super().__init__()
        self.truths = truths
        for class_id, name in enumerate(names[1:], 1):
            self.add_class("scenes", class_id, name)
        for i in range(len(truths)):
            self.add_image("scenes", ids[i] if ids else i, paths[i] if paths else None)
        self.prepare()

    def load_image(self, image_id):
        return np.full((*SHAPE, 3), image_id, np.uint8)

    def load_mask(self, image_id):
        truth = self.truths[image_id]
        return expand_masks(truth.masks, SHAPE), np.where(truth.crowd, -1, 1) * truth.class_ids


class Replay:
    """A model that returns a given result for each image of `Scenes`."""

    def __init__(self, results, names=NAMES, names_known=True, threshold=0.5):
        self.results, self.class_names, self.names_known = results, names, names_known
        self.config = Config(DETECTION_MIN_CONFIDENCE=threshold)

    def detect_each(self, images, min_confidence=None):
        floor = self.config.DETECTION_MIN_CONFIDENCE if min_confidence is None else min_confidence
        for image in images:
            result = self.results[image[0, 0, 0]]
            yield replace(result.select(result.scores >= floor), class_names=self.class_names)

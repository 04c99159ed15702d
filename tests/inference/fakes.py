"""A detector with known answers: every connected patch of one grey level is an object."""

import numpy as np
from scipy import ndimage

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.intensity import network_pixels
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.tiling import detect_image

CLASS_NAMES = ("BG", "cell", "=1+1")
# The grey levels of the two classes.
CELL, OTHER = 120, 240


def result_of(shape, masks, class_ids=None, scores=None, class_names=CLASS_NAMES):
    return Result(
        shape,
        np.array([mask.box for mask in masks], np.float32).reshape(-1, 4),
        np.array([1] * len(masks) if class_ids is None else class_ids, np.int32),
        np.array(np.linspace(0.99, 0.7, len(masks)) if scores is None else scores, np.float32),
        masks,
        class_names,
    )


def find_patches(pixels, scale=None):
    """Larger patches score higher."""
    classes = np.rint(np.atleast_3d(pixels)[..., 0] / CELL)
    found = []
    for class_id in (1, 2):
        labels, _ = ndimage.label(classes == class_id)
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            mask = BoxMask(rows.start, columns.start, labels[rows, columns] == label)
            found.append((mask, class_id, 1 - 0.5 / mask.area**0.25))
    found.sort(key=lambda item: -item[2])
    return result_of(classes.shape, *(zip(*found, strict=True) if found else [[]]))


class PatchModel:
    """Stands in for a loaded model, and counts the images that it is given."""

    class_names, names_known, has_masks = CLASS_NAMES, True, True

    def __init__(self, **settings):
        self.config = Config(NUM_CLASSES=3, CATEGORY_IDS=[-1, 0, 90], **settings)
        self.calls, self.stop_at = 0, None

    def detect(self, images):
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        self.calls += 1
        return [detect_image(image, self.one_pass, self.config) for image in images]

    def one_pass(self, pixels, scale):
        return find_patches(network_pixels(pixels, self.config))


def objects_in(result):
    """A result's objects as a sorted list, to compare whatever their order."""
    return sorted(
        (int(class_id), tuple(box.tolist()), mask.box, mask.pixels.tobytes())
        for class_id, box, mask in zip(
            result.class_ids, result.boxes, result.box_masks, strict=True
        )
    )


def ring_and_pair():
    """A result holding a ring with an island in its hole, and an object in two parts."""
    ring = np.ones((9, 9), bool)
    ring[2:7, 2:7], ring[4, 4] = False, True
    pair = np.ones((3, 8), bool)
    pair[:, 3:5] = False
    return result_of((20, 30), [BoxMask(1, 2, ring), BoxMask(17, 22, pair)], [1, 2])

"""Label images (one id for each object) and folders with one mask file for each object."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.geometry import Bitmap, Size
from mrcnn_fpn.data.images import read_label_image
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import MASK_WORDS, folded, named, stem
from mrcnn_fpn.errors import DataError


def read(folder: Folder) -> Source:
    labels = [p for p in folder.images if named(os.path.dirname(p), MASK_WORDS)]
    folder.accounted.update(labels)
    pairs = defaultdict(list)
    for path in folder.images:
        if path not in folder.accounted:
            pairs[os.path.dirname(os.path.dirname(path)), stem(path)].append(path)
    entries = []
    for label in labels:
        for image in pairs[os.path.dirname(os.path.dirname(label)), stem(label)]:
            entries.append(Entry(image, (label,), partial(_objects, label)))
    return Source("labels", entries, {UNNAMED: None}, has_masks=True, per_image=True)


def _objects(file: str, size: Size) -> list[Annotation]:
    from scipy import ndimage

    ids = read_label_image(file)
    if ids.shape != size:
        raise DataError("its size differs from its image's")
    return [
        Annotation(UNNAMED, Bitmap(BoxMask(w[0].start, w[1].start, ids[w] == n)), f"id {n}")
        for n, w in enumerate(ndimage.find_objects(ids), 1)
        if w
    ]

"""Label images (one id for each object), and one mask file for each object."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from mrcnn_fpn.data.annotations import CHECKED_ON_OPENING, Annotation, Entry, Source, blame
from mrcnn_fpn.data.geometry import Bitmap, Size
from mrcnn_fpn.data.images import image_size, read_label_image
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.mask_pairs import MaskFile, pair_masks
from mrcnn_fpn.errors import DataError

_SAMPLED = 20
# Ids that average more sizeable pieces than this are not objects.
_MOST_PIECES = 3
# The boxes of all ids may cover the image this many times.
MAX_COVERAGE = 200
_TOUCHING = np.ones((3, 3), bool)


def read(folder: Folder) -> list[Source]:
    whole, pieces = pair_masks(folder)
    # With never more than one file to a class, those files are label images too.
    if all(len({mask.name for mask in masks}) == len(masks) for masks in pieces.values()):
        whole, pieces = whole | pieces, {}
    files = [mask.path for masks in whole.values() for mask in masks]
    binary = bool(files) and _are_binary(files, folder)
    if binary:
        folder.note(files[0], "the masks have no ids, so each connected region is one object")
    pairs = sorted((whole | pieces).items())
    entries = []
    for image, masks in pairs:
        with folder.reading(masks[0].path):
            size = image_size(masks[0].path) if len(pairs) <= CHECKED_ON_OPENING else None
            objects = partial(_objects, masks, image in pieces, binary)
            entries.append(Entry(image, [mask.path for mask in masks], objects, size))
    names = {mask.name for _, masks in pairs for mask in masks}
    return [Source("labels", entries, has_masks=True, names=names, per_image=True)]


def read_ids(file: str, size: Size) -> np.ndarray:
    ids = read_label_image(file)
    if ids.shape != size:
        raise DataError(
            f"{file} is {ids.shape[1]} x {ids.shape[0]} pixels, "
            f"but its image is {size[1]} x {size[0]}."
        )
    return ids


def split_ids(ids: np.ndarray) -> Iterator[tuple[int, BoxMask]]:
    """Each id above 0 in [H, W] `ids`, in order, with its pixels."""
    from scipy import ndimage

    values = np.arange(int(ids.max()) + 1) if ids.max() < 2**16 else np.union1d(ids, [0])
    dense = ids.astype(np.uint16) if ids.max() < 2**16 else np.searchsorted(values, ids)
    windows = [(n, w) for n, w in enumerate(ndimage.find_objects(dense), 1) if w]
    if sum(dense[window].size for _, window in windows) > MAX_COVERAGE * max(ids.size, 2**16):
        raise DataError("its values are scattered as in a photograph, not grouped into objects")
    for n, window in windows:
        yield int(values[n]), BoxMask(window[0].start, window[1].start, dense[window] == n)


def _objects(
    masks: Sequence[MaskFile], per_object: bool, binary: bool, size: Size
) -> list[Annotation]:
    from scipy import ndimage

    objects = []
    for path, name in masks:
        ids = read_ids(path, size)
        if per_object:
            mask = BoxMask.tight(ids > ids.max() / 2)  # Half way, for smoothed edges.
            objects.append(Annotation(name, Bitmap(mask), os.path.basename(path)))
            continue
        if binary and _is_binary(ids):
            ids = ndimage.label(ids, _TOUCHING)[0]
        objects += [Annotation(name, Bitmap(mask), f"id {n}") for n, mask in split_ids(ids)]
    return objects


def _is_binary(ids: np.ndarray) -> bool:
    return bool(((ids == 0) | (ids == ids.max())).all())


def _are_binary(files: Sequence[str], folder: Folder) -> bool:
    """Whether the files only tell objects from background. Maps of classes are refused."""
    from scipy import ndimage

    with_ids, objects, pieces = [], 0, 0
    for file in files[:: len(files) // _SAMPLED + 1]:
        try:
            ids = read_label_image(file)
            masks = [] if _is_binary(ids) else [mask for _, mask in split_ids(ids)]
        except DataError:
            if folder.options.skip_bad:
                continue  # It is listed when its image is checked.
            with blame(file):
                raise
        for mask in masks:
            areas = np.bincount(ndimage.label(mask.pixels, _TOUCHING)[0][mask.pixels])
            objects, pieces = objects + 1, pieces + int((areas * 10 >= areas.max()).sum())
        with_ids += [file] if masks else []
        if len(with_ids) == 3:
            break
    if pieces > _MOST_PIECES * objects:
        raise DataError(
            f"{with_ids[0]}: each value lies in {pieces / objects:.0f} separate places on average, "
            "so the values are classes or smoothed edges, not objects. Give each object its own "
            "id, or save one black-and-white mask for each class in masks/CLASS/."
        )
    return not with_ids

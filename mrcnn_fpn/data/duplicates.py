"""Finding images that show the same thing: copies, augmented copies and neighbouring frames."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from PIL import Image, JpegImagePlugin

from mrcnn_fpn.data.dataset import Dataset

# Pictures are compared in sets up to this size. In larger ones only names are.
MOST_COMPARED = 5000
_SIDE = 32
_ALIKE = 0.85
# Neighbours by name may have moved by this many of the thumbnail's pixels.
_DRIFT, _ALIKE_MOVED = 6, 0.75
_FRAME_GAP = 5
_MOST_LINKS = 200  # For each image, so that a fixed camera does not give millions of pairs.
_COPY = re.compile(
    r"(_(jpe?g|png|tiff?|bmp))?\.rf\.[0-9a-f]+$"  # Roboflow
    r"|^aug(mented)?[-_ ](\d+[-_ ](?=\D))?"
    r"|([-_ ]+(aug(mented)?|[hv]?flip(ped)?(_?(lr|ud|h|v))?|rot(ated?)?|crop(ped)?|copy)"
    r"[-_ ]?\d{0,4})+$"
)
_FRAME = re.compile(r"(.*(?:frame|mp4|mov|avi)[-_ ]?)(\d{1,9})")

Pair = tuple[int, int]
Item = tuple[Dataset, int]


def similar_pairs(items: Sequence[Item]) -> list[Pair]:
    """Pairs (i, j), i < j, of positions in `items` whose images are near-duplicates."""
    names = [_name(*item) for item in items]
    pairs = _by_name(names)
    if 1 < len(items) <= MOST_COMPARED:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            thumbnails = _detail(np.stack(list(pool.map(_thumbnail, items))))
        pairs += _by_picture(thumbnails) + _moved(thumbnails, name_order(items))
    return sorted({(min(pair), max(pair)) for pair in pairs})


def name_order(items: Sequence[Item]) -> list[int]:
    """Positions in `items` sorted by path, with 9 before 10."""
    names = [re.sub(r"\d+", lambda m: m[0].zfill(12), d.image_name(i)) for d, i in items]
    return sorted(range(len(items)), key=names.__getitem__)


def _name(dataset: Dataset, image_id: int) -> tuple[str, str]:
    folder, name = os.path.split(dataset.image_name(image_id))
    return folder, os.path.splitext(name)[0].lower()


def _by_name(names: Sequence[tuple[str, str]]) -> list[Pair]:
    originals, videos = defaultdict(list), defaultdict(list)
    for index, (folder, name) in enumerate(names):
        original = _COPY.sub("", name)
        originals[original].append(index)
        if frame := _FRAME.fullmatch(original):
            videos[folder, frame[1]].append((int(frame[2]), index))
    pairs = []
    for original, members in originals.items():
        # The same name in two folders is no sign, unless one of them is marked as a copy.
        copy = next((index for index in members if names[index][1] != original), None)
        pairs += [(copy, index) for index in members if copy is not None and index != copy]
    for frames in videos.values():
        pairs += [(i, j) for (a, i), (b, j) in pairwise(sorted(frames)) if b - a <= _FRAME_GAP]
    return pairs


def _thumbnail(item: Item) -> np.ndarray:
    """[_SIDE, _SIDE] float32 brightness."""
    dataset, image_id = item
    grey = _quick_grey(dataset, image_id)
    if grey is None:
        pixels = np.atleast_3d(dataset.load_image(image_id))
        step = max(min(pixels.shape[:2]) // (4 * _SIDE), 1)
        values = pixels[::step, ::step].mean(axis=2, dtype=np.float32)
        grey = Image.fromarray(np.nan_to_num(values, nan=0, posinf=0, neginf=0))
    return np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BOX), np.float32)


def _quick_grey(dataset: Dataset, image_id: int) -> Image.Image | None:
    """A JPEG decodes several times faster at an eighth of its size."""
    path = str(dataset.image_info[image_id]["path"])
    if not path.lower().endswith((".jpg", ".jpeg")):
        return None
    try:
        with JpegImagePlugin.JpegImageFile(path) as picture:
            picture.draft("L", (2 * _SIDE, 2 * _SIDE))
            return picture.convert("F")
    except (OSError, SyntaxError):
        return None  # `load_image` says what is wrong.


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Without the lighting that one camera gives all its pictures, at unit length."""
    from scipy.ndimage import gaussian_filter

    thumbnails = thumbnails.astype(np.float64)
    detail = gaussian_filter(thumbnails, (0, 0.7, 0.7)) - gaussian_filter(thumbnails, (0, 3, 3))
    lengths = np.linalg.norm(detail, axis=(1, 2), keepdims=True)
    flat = lengths <= 1e-6 * np.abs(thumbnails).max(axis=(1, 2), keepdims=True)
    return np.where(flat, 0, detail / np.where(flat, 1, lengths)).astype(np.float32)


def _by_picture(thumbnails: np.ndarray) -> list[Pair]:
    """Pairs that correlate after some flip or quarter turn."""
    count = len(thumbnails)
    small = thumbnails.reshape(count, _SIDE // 2, 2, _SIDE // 2, 2).mean(axis=(2, 4))
    small /= np.maximum(np.linalg.norm(small, axis=(1, 2), keepdims=True), 1e-9)
    alike = np.zeros((count, count), bool)
    for mirrored in (small, small[:, ::-1]):
        for turns in range(4):
            turned = np.rot90(mirrored, turns, (1, 2)).reshape(count, -1)
            alike |= small.reshape(count, -1) @ turned.T > _ALIKE
    # The coarse test finds candidates. One object in the same place would pass it; detail decides.
    pairs = []
    for i in np.flatnonzero(np.triu(alike, 1).any(axis=1)).tolist():
        others = i + 1 + np.flatnonzero(alike[i, i + 1 :])
        views = [
            np.rot90(m, n).ravel() for m in (thumbnails[i], thumbnails[i, ::-1]) for n in range(4)
        ]
        scores = (thumbnails[others].reshape(len(others), -1) @ np.transpose(views)).max(axis=1)
        pairs += [(i, j) for j in others[scores > _ALIKE][:_MOST_LINKS].tolist()]
    return pairs


def _moved(thumbnails: np.ndarray, order: list[int]) -> list[Pair]:
    """Neighbours by name that correlate after a small shift, as a moving camera's frames do."""
    side = _SIDE + _DRIFT
    spectra = np.fft.rfft2(thumbnails[order], (side, side))
    scores = np.fft.irfft2(spectra[1:] * spectra[:-1].conj(), (side, side))
    near = np.r_[: _DRIFT + 1, -_DRIFT:0]
    best = scores[:, near][:, :, near].max(axis=(1, 2))
    return [(order[n], order[n + 1]) for n in np.flatnonzero(best > _ALIKE_MOVED)]

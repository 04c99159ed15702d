"""Built-in augmentation: where to crop, and changes to an image together with its objects.

Pixels are [H, W, C] uint8 or float32 on the 0-255 scale. No function changes its input.
"""

from dataclasses import replace

import numpy as np
from PIL import Image

from mrcnn_fpn.data.intensity import HIGHEST, LOWEST
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.objects import SLIVER_SHARE, Objects, Window
from mrcnn_fpn.ops.boxes import box_coverage

# How often a crop that came up empty is moved onto an object. The rest teach the background.
_SEEK_OBJECT = 0.75
SSD_LEAST_SIDE = 0.3
_SSD_COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.9)
_SSD_TRIES = 50


def random_window(objects: Objects, sides: tuple[int, int], rng: np.random.Generator) -> Window:
    """A crop of `sides` (height, width) inside the image, more often than not with an object."""
    size, shape = np.array(sides), np.array(objects.shape)

    def window_at(corner: np.ndarray) -> np.ndarray:
        corner = np.rint(corner).astype(int).clip(0, shape - size)
        return np.concatenate([corner, corner + size])

    # Drawn as if it could overhang and then pushed inside, or the edges would seldom be seen.
    window = window_at(rng.integers(1 - size, shape))
    boxes = objects.boxes[~objects.ignore]
    is_empty = len(boxes) and box_coverage(boxes, window[None]).max() < 0.5
    if is_empty and rng.random() < _SEEK_OBJECT:
        box = boxes[rng.integers(len(boxes))]
        # Anywhere that the crop holds the box, or that a larger box holds the crop.
        window = window_at(box[:2] + rng.random(2) * (box[2:] - size - box[:2]))
    return tuple(window.tolist())


def ssd_window(objects: Objects, window: Window, rng: np.random.Generator) -> Window:
    """A part of `window` that keeps a random least share of some object (SSD, section 2.2).

    It has the proportions of `window`, so that it fills the same input without distortion.
    """
    corner, size = np.array(window[:2]), np.subtract(window[2:], window[:2])
    sides = np.rint(rng.uniform(SSD_LEAST_SIDE, 1, (_SSD_TRIES, 1)) * size).astype(int).clip(1)
    corners = corner + rng.integers(size - sides, endpoint=True)
    tries = np.concatenate([corners, corners + sides], axis=1)
    boxes = objects.boxes[~objects.ignore]
    boxes = boxes[box_coverage(boxes, np.array([window]))[:, 0] > 0]
    if len(boxes):
        tries = tries[box_coverage(boxes, tries).max(axis=0) >= rng.choice(_SSD_COVERAGES)]
    return tuple(tries[0].tolist()) if len(tries) else window


def reorient(
    pixels: np.ndarray, objects: Objects, *, transpose: bool, flips: tuple[bool, bool]
) -> tuple[np.ndarray, Objects]:
    """Swap rows with columns, then flip (up-down, left-right): any of the eight orientations."""
    if transpose:
        pixels, objects = _moved(pixels, Image.Transpose.TRANSPOSE), objects.transposed()
    if flips[0]:
        pixels, objects = pixels[::-1], objects.flipped(0)
    if flips[1]:
        pixels, objects = _moved(pixels, Image.Transpose.FLIP_LEFT_RIGHT), objects.flipped(1)
    return pixels, objects


def _moved(pixels: np.ndarray, how: Image.Transpose) -> np.ndarray:
    if _is_rgb(pixels):  # NumPy would copy these three bytes at a time.
        return np.asarray(Image.fromarray(pixels).transpose(how))
    return pixels.swapaxes(0, 1) if how == Image.Transpose.TRANSPOSE else pixels[:, ::-1]


def _is_rgb(pixels: np.ndarray) -> bool:
    return pixels.dtype == np.uint8 and pixels.shape[2] == 3


def jitter_color(pixels: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Change brightness, contrast, saturation (of RGB) and the balance between bands."""
    bands = pixels.shape[2]
    brightness, contrast, saturation = (1 + strength) ** rng.uniform(-1, 1, 3)
    gains = brightness * (1 + strength) ** (rng.uniform(-0.25, 0.25, bands) * (bands > 1))
    mixing = np.eye(bands)
    if bands == 3:
        mixing = saturation * mixing + (1 - saturation) / 3
    matrix = (gains * contrast)[:, None] * mixing
    offsets = gains * (1 - contrast) * pixels[::8, ::8].mean(axis=(0, 1))
    if _is_rgb(pixels):
        affine = tuple(np.column_stack([matrix, offsets]).ravel())
        return np.asarray(Image.fromarray(pixels).convert("RGB", affine))
    if bands == 3:
        changed = np.einsum("yxc,dc->yxd", pixels, matrix.astype(np.float32))
    else:
        changed = pixels * matrix.diagonal().astype(np.float32)
    changed += offsets.astype(np.float32)
    if pixels.dtype == np.uint8:
        return np.rint(changed.clip(0, 255, out=changed), out=changed).astype(np.uint8)
    return changed.clip(LOWEST, HIGHEST, out=changed)


def copy_paste(
    pixels: np.ndarray,
    objects: Objects,
    donor_pixels: np.ndarray,
    donors: Objects,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Objects]:
    """Paste some of another image's masked objects on top (Ghiasi et al., 2021)."""
    usable = np.flatnonzero(~donors.ignore & donors.has_mask)
    if not len(usable):
        return pixels, objects
    chosen = rng.choice(usable, rng.integers(len(usable)) + 1, replace=False)
    # Whole pixels are pasted. The smaller of the two images lies anywhere within the larger.
    pasted = Objects.from_instances(donors.select(chosen).to_instances())
    top, left = np.rint(rng.random(2) * np.subtract(donors.shape, objects.shape)).astype(int)
    pasted = pasted.cropped((top, left, top + objects.shape[0], left + objects.shape[1]))
    pasted = pasted.select(~pasted.ignore)
    cover = np.zeros(objects.shape, bool)
    for (y1, x1, y2, x2), mask in zip(pasted.boxes.astype(int), pasted.masks, strict=True):
        cover[y1:y2, x1:x2] |= mask > 0
    rows, columns = np.nonzero(cover)
    pixels = pixels.astype(np.result_type(pixels, donor_pixels))
    pixels[rows, columns] = donor_pixels[rows + top, columns + left]
    return pixels, _uncovered(objects, cover).joined(pasted)


def _uncovered(objects: Objects, cover: np.ndarray) -> Objects:
    """What is left of `objects` where the [H, W] bool `cover` hides them."""
    boxes, masks, shares = objects.boxes.copy(), objects.masks.copy(), np.ones(len(objects))
    for index, (y1, x1, y2, x2) in enumerate(np.rint(objects.boxes).astype(int)):
        if not cover[y1:y2, x1:x2].any():
            continue
        whole = objects.on_grid(index)
        left = BoxMask.tight(whole.pixels & ~cover[whole.window], whole.top, whole.left)
        shares[index] = left.area / whole.area
        boxes[index] = left.box
        if masks[index] is not None:
            masks[index] = left.pixels * np.uint8(255)
    ignore = objects.ignore | (shares < SLIVER_SHARE)
    return replace(objects, boxes=boxes, masks=masks, ignore=ignore).select(shares > 0)

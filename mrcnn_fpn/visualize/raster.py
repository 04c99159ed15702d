"""Drawing into arrays, at the image's own size: for files and video frames."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mrcnn_fpn.data.intensity import display_pixels
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.visualize.colors import ink_on, to_bytes
from mrcnn_fpn.visualize.fonts import text_image
from mrcnn_fpn.visualize.labels import margin, place_labels
from mrcnn_fpn.visualize.scene import Objects, Scene

# The opacity of a mask's fill.
ALPHA = 0.3


def draw_instances(
    image: Any,
    objects: Objects,
    class_names: Sequence[str] | None = None,
    *,
    show_mask: bool = True,
    show_bbox: bool | None = None,
    show_labels: bool = True,
    colors: Any = "class",
    captions: Sequence[Any] | None = None,
    alpha: float = ALPHA,
    font_size: int | None = None,
    line_width: int | None = None,
) -> np.ndarray:
    """A new [H, W, 3] uint8 picture of `image` with its objects drawn on it.

    Args:
        image: Any array or Pillow image; deeper than 8 bits, it is stretched to be visible.
        objects: A result of `detect`, `dataset.load_instances(i)`, or Matterport's dict.
        class_names: Background first. A result brings its own.
        show_bbox: By default, boxes are drawn for the objects that have no mask to show.
        colors: "class", "instance", a list that is cycled through, or a dict by class name or id.
        captions: One for each object, in place of its class and score.
        alpha: The opacity of the masks' fill; 0 leaves their outlines.
        font_size, line_width: In pixels; by default they follow the image's size.
    """
    canvas = as_canvas(image)
    shape = canvas.height, canvas.width
    scene = Scene.of(shape, objects, class_names, colors=colors, captions=captions)
    side = (canvas.height * canvas.width) ** 0.5
    paint_objects(
        canvas, scene, show_mask, show_bbox, alpha, line_width or max(1, round(side / 600))
    )
    if show_labels:
        paint_labels(canvas, scene, font_size or max(10, round(side / 70)))
    return np.array(canvas)


def save_instances(
    path: str | os.PathLike[str], image: Any, objects: Objects, *args: Any, **options: Any
) -> np.ndarray:
    """Write `draw_instances(image, objects, ...)` to a file, and return the picture."""
    suffix = Path(path).suffix.lower()
    file_format = Image.registered_extensions().get(suffix)
    if file_format not in Image.SAVE:
        raise ConfigError(f"{path}: cannot write pictures as {suffix!r}. Try .png or .jpg.")
    picture = draw_instances(image, objects, *args, **options)
    quality = {"quality": 92} if file_format in ("JPEG", "WEBP") else {}
    with atomic_path(path) as scratch:
        Image.fromarray(picture).save(scratch, file_format, **quality)
    return picture


def as_canvas(image: Any) -> Image.Image:
    """An RGB copy to draw on."""
    is_rgb = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
    return Image.fromarray(image if is_rgb else display_pixels(image))


def paint_objects(
    canvas: Image.Image,
    scene: Scene,
    show_mask: bool = True,
    show_bbox: bool | None = None,
    alpha: float = ALPHA,
    line_width: int = 1,
) -> None:
    """Fill and outline each mask, and frame the boxes. A `line_width` of 0 only fills."""
    if not 0 <= alpha <= 1:
        raise ConfigError(f"alpha must be from 0 to 1, not {alpha!r}.")
    for i in scene.back_to_front() if show_mask else ():
        mask = scene.masks[i]
        if mask is not None and mask.pixels.size:
            opacity = mask.pixels * np.uint8(255)
            opacity -= _interior(mask.pixels, line_width) * np.uint8(round(255 * (1 - alpha)))
            canvas.paste(to_bytes(scene.colors[i]), (mask.left, mask.top), Image.fromarray(opacity))
    pen = ImageDraw.Draw(canvas)
    for i in scene.boxed(show_bbox, show_mask):
        y1, x1, y2, x2 = np.rint(scene.boxes[i]).tolist()
        corners = x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)
        pen.rectangle(corners, outline=to_bytes(scene.colors[i]), width=line_width)


def paint_labels(canvas: Image.Image, scene: Scene, size: int) -> None:
    for words, color, top, left, height, width in place_labels(scene, size):
        canvas.paste(to_bytes(color), (left, top, left + width, top + height))
        ink = to_bytes(ink_on(color))
        for word in words:
            letters = text_image(word, size)
            canvas.paste(ink, (left + margin(size), top), letters)
            left += margin(size) + letters.width


def apply_mask(image: np.ndarray, mask: np.ndarray, color: Any, alpha: float = 0.5) -> np.ndarray:
    """Blend `color` (0 to 1) into an [H, W, 3] image (0 to 255) where `mask` is set, in place."""
    inside = np.asarray(mask, bool)
    tint = 255 * alpha * np.asarray(color, np.float64)[:3]
    image[inside, :3] = image[inside, :3] * (1 - alpha) + tint
    return image


def draw_box(image: np.ndarray, box: Any, color: Any) -> np.ndarray:
    """Draw a box's edges two pixels thick, in place. `color` is in the image's own units."""
    y1, x1, y2, x2 = (round(float(edge)) for edge in box)
    edges = (y1, x1, y1 + 2, x2), (y2, x1, y2 + 2, x2), (y1, x1, y2, x1 + 2), (y1, x2, y2, x2 + 2)
    for top, left, bottom, right in np.maximum(edges, 0):
        image[top:bottom, left:right] = color
    return image


def _interior(pixels: np.ndarray, depth: int) -> np.ndarray:
    """The pixels of a mask that lie more than `depth` from its edge, up, down and sideways."""
    if not depth:
        return pixels
    inner = np.zeros_like(pixels)
    before, middle, after = slice(-2 * depth), slice(depth, -depth), slice(2 * depth, None)
    core = pixels[middle, middle] & pixels[before, middle] & pixels[after, middle]
    inner[middle, middle] = core & pixels[middle, before] & pixels[middle, after]
    return inner

"""Results drawn over their image."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mrcnn_fpn.data.bands import as_bands
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.windows import TiffWindows, open_image, thin_out
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.visualize import draw_instances

# 8,192 pixels square. Viewers fail on much more, so larger images are drawn reduced.
MOST_PICTURE_PIXELS = 2**26


def write_picture(path: str | os.PathLike[str], result: Result, image: Any) -> None:
    """Save `image`, an array or a file, with its objects drawn on it, as PNG or JPEG."""
    if isinstance(image, str | os.PathLike):
        image = open_image(image)
    raster = image if isinstance(image, TiffWindows) else as_bands(image)
    step = math.ceil(math.sqrt(raster.shape[0] * raster.shape[1] / MOST_PICTURE_PIXELS))
    if step == 1:
        picture = draw_instances(raster[:, :], result)
    else:
        picture = draw_instances(thin_out(raster, step), _thinned_result(result, step))
    save_pixels(path, picture)


def save_pixels(path: str | os.PathLike[str], pixels: np.ndarray) -> None:
    """Save [H, W, 3] uint8 pixels in the format that the name's suffix gives."""
    kind = Image.registered_extensions()[Path(path).suffix.lower()]
    with atomic_path(path) as scratch:
        Image.fromarray(pixels).save(scratch, kind, quality=95, compress_level=1)


def _thinned_result(result: Result, step: int) -> Result:
    def thinned(mask: BoxMask) -> BoxMask:
        pixels = mask.pixels[-mask.top % step :: step, -mask.left % step :: step]
        return BoxMask.tight(pixels, -(-mask.top // step), -(-mask.left // step))

    return replace(
        result,
        shape=(-(-result.shape[0] // step), -(-result.shape[1] // step)),
        boxes=result.boxes / step,
        box_masks=None if result.box_masks is None else list(map(thinned, result.box_masks)),
    )

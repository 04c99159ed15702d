"""Generated pictures of circles, squares and triangles: a dataset that needs no download."""

import numpy as np
from PIL import Image, ImageDraw

from mrcnn_fpn.data.dataset import Dataset

SHAPES = ("circle", "square", "triangle")
_MOST_SHAPES = 4
# The least difference between a shape and the ground, summed over red, green and blue.
_LEAST_CONTRAST = 120


class ShapesDataset(Dataset):
    """`count` prepared images of `side` pixels. The same `seed` gives the same ones."""

    def __init__(self, count: int, side: int = 128, seed: int = 0) -> None:
        super().__init__()
        for class_id, name in enumerate(SHAPES, 1):
            self.add_class("shapes", class_id, name)
        for index in range(count):
            self.add_image("shapes", index, None, height=side, width=side, seed=seed)
        self.prepare()

    def load_image(self, image_id: int) -> np.ndarray:
        return self._draw(image_id)[0]

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        _, labels, class_ids = self._draw(image_id)
        return labels[..., None] == np.arange(1, len(class_ids) + 1), class_ids

    def _draw(self, image_id: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The [H, W, 3] picture, an [H, W] image of shapes' numbers from 1, and their classes."""
        info = self.image_info[image_id]
        rng, side = np.random.default_rng([info["seed"], info["id"]]), info["height"]
        canvas = Image.new("L", (side, side))
        pen, colours = ImageDraw.Draw(canvas), [rng.integers(0, 256, 3)]
        placed: list[tuple[np.ndarray, float]] = []
        class_ids: list[int] = []
        for _ in range(_MOST_SHAPES):
            radius = rng.uniform(0.09, 0.2) * side
            centre = rng.uniform(radius, side - radius, 2)
            if any(np.abs(centre - other).max() < 0.8 * (radius + r) for other, r in placed):
                continue
            placed.append((centre, radius))
            class_ids.append(int(rng.integers(len(SHAPES))) + 1)
            _outline(pen, SHAPES[class_ids[-1] - 1], centre, radius, len(placed))
            colour = colours[0]
            while np.abs(colour - colours[0]).sum() < _LEAST_CONTRAST:
                colour = rng.integers(0, 256, 3)
            colours.append(colour)
        labels = np.asarray(canvas)
        return np.array(colours, np.uint8)[labels], labels, np.array(class_ids, np.int32)


def _outline(
    pen: ImageDraw.ImageDraw, shape: str, centre: np.ndarray, radius: float, number: int
) -> None:
    (left, top), (right, bottom) = centre - radius, centre + radius
    if shape == "triangle":
        pen.polygon([(centre[0], top), (right, bottom), (left, bottom)], number)
    else:
        (pen.ellipse if shape == "circle" else pen.rectangle)((left, top, right, bottom), number)

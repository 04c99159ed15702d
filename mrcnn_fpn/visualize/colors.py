"""Colours, as RGB from 0 to 1."""

import colorsys
from typing import Any

import numpy as np

Color = tuple[float, float, float]

# Bright enough for dark fields, and far apart in hue and lightness.
_PALETTE = (
    "#00c8ff", "#ff8c1a", "#3ddc5a", "#ff4fa3", "#ffe119", "#9d6bff",
    "#f53b3b", "#12b5a0", "#4f7dff", "#b8f03c", "#ffb3c7", "#b9773a",
)  # fmt: skip
_GOLDEN = (5**0.5 - 1) / 2


def class_color(class_id: int) -> Color:
    """The colour of a class: the same in every picture, and different for each id."""
    if class_id < 1:
        return 0.75, 0.75, 0.75
    if class_id <= len(_PALETTE):
        return as_color(_PALETTE[class_id - 1])
    saturation, value = ((0.85, 1.0), (0.5, 1.0), (0.8, 0.78))[class_id % 3]
    return colorsys.hsv_to_rgb(class_id * _GOLDEN % 1, saturation, value)


def random_colors(N: int, bright: bool = True) -> list[Color]:
    """N evenly spaced hues, shuffled the same way on every call."""
    hues = np.random.default_rng(0).permutation(N) / max(N, 1)
    return [colorsys.hsv_to_rgb(hue, 1.0, 1.0 if bright else 0.7) for hue in hues.tolist()]


def as_color(color: Any) -> Color:
    """From a name, "#rrggbb", or RGB(A) numbers from 0 to 1 or from 0 to 255."""
    if isinstance(color, str):
        from PIL.ImageColor import getrgb

        red, green, blue = getrgb(color)[:3]
        return red / 255, green / 255, blue / 255
    values = np.asarray(color, np.float64)[:3]
    red, green, blue = (values / 255 if values.max() > 1 else values).tolist()
    return red, green, blue


def to_bytes(color: Color) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in color)


def ink_on(color: Color) -> Color:
    """Black or white, whichever reads better on `color`."""
    luma = 0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2]
    return (0.0, 0.0, 0.0) if luma > 0.5 else (1.0, 1.0, 1.0)


# Blue is right and warm is wrong, which holds for colour-blind readers too.
OUTCOME_COLORS = {
    "correct": as_color("#35b5ff"),
    "missed": as_color("#ffd91a"),
    "false": as_color("#ff3b30"),
    "duplicate": as_color("#ffb3c7"),
    "wrong class": as_color("#e14dff"),
    "poorly located": as_color("#ff8c1a"),
    "crowd": class_color(0),
}

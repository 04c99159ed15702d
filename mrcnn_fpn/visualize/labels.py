"""Where labels go: inside the picture, clear of each other, and never so many as to hide it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrcnn_fpn.visualize.colors import Color, class_color
from mrcnn_fpn.visualize.fonts import line_height, text_image
from mrcnn_fpn.visualize.scene import Scene

# Labels may cover this share of the picture before they are cut down.
_BUDGET = 0.1
# A lone class is named this many times at most; beyond that it is named once, in the legend.
_REPEATS = 8


class Label(NamedTuple):
    """`words` on a plate of `color`, in pixels of the canvas."""

    words: tuple[str, ...]
    color: Color
    top: int
    left: int
    height: int
    width: int


def margin(size: int) -> int:
    """The gap between words, and at each end of a label."""
    return max(1, round(size * 0.3))


def place_labels(
    scene: Scene, size: int, zoom: float = 1.0, always_legend: bool = False
) -> list[Label]:
    """Lay out text of `size` pixels on the image enlarged by `zoom`.

    Full labels give way to scores and a legend, and those to the legend alone, as the picture
    fills. A label with no free place by its box is left out.
    """
    canvas = _Canvas(round(scene.shape[0] * zoom), round(scene.shape[1] * zoom), size)
    words, brief = scene.words, scene.brief_words
    repetitive = len(scene.legend) == 1 and len(words) > _REPEATS and not always_legend
    if brief is not None and (repetitive or not canvas.affords(words)):
        words = brief if canvas.affords(brief) else [()] * len(brief)
    if always_legend or words is not scene.words:
        canvas.put_legend(scene.legend)
    boxes = (scene.boxes * zoom).clip(0).tolist()
    for box in boxes:
        canvas.protect_if_small(box)
    for box, text, color in zip(boxes, words, scene.colors, strict=True):
        if text:
            canvas.put_by_box(text, color, box, may_cover=words is scene.words)
    return canvas.labels


class _Canvas:
    def __init__(self, height: int, width: int, size: int) -> None:
        self.height, self.width, self.size, self.line = height, width, size, line_height(size)
        self.labels: list[Label] = []
        self._cell = max(1, size // 4)
        self._taken = np.zeros((height // self._cell + 1, width // self._cell + 1), bool)
        self._small = np.zeros_like(self._taken)

    def affords(self, labels: Sequence[tuple[str, ...]]) -> bool:
        room = _BUDGET * self.height * self.width / self.line
        for words in labels:
            room -= self._length(words) if words else 0
            if room < 0:
                return False
        return True

    def put_legend(self, legend: Sequence[tuple[str, Color]]) -> None:
        rows = self.height // 3 // self.line
        if rows and len(legend) > rows:
            rest = f"{len(legend) - rows + 1} more classes", class_color(0)
            legend = [*legend[: rows - 1], rest]
        for row, (text, color) in enumerate(legend[:rows]):
            self._put(self._fit((text,), color, row * self.line, 0))

    def protect_if_small(self, box: Sequence[float]) -> None:
        """Keep labels off an object that one of them could hide."""
        if max(box[2] - box[0], box[3] - box[1]) < 3 * self.line:
            y1, x1, y2, x2 = (int(edge / self._cell) for edge in box)
            self._small[y1 + 1 : y2, x1 + 1 : x2] = True

    def put_by_box(
        self, words: tuple[str, ...], color: Color, box: Sequence[float], may_cover: bool
    ) -> None:
        """Take the first free place. One over a small object is a last resort, if `may_cover`."""
        y1, x1, y2, x2 = box
        resort = None
        for left in (x1, x2 - self._length(words)):
            for top in (y1 - self.line, y1, y2, y2 - self.line):
                label = self._fit(words, color, top, left)
                cells = self._cells(label)
                if self._taken[cells].any():
                    continue
                if not self._small[cells].any():
                    self._put(label)
                    return
                resort = resort or label
        if resort and may_cover:
            self._put(resort)

    def _length(self, words: tuple[str, ...]) -> int:
        gap = margin(self.size)
        return sum(text_image(word, self.size).width + gap for word in words) + gap

    def _fit(self, words: tuple[str, ...], color: Color, top: float, left: float) -> Label:
        length = self._length(words)
        top = max(0, min(round(top), self.height - self.line))
        return Label(
            words, color, top, max(0, min(round(left), self.width - length)), self.line, length
        )

    def _put(self, label: Label) -> None:
        self._taken[self._cells(label)] = True
        self.labels.append(label)

    def _cells(self, label: Label) -> tuple[slice, slice]:
        bottom, right = label.top + label.height - 1, label.left + label.width - 1
        rows = slice(label.top // self._cell, bottom // self._cell + 1)
        return rows, slice(label.left // self._cell, right // self._cell + 1)

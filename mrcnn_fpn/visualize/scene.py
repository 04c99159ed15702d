"""`Scene`: objects, in whichever form they came, with the colours and words to draw them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.visualize.colors import Color, as_color, class_color
from mrcnn_fpn.visualize.fonts import shorten

# A `Result`, a dataset's `Instances`, or a mapping with Matterport's keys.
Objects = Result | Instances | Mapping[str, Any]


@dataclass(frozen=True)
class Scene:
    """N objects in an image of `shape`, most important first.

    Attributes:
        boxes: [N, (y1, x1, y2, x2)] pixels.
        words: Each object's label, in parts, such as ("cell", "0.93"); empty for none.
        brief_words: What is written instead when `words` would hide the objects, beside `legend`.
        legend: Lines such as "cell: 312", each with its colour.
    """

    shape: tuple[int, int]
    boxes: np.ndarray
    masks: Sequence[BoxMask | None]
    colors: Sequence[Color]
    words: Sequence[tuple[str, ...]]
    brief_words: Sequence[tuple[str, ...]] | None = None
    legend: Sequence[tuple[str, Color]] = ()

    @classmethod
    def of(
        cls,
        shape: tuple[int, int],
        objects: Objects,
        class_names: Sequence[str] | None = None,
        *,
        colors: Any = "class",
        captions: Sequence[Any] | None = None,
    ) -> "Scene":
        boxes, masks, class_ids, scores = unpack(objects, shape)
        if class_names is None:
            class_names = getattr(objects, "class_names", None)
        names = names_of(np.abs(class_ids), class_names)
        names = [f"{n} (crowd)" if i < 0 else n for n, i in zip(names, class_ids, strict=True)]
        shades = _colors(colors, class_ids, names)
        # Matterport's arrays are padded with rows of zeros.
        real = np.flatnonzero(boxes.any(axis=1)).tolist()
        if scores is not None:
            real.sort(key=scores.tolist().__getitem__, reverse=True)
        parts = shape, boxes[real], [masks[i] for i in real], [shades[i] for i in real]
        if captions is not None:
            require_count("captions", captions, len(boxes))
            given = ("" if captions[i] is None else str(captions[i]) for i in real)
            return cls(*parts, [tuple(caption.split()) for caption in given])

        brief = [() if scores is None else (f"{scores[i]:.2f}",) for i in real]
        by_name: dict[str, list[Color]] = {}
        for i in real:
            by_name.setdefault(names[i], []).append(shades[i])
        legend = [
            (f"{name}: {len(used)}", used[0] if len(set(used)) == 1 else class_color(0))
            for name, used in sorted(by_name.items(), key=lambda item: -len(item[1]))
        ]
        words = [(names[i], *score) for i, score in zip(real, brief, strict=True)]
        return cls(*parts, words, brief, legend)

    def back_to_front(self) -> list[int]:
        """Large objects first, so that small ones stay in view."""
        sides = self.boxes[:, 2:] - self.boxes[:, :2]
        return np.argsort(-sides.prod(axis=1), kind="stable").tolist()

    def boxed(self, show_bbox: bool | None, show_mask: bool) -> list[int]:
        """The objects whose boxes are drawn. None means those with no mask to show."""
        return [
            i
            for i, mask in enumerate(self.masks)
            if (mask is None or not show_mask if show_bbox is None else show_bbox)
        ]


def unpack(
    objects: Objects, shape: tuple[int, int]
) -> tuple[np.ndarray, Sequence[BoxMask | None], np.ndarray, np.ndarray | None]:
    """Boxes, masks, class ids (negative for a crowd) and scores, checked against each other."""
    if isinstance(objects, Result | Instances):
        if tuple(objects.shape) != tuple(shape):
            raise DataError(f"The image has {shape} pixels, but its objects have {objects.shape}.")
        if isinstance(objects, Instances):
            signed = np.where(objects.crowd, -objects.class_ids, objects.class_ids)
            return objects.boxes, objects.masks, signed, None
        nothing = [None] * objects.count
        return objects.boxes, objects.box_masks or nothing, objects.class_ids, objects.scores
    if not isinstance(objects, Mapping) or objects.get("class_ids") is None:
        raise DataError(
            "Expected one image's result, its Instances, or boxes with class_ids; "
            f"got {type(objects).__name__}. (detect returns a list: take its [0].)"
        )
    boxes = as_boxes(objects["boxes"] if "boxes" in objects else objects["rois"])
    class_ids, scores = np.asarray(objects["class_ids"], np.int32), objects.get("scores")
    require_count("class_ids", class_ids, len(boxes))
    if scores is not None:
        scores = np.asarray(scores, np.float32)
        require_count("scores", scores, len(boxes))
    return boxes, box_masks(objects.get("masks"), shape, len(boxes)), class_ids, scores


def as_boxes(boxes: Any) -> np.ndarray:
    """[N, 4] float32."""
    array = np.asarray(boxes, np.float32)
    if array.size and (array.ndim != 2 or array.shape[1] != 4 or not np.isfinite(array).all()):
        raise DataError(f"Boxes must be finite, of shape [N, 4]; these have shape {array.shape}.")
    return array.reshape(-1, 4)


def box_masks(masks: Any, shape: tuple[int, int], count: int) -> Sequence[BoxMask | None]:
    """Cut [H, W, N] masks, or None, to their boxes."""
    if masks is None or count == 0:
        return [None] * count
    planes = np.asarray(masks)
    if planes.shape != (*shape, count):
        raise DataError(f"The masks have shape {planes.shape}; expected {(*shape, count)}.")
    return [BoxMask.tight(planes[..., i]) for i in range(count)]


def names_of(class_ids: np.ndarray, class_names: Sequence[str] | None) -> list[str]:
    """The name to write for each of [N] class ids."""
    if class_names is None:
        return [f"class {i}" for i in class_ids]
    if len(class_ids) and max(class_ids) >= len(class_names):
        raise DataError(
            f"There is an object of class {max(class_ids)}, but class_names has only "
            f"{len(class_names)} entries. It starts with the background."
        )
    return [shorten(class_names[i]) for i in class_ids]


def require_count(name: str, values: Any, count: int) -> None:
    if len(values) != count:
        raise DataError(f"There are {count} boxes but {len(values)} {name}.")


def _colors(colors: Any, class_ids: np.ndarray, names: Sequence[str]) -> list[Color]:
    if isinstance(colors, Mapping):
        chosen = {
            shorten(k) if isinstance(k, str) else k: as_color(color) for k, color in colors.items()
        }
        pairs = zip(names, class_ids.tolist(), strict=True)
        return [chosen.get(name) or chosen.get(i) or class_color(i) for name, i in pairs]
    if colors is None or isinstance(colors, str):
        if colors not in (None, "class", "instance"):
            raise ConfigError(
                f'colors must be "class", "instance", a list or a dict by class, not {colors!r}.'
            )
        keys = range(1, len(class_ids) + 1) if colors == "instance" else class_ids.tolist()
        palette = {key: class_color(key) for key in set(keys)}
        return [palette[key] for key in keys]
    cycle = [as_color(color) for color in colors]
    if len(class_ids) and not cycle:
        raise ConfigError("colors is empty.")
    return [cycle[i % len(cycle)] for i in range(len(class_ids))]

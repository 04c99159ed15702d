"""What `detect` returns for one image."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mrcnn_fpn.data.masks import BoxMask, expand_masks

_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Result(Mapping[str, Any]):
    """The objects found in an image of `shape` (height, width), best first.

    As a mapping it has Matterport's keys (`rois`, `class_ids`, `scores`, `masks`) and `boxes`.
    `result["masks"]` builds the [H, W, N] bool array anew on each request.

    Attributes:
        boxes: [N, (y1, x1, y2, x2)] float32 pixels, inside the image.
        class_ids: [N] int32, indices into `class_names`.
        scores: [N] float32.
        box_masks: One box-sized mask for each object; None from a model with no mask head.
        class_names: The model's classes, background first.
    """

    shape: tuple[int, int]
    boxes: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    box_masks: Sequence[BoxMask] | None
    class_names: Sequence[str]

    @property
    def count(self) -> int:
        """The number of objects. (`len` counts keys, as for any mapping.)"""
        return len(self.boxes)

    def select(self, which: np.ndarray | slice | Sequence[int]) -> "Result":
        """The objects picked by indices, a slice or a bool array such as `r["scores"] > 0.9`."""
        index = np.arange(self.count)[which]
        return replace(
            self,
            boxes=self.boxes[index],
            class_ids=self.class_ids[index],
            scores=self.scores[index],
            box_masks=None if self.box_masks is None else [self.box_masks[i] for i in index],
        )

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        if key == "rois":
            return np.rint(self.boxes).astype(np.int32)
        if key == "masks":
            return expand_masks(self.box_masks or [], self.shape)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        yield from ("rois", "boxes", "class_ids", "scores")
        if self.box_masks is not None:
            yield "masks"

    def __contains__(self, key: object) -> bool:
        return key in tuple(self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        ids, counts = np.unique(self.class_ids, return_counts=True)
        found = ", ".join(f"{self.class_names[i]}: {n}" for i, n in zip(ids, counts, strict=True))
        return f"<Result {self.shape[0]}×{self.shape[1]}, {found or 'nothing found'}>"

    def _repr_html_(self) -> str:
        """In a notebook: the count of each class, and the best few objects."""
        rows = [["class", "score", "y1", "x1", "y2", "x2", "mask area" if self.box_masks else ""]]
        for i, box in enumerate(self["rois"][:_ROWS_SHOWN]):
            name = self.class_names[self.class_ids[i]]
            area = self.box_masks[i].area if self.box_masks else ""
            rows.append([name, f"{self.scores[i]:.3f}", *map(str, (*box, area))])
        if self.count > _ROWS_SHOWN:
            rows.append([f"and {self.count - _ROWS_SHOWN:,} more"])
        lines = (
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(["th"] + ["td"] * self.count, rows, strict=False)
        )
        table = f"<table>{''.join(lines)}</table>" if self.count else ""
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{table}"

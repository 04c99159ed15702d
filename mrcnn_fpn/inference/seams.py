"""Joining the detections of overlapping tiles, so that each object comes out once and whole.

A tile answers for the objects centred in its core, because it has the best view of those. Two
cases are left. An object centred on a seam is claimed twice, and the worse view is dropped. One
larger than the overlap is cut in every tile, and the pieces that agree where their tiles overlap
are stitched.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.tiles import TilePlan
from mrcnn_fpn.ops.boxes import box_area, box_sides

# Two tiles may place one object's centre this far apart: a share of its side, plus network pixels.
_SLACK_SHARE, _SLACK_PIXELS = 0.15, 2
# Views of one object share this much. Pieces with no better partner are stitched on less.
_SAME, _LEAST_STITCH = 0.5, 0.1
_LEAST_SCORE_RATIO = 0.3


def join_tiles(plan: TilePlan, results: Iterable[tuple[int, Result]]) -> Result:
    """One result from (tile index, result in that tile's pixels) pairs, best first."""
    parts, origins = [], []
    for tile, result in results:
        parts.append(_claimed(result, tile, plan))
        origins.append(np.full(parts[-1].count, tile))
    found = _concatenate(parts)
    kept, groups = _Seams(found, np.concatenate(origins), plan).resolve()
    return _best_first([found.select(kept), *(_stitched(found.select(g)) for g in groups)])


def add_large_objects(tiled: Result, whole: Result, largest: float) -> Result:
    """Add the objects of a whole-frame pass that are too large for tiles, in place of their parts.

    Where the tiles' detections are the more confident, they stand, and the large one goes.
    """
    large = whole.select(box_sides(whole.boxes).max(axis=1) > largest)
    keep_small, keep_large = np.ones(tiled.count, bool), np.ones(large.count, bool)
    for index in range(large.count):
        near = np.flatnonzero(
            keep_small
            & (tiled.class_ids == large.class_ids[index])
            & (box_area(_meet(tiled.boxes, large.boxes[index])) > 0)
        )
        big = _shape_of(large, index)
        smalls = [_shape_of(tiled, other) for other in near.tolist()]
        inside = near[[_shared(big, s) > _SAME * _area(s) for s in smalls]] if smalls else near
        if len(inside) and np.median(tiled.scores[inside]) > 1.1 * large.scores[index]:
            keep_large[index] = False
        else:
            keep_small[inside] = False
    return _best_first([tiled.select(keep_small), large.select(keep_large)])


class _Seams:
    """The detections of all tiles in the image's coordinates; `tiles` says whose each one is."""

    def __init__(self, found: Result, tiles: np.ndarray, plan: TilePlan) -> None:
        self.found, self.tiles = found, tiles
        self.windows, self.cores = plan.windows[tiles], plan.cores[tiles]
        centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
        # How far a box's centre lies inside its tile's core; below 0, another tile's has it.
        self.depth = np.minimum(centres - self.cores[:, :2], self.cores[:, 2:] - centres).min(
            axis=1
        )
        self._area_in = cache(lambda i, tile: _area(_shape_of(found, i), plan.windows[tile]))

    def resolve(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The detections that stand as they are, and the groups to stitch."""
        kept = np.ones(self.found.count, bool)
        matched: set[tuple[int, int]] = set()  # (detection, another tile that has seen it)
        links = []
        for differ, _, a, b, iou, containment in sorted(self._pairs()):
            sightings = {(a, self.tiles[b]), (b, self.tiles[a])}
            unmatched = not sightings & matched
            # A doubtful detection must not swallow a sure one just by lying over it.
            least, most = sorted(self.found.scores[[a, b]])
            alike = least >= _LEAST_SCORE_RATIO * most
            a_out, b_out = self._leaves(a, b), self._leaves(b, a)
            if a_out and b_out:
                # Containment, because a U is one piece in one tile and two in the next.
                is_part = containment > _SAME and not differ and alike
                if is_part or (unmatched and iou > (_LEAST_STITCH if alike else _SAME)):
                    links.append((a, b))
                    matched |= sightings
                continue
            a_wins = a_out if a_out != b_out else self.depth[a] >= self.depth[b]
            winner, loser = (a, b) if a_wins else (b, a)
            is_stray = self.depth[loser] <= 0 and (loser, self.tiles[winner]) not in matched
            is_part = is_stray and containment > _SAME and not differ
            if is_part or (iou > _SAME and (unmatched or not differ)):
                matched |= sightings
                if kept[winner]:
                    kept[loser] = False

        groups = DisjointSet()
        for a, b in links:
            if kept[a] and kept[b]:
                groups.add(a)
                groups.add(b)
                groups.merge(a, b)
        kept[list(groups)] = False
        return kept, [np.array(sorted(group)) for group in groups.subsets()]

    def _pairs(self) -> Iterator[tuple[bool, float, int, int, float, float]]:
        """Detections of two tiles that meet, sortable so that the likeliest matches come first.

        Each is (classes differ, -IoU, a, b, IoU, shared area over the smaller's), counting only
        the pixels that both tiles see.
        """
        boxes = shapely.box(*self.found.boxes.T)
        pairs = shapely.STRtree(boxes).query(boxes)
        for a, b in pairs[:, self.tiles[pairs[0]] < self.tiles[pairs[1]]].T.tolist():
            if shared := _shared(_shape_of(self.found, a), _shape_of(self.found, b)):
                areas = self._area_in(a, self.tiles[b]), self._area_in(b, self.tiles[a])
                iou = shared / max(sum(areas) - shared, shared)
                differ = bool(self.found.class_ids[a] != self.found.class_ids[b])
                yield differ, -iou, a, b, iou, shared / max(min(areas), shared)

    def _leaves(self, index: int, other: int) -> bool:
        """Whether a detection reaches out of the other one's tile."""
        box, window = self.found.boxes[index], self.windows[other]
        return bool((box[:2] < window[:2]).any() or (box[2:] > window[2:]).any())


# An object's mask, or its (y1, x1, y2, x2) box if it has no pixels.
_Shape = BoxMask | np.ndarray


def _shape_of(result: Result, index: int) -> _Shape:
    if result.box_masks is not None and result.box_masks[index].pixels.size:
        return result.box_masks[index]
    return result.boxes[index]


def _bounds(shape: _Shape) -> np.ndarray:
    return np.array(shape.box) if isinstance(shape, BoxMask) else shape


def _meet(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The part of [..., 4] boxes inside a box."""
    return boxes.clip(np.tile(box[:2], 2), np.tile(box[2:], 2))


def _within(mask: BoxMask, box: np.ndarray) -> np.ndarray:
    y1, x1, y2, x2 = (np.rint(box).astype(int) - [mask.top, mask.left] * 2).clip(0)
    return mask.pixels[y1:y2, x1:x2]


def _area(shape: _Shape, window: np.ndarray | None = None) -> float:
    box = _bounds(shape) if window is None else _meet(_bounds(shape), window)
    return float(_within(shape, box).sum() if isinstance(shape, BoxMask) else box_area(box))


def _shared(first: _Shape, second: _Shape) -> float:
    box = _meet(_bounds(first), _bounds(second))
    if not box_area(box):
        return 0
    if isinstance(first, BoxMask) and isinstance(second, BoxMask):
        return float(np.count_nonzero(_within(first, box) & _within(second, box)))
    return _area(first if isinstance(first, BoxMask) else second, box)


def _claimed(result: Result, tile: int, plan: TilePlan) -> Result:
    """The objects centred in or near a tile's core, moved to the image's coordinates."""
    top, left = plan.windows[tile, :2].tolist()
    boxes = result.boxes + np.array([top, left, top, left], np.float32)
    centres, core = (boxes[:, :2] + boxes[:, 2:]) / 2, plan.cores[tile]
    slack = _SLACK_SHARE * box_sides(boxes) + _SLACK_PIXELS / plan.scale
    near = ((centres + slack >= core[:2]) & (centres - slack <= core[2:])).all(axis=1)
    result = replace(result, shape=plan.shape, boxes=boxes).select(near)
    if result.box_masks is None:
        return result
    moved = [BoxMask(mask.top + top, mask.left + left, mask.pixels) for mask in result.box_masks]
    return replace(result, box_masks=moved)


def _stitched(pieces: Result) -> Result:
    """One object from its pieces. They vote on its class, and the best gives its score."""
    votes = np.bincount(pieces.class_ids, pieces.scores * (box_area(pieces.boxes) + 1))
    best = np.argmax(np.where(pieces.class_ids == votes.argmax(), pieces.scores, -1))
    whole = replace(pieces.select([int(best)]), boxes=_enclosing(pieces.boxes)[None])
    masks = [mask for mask in pieces.box_masks or () if mask.pixels.size]
    if not masks:
        return whole
    top, left, bottom, right = _enclosing(np.array([mask.box for mask in masks])).tolist()
    pixels = np.zeros((bottom - top, right - left), bool)
    for mask in masks:
        pixels[BoxMask(mask.top - top, mask.left - left, mask.pixels).window] |= mask.pixels
    return replace(whole, box_masks=[BoxMask(top, left, pixels)])


def _enclosing(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _concatenate(parts: Sequence[Result]) -> Result:
    masks = [mask for part in parts for mask in part.box_masks or ()]
    return replace(
        parts[0],
        boxes=np.concatenate([part.boxes for part in parts]),
        class_ids=np.concatenate([part.class_ids for part in parts]),
        scores=np.concatenate([part.scores for part in parts]),
        box_masks=None if parts[0].box_masks is None else masks,
    )


def _best_first(parts: Sequence[Result]) -> Result:
    result = _concatenate(parts)
    return result.select(np.argsort(-result.scores, kind="stable"))

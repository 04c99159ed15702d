"""Masks as polygons, with their holes and parts."""

from collections.abc import Sequence

import numpy as np
import shapely

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference.results import Result


def outlines(result: Result) -> list[shapely.Geometry]:
    """A valid Polygon or MultiPolygon for each object, in (x, y) pixels.

    Outlines follow the pixels' edges, so each has exactly its mask's area. An object with no
    mask, or an empty one, gets its box.
    """
    masks: Sequence[BoxMask | None] = result.box_masks or [None] * result.count
    return [
        _mask_outline(mask) if mask is not None and mask.area else shapely.box(x1, y1, x2, y2)
        for mask, (y1, x1, y2, x2) in zip(masks, result.boxes.tolist(), strict=True)
    ]


def _mask_outline(mask: BoxMask) -> shapely.Geometry:
    framed = np.zeros(np.add(mask.pixels.shape, 2), bool)
    framed[1:-1, 1:-1] = mask.pixels
    # The boundary as straight runs, cut wherever two of them meet, which is what GEOS needs.
    corners = framed[:-1, :-1] ^ framed[:-1, 1:] ^ framed[1:, :-1] ^ framed[1:, 1:]
    saddles = (
        (framed[:-1, :-1] == framed[1:, 1:])
        & (framed[:-1, 1:] == framed[1:, :-1])
        & (framed[:-1, :-1] != framed[:-1, 1:])
    )
    # Along a grid line, corners pair up as the ends of runs. Two runs meet at a saddle.
    y, x = np.nonzero(corners | saddles)
    ends = np.repeat(np.column_stack([x, y]), 1 + saddles[y, x], axis=0)
    runs = np.concatenate([ends, ends[np.argsort(ends[:, 0], kind="stable")]]).reshape(-1, 2, 2)
    corner = np.array([mask.left, mask.top], float)
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(runs + corner)))
    if len(faces) > 1:  # Holes are faces too.
        inside = shapely.get_coordinates(shapely.point_on_surface(faces)) - corner
        faces = faces[mask.pixels[inside[:, 1].astype(int), inside[:, 0].astype(int)]]
    return faces[0] if len(faces) == 1 else shapely.multipolygons(faces)

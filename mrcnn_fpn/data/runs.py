"""COCO's run lengths, decoded straight to a box-sized mask."""

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import DataError

_LONGEST_NUMBER = 7  # Characters of five bits each.


def decode_counts(text: bytes) -> np.ndarray:
    """The run lengths in a compressed `counts` string.

    A character holds five bits of a signed number, low bits first, and a sixth that says more
    follow. From the fourth on, each number is the difference from the run two before it.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise DataError("its RLE `counts` text is damaged")
    ends = np.flatnonzero(codes < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    if lengths.max() > _LONGEST_NUMBER:
        raise DataError("its RLE `counts` text is damaged")
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    counts = np.add.reduceat((codes & 31) << 5 * places, starts)
    counts -= (codes[ends] >> 4) << 5 * lengths
    counts[1::2] = counts[1::2].cumsum()
    counts[2::2] = counts[2::2].cumsum()
    return counts


def mask_from_counts(counts: np.ndarray, height: int) -> BoxMask:
    """Paint runs that alternate off and on, column by column, in columns `height` pixels long."""
    edges = np.cumsum(counts)
    ends = edges[1::2]
    starts = edges[: 2 * len(ends) : 2]
    starts, ends = starts[ends > starts], ends[ends > starts]
    if not starts.size:
        return BoxMask(0, 0, np.zeros((0, 0), bool))
    (first, tops), (last, feet) = np.divmod(starts, height), np.divmod(ends - 1, height)
    top, foot = (int(tops.min()), int(feet.max()) + 1) if (first == last).all() else (0, height)
    left, rows, columns = int(first[0]), foot - top, int(last[-1] - first[0]) + 1
    inside = np.zeros(2 * len(starts) + 2, np.int64)
    inside[1:-1:2] = (first - left) * rows + tops - top
    inside[2:-1:2] = (last - left) * rows + feet - top + 1
    inside[-1] = rows * columns
    flat = np.repeat(np.arange(len(inside) - 1) % 2 == 1, inside[1:] - inside[:-1])
    return BoxMask(top, left, np.ascontiguousarray(flat.reshape(columns, rows).T))


def mask_from_rows(counts: np.ndarray, width: int) -> BoxMask:
    """As `mask_from_counts`, for runs that go row by row."""
    turned = mask_from_counts(counts, width)
    return BoxMask(turned.left, turned.top, np.ascontiguousarray(turned.pixels.T))

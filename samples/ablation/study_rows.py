"""The rows of the FPN paper's tables, as systems and settings."""

from typing import Any, NamedTuple


class Row(NamedTuple):
    """One line of a table.

    Attributes:
        key: The table's name and a letter.
        weights_of: The row whose trained model this one scores again, under its own `settings`.
        proposals_of: The row whose RPN proposes for this one.
        length: Its steps, as a multiple of every other row's.
    """

    key: str
    label: str
    system: str
    settings: dict[str, Any]
    weights_of: str | None = None
    proposals_of: str | None = None
    length: int = 1


class Table(NamedTuple):
    """`columns` maps headings to figures of `evaluate`. The plot shows the `plotted` ones."""

    title: str
    columns: dict[str, str]
    plotted: tuple[str, str]
    rows: list[Row]


def _by_size(figure: str) -> dict[str, str]:
    return {size: f"{figure}_{size}" for size in ("small", "medium", "large")}


_PYRAMIDS = {
    "a": ("C4", "c4"),
    "b": ("C5", "c5"),
    "c": ("FPN", "fpn"),
    "d": ("no top-down", "no_top_down"),
    "e": ("no lateral", "no_lateral"),
    "f": ("P2 only", "p2"),
}
_MAX = {"ROI_POOLING": "max"}
_AP = {"AP50": "box_ap50", "AP": "box_ap", **_by_size("box_ap")}


def _pyramids(table: str, letters: str, system: str, settings: dict, **links: Any) -> list[Row]:
    return [
        Row(table + letter, label, system, {"PYRAMID": pyramid, **settings}, **links)
        for letter, (label, pyramid) in _PYRAMIDS.items()
        if letter in letters
    ]


def _segments(key: str, label: str, windows: list[int], side: int, length: int = 1) -> Row:
    settings = {"SEGMENT_WINDOWS": windows, "SEGMENT_MASK_SIZE": side}
    return Row(key, label, "SegmentProposer", settings, length=length)


def _extra(key: str, label: str, weights_of: str | None = None, **settings: Any) -> Row:
    return Row(key, label, "FasterRCNN", settings, weights_of)


TABLES = [
    Table(
        "Table 1: RPN",
        {"AR100": "box_ar100", "AR1k": "box_ar1000", **_by_size("box_ar1000")},
        ("AR1k", "small"),
        _pyramids("1", "abcdef", "RPN", {}),
    ),
    Table(
        "Table 2: Fast R-CNN on the proposals of 1c",
        _AP,
        ("AP", "small"),
        _pyramids("2", "abcdef", "FastRCNN", _MAX, proposals_of="1c"),
    ),
    Table(
        "Table 3: Faster R-CNN, unshared features",
        _AP,
        ("AP", "small"),
        _pyramids("3", "abc", "FasterRCNN", {**_MAX, "SHARED_FEATURES": False}),
    ),
    Table(
        "Table 5: sharing features",
        _AP,
        ("AP", "small"),
        [
            Row("5a", "unshared", "FasterRCNN", {}, weights_of="3c"),
            Row("5b", "shared, four steps", "FasterRCNN", {**_MAX, "ALTERNATING_TRAINING": True}),
            Row("5c", "shared, joint", "FasterRCNN", _MAX),
        ],
    ),
    Table(
        "Table 6: segment proposals",
        {"AR1k": "mask_ar1000", **_by_size("mask_ar1000")},
        ("AR1k", "small"),
        [
            _segments("6a", "5×5", [5], 14),
            _segments("6b", "7×7", [7], 14),
            _segments("6c", "both", [5, 7], 14),
            _segments("6d", "+ 28×28 masks", [5, 7], 28),
            _segments("6e", "+ doubled schedule", [5, 7], 28, length=2),
        ],
    ),
    Table(
        "Further settings: Faster R-CNN, joint, RoIAlign",
        _AP,
        ("AP", "small"),
        [
            _extra("xa", "defaults"),
            _extra("xb", "concatenation", PYRAMID_MERGE="concat"),
            _extra("xc", "no output block", PYRAMID_OUTPUT="none"),
            _extra("xd", "3×3 and ReLU", PYRAMID_OUTPUT="conv_relu"),
            _extra("xe", "residual block", PYRAMID_OUTPUT="residual"),
            _extra("xf", "RPN head per level", RPN_HEAD_PER_LEVEL=True),
            _extra("xg", "hard example mining", HARD_EXAMPLE_MINING=True),
            _extra("xh", "global context", GLOBAL_CONTEXT=True),
            _extra("xi", "iterative regression", "xa", BOX_ITERATIONS=2),
            _extra("xj", "multi-scale testing", "xa", TEST_SCALES=[0.5, 1, 2]),
            _extra("xk", "image pyramid", PYRAMID="image"),
        ],
    ),
]
ROWS = {row.key: row for table in TABLES for row in table.rows}

"""A report on a dataset, laid out for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from mrcnn_fpn.checking.fit import GOOD_IOU, POOR_IOU
from mrcnn_fpn.data.problems import Problem
from mrcnn_fpn.evaluation.tables import Table, printable

_SPREADS = {
    "image_width": "image width",
    "image_height": "image height",
    "objects_per_image": "objects in an image",
    "object_size": "object size (root of box area)",
    "resized_object_size": "  after resizing",
    "object_aspect": "object width / height",
}
_MOST_LOST = 10
_LONGEST_VALUE = 44


def report_text(report: Mapping[str, Any]) -> str:
    """What needs attention comes last, where it stays on the screen."""
    lost = [f"{item['file']}, {item['object']}" for item in report["lost_to_resizing"]]
    if len(lost) > _MOST_LOST:
        lost[_MOST_LOST:] = [f"and {len(lost) - _MOST_LOST:,} more, which --json lists"]
    problems = [str(Problem(**problem)) for problem in report["problems"]]
    sections = [
        _overview(report),
        _classes(report),
        _sizes(report),
        _settings(report["settings"]),
        _anchors(report["anchor_coverage"]),
        _listed("Lost to resizing", lost),
        _listed("Warnings", report["warnings"]),
        _listed(f"Problems in the files ({len(problems):,})", problems)
        or "No problems in the files.",
    ]
    return "\n\n".join(filter(None, sections))


def _overview(report: Mapping[str, Any]) -> str:
    types = ", ".join(f"{kind} ({count:,})" for kind, count in report["pixel_types"].items())
    lines = {
        "Format": ", ".join(report["formats"]),
        "Images": f"{report['images']:,} ({report['empty_images']:,} with no objects)",
        "Objects": f"{report['objects']:,} ({report['objects_with_masks']:,} with masks)",
        "Crowds": report["crowds"] and f"{report['crowds']:,}, which training and scores ignore",
        "Bands": types,
    }
    return "\n".join(f"{name + ':':9}{text}" for name, text in lines.items() if text)


def _classes(report: Mapping[str, Any]) -> str:
    splits = report["splits"]
    rows = [[name, *(s["classes"][name] for s in splits.values())] for name in report["classes"]]
    images = ["(images)", *(split["images"] for split in splits.values())]
    header = list(splits) if len(splits) > 1 else ["objects"]
    return Table("Classes", ["", *header], [*rows, images]).text()


def _sizes(report: Mapping[str, Any]) -> str:
    rows = [
        [title, *(_Number(value) for value in report[key].values())]
        for key, title in _SPREADS.items()
        if report[key]
    ]
    return Table("Sizes, in pixels", ["", "least", "5%", "median", "95%", "most"], rows).text()


class _Number:
    """A table cell that is set to the right, with decimals only where they matter."""

    def __init__(self, value: float) -> None:
        self.value = value

    def __str__(self) -> str:
        return f"{self.value:,.0f}" if self.value >= 10 else f"{self.value:.2g}"


def _settings(settings: Mapping[str, Mapping[str, Any]]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, item in settings.items():
        by_reason.setdefault(item["reason"], []).append(name)
    rows = [
        [name, _short(settings[name]["value"]), reason if name == names[0] else '  "']
        for reason, names in by_reason.items()
        for name in names
    ]
    title = "Settings that training would choose"
    return Table(title, ["setting", "value", "why"], rows).text() if rows else ""


def _short(value: Any) -> str:
    if isinstance(value, list):
        text = f"[{', '.join(map(_short, value))}]"
    else:
        text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def _anchors(coverage: Mapping[str, float] | None) -> str:
    if coverage is None:
        return ""
    return (
        f"Anchor coverage: {coverage['covered']:.1%} of objects have an anchor with an IoU of "
        f"{GOOD_IOU} or more; {coverage['poor']:.1%} stay under {POOR_IOU}."
    )


def _listed(title: str, lines: Sequence[str]) -> str:
    return "\n".join([title, *(f"  {printable(line)}" for line in lines)]) if lines else ""

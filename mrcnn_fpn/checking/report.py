"""The findings about a dataset, as plain values that JSON can hold."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from mrcnn_fpn.checking.fit import measure_fit, spread
from mrcnn_fpn.checking.survey import Survey, check_pixels
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.problems import Problem
from mrcnn_fpn.data.splitting import shared_duplicates
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.messages import some
from mrcnn_fpn.ops.boxes import box_area, box_sides

_FEW_OBJECTS = 10


def make_report(
    found: Survey, settings: Mapping[str, Any], minutes: float | None = None
) -> dict[str, Any]:
    """Counts, sizes, problems, and the settings that training would choose (docs/check.md)."""
    dataset, facts = found.dataset, list(found.images.values())
    splits: dict[str, list[int]] = {}
    for image_id in found.images:
        split = dataset.image_info[image_id].get("split")
        splits.setdefault(split if split in ("val", "test") else "train", []).append(image_id)
    names = dataset.class_names[1:]
    boxes = np.concatenate([image.boxes for image in facts])
    heights, widths = box_sides(boxes).T
    kinds = Counter(f"{image.bands} x {image.dtype}" for image in facts if image.bands)
    report: dict[str, Any] = {
        "images": len(facts),
        "objects": len(boxes),
        "classes": _by_name(names, found.class_counts(list(found.images))),
        "objects_with_masks": sum(image.with_masks for image in facts),
        "crowds": sum(image.crowds for image in facts),
        "empty_images": sum(not len(image.boxes) and not image.crowds for image in facts),
        "formats": sorted({info["source"] for info in dataset.image_info}),
        "pixel_types": dict(kinds.most_common()),
        "splits": {
            split: {"images": len(ids), "classes": _by_name(names, found.class_counts(ids))}
            for split, ids in sorted(splits.items(), key=lambda item: item[0] != "train")
        },
        "image_height": spread([image.shape[0] for image in facts]),
        "image_width": spread([image.shape[1] for image in facts]),
        "objects_per_image": spread([len(image.boxes) for image in facts]),
        "object_size": spread(np.sqrt(box_area(boxes))),
        "object_aspect": spread(widths / heights),
        "resized_object_size": None,
        "anchor_coverage": None,
        "lost_to_resizing": [],
        "settings": {},
        "duplicates": _duplicates(found, splits),
    }
    warnings = _class_warnings(report["splits"])
    try:
        train = dataset.subset(splits.get("train", found.images))
        config = Config.from_dataset(train, minutes=minutes, **settings)
    except DataError as error:
        warnings.append(f"No settings can be chosen: {error}")
    else:
        check_pixels(found, config)
        figures, misfits = measure_fit(found, config)
        report |= figures
        warnings += misfits
        report["settings"] = {
            name: {"value": _plain(value), "reason": config.reasons.get(name, "set by you")}
            for name, value in config.explicit().items()
        }
    problems = sorted(dataset.problems, key=lambda problem: (not problem.left_out, problem.file))
    return report | {"warnings": warnings, "problems": [asdict(problem) for problem in problems]}


def _by_name(names: list[str], counts: np.ndarray) -> dict[str, int]:
    return dict(zip(names, counts[1:].tolist(), strict=True))


def _duplicates(found: Survey, splits: Mapping[str, list[int]]) -> list[dict[str, str]]:
    """Held-out images that training would see too. Each also becomes a problem."""
    dataset, pairs = found.dataset, []
    for split in ("val", "test"):
        if "train" not in splits or split not in splits:
            continue
        train, held_out = dataset.subset(splits["train"]), dataset.subset(splits[split])
        for train_id, held_id in shared_duplicates(train, held_out):
            original, copy = train.image_name(train_id), held_out.image_name(held_id)
            pairs.append({"train": original, split: copy})
            message = f"this {split} image looks like a duplicate of the training image {original}"
            dataset.problems.add(Problem(copy, None, message), warn=False)
    return pairs


def _class_warnings(splits: Mapping[str, Mapping[str, Any]]) -> list[str]:
    if "train" not in splits:
        return []
    taught, warnings = splits["train"]["classes"], []
    scored = splits.get("val", splits["train"])["classes"]
    for text, names in {
        "No training objects of": [name for name, count in taught.items() if not count],
        f"Under {_FEW_OBJECTS} training objects of": [
            name for name, count in taught.items() if 0 < count < _FEW_OBJECTS
        ],
        "No validation objects, and so no score, for": [
            name for name, count in taught.items() if count and not scored[name]
        ],
    }.items():
        if names:
            warnings.append(f"{text}: {some(names)}.")
    spellings: dict[str, list[str]] = {}
    for name in taught:
        spellings.setdefault(name.casefold().strip(), []).append(name)
    return warnings + [
        f"{' and '.join(map(repr, names))} are separate classes. Should they be one?"
        for names in spellings.values()
        if len(names) > 1
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value

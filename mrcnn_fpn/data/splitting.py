"""Setting images aside for validation without letting near-duplicates cross over."""

import json
import os
import warnings
from collections import Counter

import numpy as np

from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.duplicates import MOST_COMPARED, name_order, similar_pairs
from mrcnn_fpn.data.problems import DataWarning
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.files import atomic_path


def split_dataset(
    dataset: Dataset, fraction: float = 0.1, seed: int = 0, most: int | None = None
) -> tuple[Dataset, Dataset | None]:
    """(train, val), with about `fraction` of the images in `val`, and no more than `most`.

    Near-duplicates stay on one side, and every class keeps examples in `train`. A dataset that
    has no image to spare, such as a single mosaic, gives (dataset, None).
    """
    if not 0 < fraction < 1 or (most is not None and most < 1):
        raise ConfigError(f"Expected 0 < fraction < 1 and most >= 1; got {fraction} and {most}.")
    count = len(dataset)
    limit = min(most or count, count - 1)
    wanted = min(max(round(count * fraction), 1), limit)
    val = []
    if count > 1:
        groups = _groups(dataset)
        shuffled = [groups[n] for n in np.random.default_rng(seed).permutation(len(groups))]
        val = _pick(dataset, shuffled, wanted, min(limit, max(count // 2, wanted)))
        largest = max(groups, key=len)
        if not val and len(largest) > 1:
            warnings.warn(
                f"{len(largest)} of the {count} images look alike, as the frames of one video do. "
                "The last of them by name are used for validation, so its score will be higher "
                "than on new scenes.",
                DataWarning,
                stacklevel=2,
            )
            order = name_order([(dataset, image_id) for image_id in largest])
            val = [largest[n] for n in order[1:][-wanted:]]
    if not val:
        warnings.warn("There are too few images to set any aside.", DataWarning, stacklevel=2)
        return dataset, None
    return dataset.subset(sorted(set(range(count)) - set(val))), dataset.subset(sorted(val))


def shared_duplicates(train: Dataset, val: Dataset) -> list[tuple[int, int]]:
    """(train image id, val image id) for near-duplicates that lie on both sides."""
    items = [(dataset, i) for dataset in (train, val) for i in range(len(dataset))]
    return [(i, j - len(train)) for i, j in similar_pairs(items) if i < len(train) <= j]


def record_split(train: Dataset, val: Dataset | None, path: str | os.PathLike[str]) -> None:
    """Write the names of the images on each side as JSON."""
    sides = {"train": train, "val": val}
    names = {k: [d.image_name(i) for i in range(len(d))] if d else [] for k, d in sides.items()}
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(names, indent=1) + "\n", encoding="utf-8")


def _groups(dataset: Dataset) -> list[list[int]]:
    """Image ids, joined through chains of near-duplicates."""
    leaders = list(range(len(dataset)))

    def leader(image_id: int) -> int:
        while leaders[image_id] != image_id:
            leaders[image_id] = leaders[leaders[image_id]]
            image_id = leaders[image_id]
        return image_id

    for first, second in similar_pairs([(dataset, i) for i in range(len(dataset))]):
        leaders[leader(second)] = leader(first)
    groups: dict[int, list[int]] = {}
    for image_id in range(len(dataset)):
        groups.setdefault(leader(image_id), []).append(image_id)
    return list(groups.values())


def _pick(dataset: Dataset, groups: list[list[int]], wanted: int, limit: int) -> list[int]:
    """Whole groups, in the order given, until they hold `wanted` images and an object."""

    def classes(group: list[int]) -> set[int]:
        return set().union(*(dataset._classes_in(image_id) for image_id in group))

    # In how many groups each class remains, counted only as far as is needed to spare one.
    remaining: Counter[int] = Counter()
    uncounted = iter(reversed(range(len(groups))))
    counted: set[int] = set()
    taken: set[int] = set()
    val: list[int] = []
    for ceiling in (min(wanted + wanted // 4, limit), limit):
        for n, group in enumerate(groups):
            if len(val) >= wanted:
                break
            if n in taken or len(val) + len(group) > ceiling:
                continue
            own = classes(group)
            while any(remaining[c] <= (n in counted) for c in own):
                other = next(uncounted, None)
                if other is None or len(counted) > MOST_COMPARED:
                    break
                if other not in taken:
                    counted.add(other)
                    remaining.update(classes(groups[other]))
            if (own or val) and all(remaining[c] > (n in counted) for c in own):
                remaining.subtract(own if n in counted else ())
                taken.add(n)
                val += group
        if val:
            break
    return val

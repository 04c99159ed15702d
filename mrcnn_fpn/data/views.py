"""A dataset seen through a choice of images or another numbering of classes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mrcnn_fpn.data.dataset import UNNAMED, Dataset, spelling_key
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.errors import DataError


class View(Dataset):
    """What `Dataset.subset` and `Dataset.with_classes` return. It copies no pixels or labels."""

    def __init__(
        self,
        parent: Dataset,
        image_ids: Iterable[int] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.parent, self.problems = parent, parent.problems
        self.has_masks, self._fingerprinted = parent.has_masks, parent._fingerprinted
        self._ids = [int(i) for i in (range(len(parent)) if image_ids is None else image_ids)]
        for image_id in self._ids:
            if not 0 <= image_id < len(parent):
                raise DataError(f"No image {image_id}: the dataset has {len(parent)} images.")
        self.image_info = [parent.image_info[i] for i in self._ids]
        # The index here of each of the parent's classes, 0 where it has none.
        self._index = np.arange(parent.num_classes, dtype=np.int32)
        self.class_info = list(parent.class_info)
        if names is not None:
            self._follow(list(names))
        self.prepare()
        self.class_names = list(parent.class_names if names is None else names)
        self.class_from_source_map = {
            key: int(self._index[old])
            for key, old in parent.class_from_source_map.items()
            if self._index[old] or not old
        }
        self.sources = parent.sources
        self.source_class_ids = {
            source: sorted(set(self._index[old].tolist()))
            for source, old in parent.source_class_ids.items()
        }

    def _follow(self, names: list[str]) -> None:
        parent = self.parent
        wanted = {name: index for index, name in enumerate(names) if index}
        if len(wanted) != len(names) - 1:
            raise DataError(f"Class names must be distinct, after the background; got {names}.")
        if parent.class_names[1:] == [UNNAMED] and len(wanted) == 1:
            wanted[UNNAMED] = 1  # Files that name no class can only mean this one.
        alike = {spelling_key(name): index for name, index in wanted.items()}
        found = [wanted.get(n) or alike.get(spelling_key(n), 0) for n in parent.class_names[1:]]
        self._index = np.array([0, *found], np.int32)
        homeless = set(np.flatnonzero(self._index == 0).tolist()) - {0}
        for image_id in self._ids if homeless else ():
            for old in sorted(parent._classes_in(image_id) & homeless):
                raise DataError(
                    f"{parent.image_name(image_id)} has an object of class "
                    f"{parent.class_names[old]!r}, which is not among the {len(wanted)} "
                    f"expected: {', '.join(names[1:21])}{', ...' if len(names) > 21 else ''}."
                )
        known = {int(new): parent.class_info[old] for old, new in enumerate(self._index) if new}
        spare = max((c["id"] for c in known.values() if isinstance(c["id"], int)), default=0)
        self.class_info = [parent.class_info[0]]
        for index, name in enumerate(names[1:], 1):
            spare += index not in known
            self.class_info.append({**known.get(index, {"source": "", "id": spare}), "name": name})

    def load_image(self, image_id: int) -> np.ndarray:
        return self.parent.load_image(self._ids[image_id])

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        masks, class_ids = self.parent.load_mask(self._ids[image_id])
        signed = np.asarray(class_ids, np.int32)
        return masks, np.sign(signed) * self._index[np.abs(signed)]

    def load_instances(self, image_id: int) -> Instances:
        found = self.parent.load_instances(self._ids[image_id])
        return replace(found, class_ids=self._index[found.class_ids])

    def image_size(self, image_id: int) -> tuple[int, int]:
        return self.parent.image_size(self._ids[image_id])

    def image_name(self, image_id: int) -> str:
        return self.parent.image_name(self._ids[image_id])

    def image_reference(self, image_id: int) -> Any:
        return self.parent.image_reference(self._ids[image_id])

    def source_image_link(self, image_id: int) -> Any:
        return self.parent.source_image_link(self._ids[image_id])

    def labelled_classes(self, image_id: int) -> np.ndarray:
        theirs = self.parent.labelled_classes(self._ids[image_id])
        labelled = np.zeros(self.num_classes, bool)
        labelled[self._index[theirs]] = True
        return labelled

    def _classes_in(self, image_id: int) -> set[int]:
        return {int(self._index[old]) for old in self.parent._classes_in(self._ids[image_id])}

    def _digests(self, image_id: int, thorough: bool) -> list[int]:
        return self.parent._digests(self._ids[image_id], thorough)

"""Proposals from outside the network, for Fast R-CNN: where they come from, and how they travel."""

import json
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.views import View
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.ops.boxes import box_sides, clip_boxes

Batch = dict[str, np.ndarray]
LIST_SUFFIXES = (".npz", ".json")
_LEAST_OBJECT_SLOTS = 16
_HOW = (
    'Set PROPOSALS to "selective_search", a saved RPN or a file of boxes, or pass proposals= to '
    "the model or to detect."
)


class ProposalSource:
    """Gives each image its [N, (y1, x1, y2, x2)] proposals, best first.

    Args:
        source: A function of an image's pixels, a mapping from file names to boxes, or None.
    """

    def __init__(self, source: Callable[[np.ndarray], Any] | Mapping[Any, Any] | None) -> None:
        self._function, self._lists = None, None
        if isinstance(source, Mapping):
            self._lists = {str(name).replace("\\", "/"): boxes for name, boxes in source.items()}
        elif callable(source):
            self._function = source
        elif source is not None:
            raise ConfigError(
                "proposals must be an RPN, a function of an image, a dict from file names to "
                f"boxes, or a path; got {type(source).__name__}."
            )
        self._owners: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        return self._function is None and self._lists is None

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if self._lists is not None:
            raise DataError(f"These proposals go by file name, and this image has none. {_HOW}")
        if self._function is None:
            raise ConfigError(f"FastRCNN has no proposals to classify. {_HOW}")
        return checked_boxes(self._function(pixels), pixels.shape, "the image")

    def listed(self, path: Any) -> Any:
        """The boxes under the longest name that `path` ends with; None if none are listed."""
        if self._lists is None or not isinstance(path, str | os.PathLike):
            return None
        whole = Path(os.path.abspath(path)).as_posix()
        parts = PurePosixPath(whole).parts
        endings = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
        names = [Path(path).as_posix(), *map(str, endings), endings[-1].stem]
        name = next((name for name in names if name in self._lists), None)
        if name is None:
            raise DataError(f"The proposals have no entry for {path}.")
        if (owner := self._owners.setdefault(name, whole)) != whole:
            raise DataError(
                f"The proposals for {name!r} could be those of {owner} or of {whole}. "
                "Put the folders in their names."
            )
        return self._lists[name]

    def in_dataset(self, dataset: Dataset, image_id: int) -> Any:
        """What `add_image(..., proposals=)` was given, or else what is `listed`."""
        info = dataset.image_info[image_id]
        return info["proposals"] if "proposals" in info else self.listed(info["path"])


def checked_boxes(boxes: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Proposals as [N, 4] float32, cut to an image of `shape`, without those left empty."""
    fault = f"The proposals for {name} must be [N, (y1, x1, y2, x2)] finite pixels"
    try:
        boxes = np.asarray(boxes, np.float32)
    except (TypeError, ValueError):
        raise DataError(f"{fault}; got {type(boxes).__name__}.") from None
    if not boxes.size:
        return np.zeros((0, 4), np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not np.isfinite(boxes).all():
        raise DataError(f"{fault}; got an array of shape {boxes.shape}.")
    if (box_sides(boxes) < 0).any():
        raise DataError(f"{fault}, but some end before they start. Are they (x, y, w, h)?")
    if boxes.max() <= 1 < min(shape[:2]):
        raise DataError(f"{fault}, but all lie between 0 and 1.")
    boxes = clip_boxes(boxes, np.array([0, 0, *shape[:2]], np.float32))
    return boxes[(box_sides(boxes) > 0).all(axis=1)]


def read_proposals(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Boxes by file name, from an .npz file of arrays or a COCO file such as `detect` writes."""
    try:
        if Path(path).suffix.lower() == ".npz":
            with np.load(path) as arrays:
                return dict(arrays)
        document, rows = json.loads(Path(path).read_bytes()), defaultdict(list)
        for entry in sorted(document["annotations"], key=lambda entry: -entry.get("score", 0)):
            x, y, width, height = entry["bbox"]
            rows[entry["image_id"]].append((y, x, y + height, x + width))
        named = {image["file_name"]: np.array(rows[image["id"]]) for image in document["images"]}
        # `detect` gives each image's path from the results folder.
        folder = Path(path).parent
        return {
            os.path.abspath(folder / name) if name.startswith("..") else name: boxes
            for name, boxes in named.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} is neither an .npz file of boxes nor a COCO file with images and "
            f"annotations ({type(error).__name__}: {error})."
        ) from None


class WithProposals(View):
    """For the loader: each image's proposals follow its objects, as ignored ones of class 0.

    So they are cropped, turned and resized with the image. They are found once for each.
    """

    def __init__(self, parent: Dataset, source: ProposalSource) -> None:
        super().__init__(parent)
        self._source = source
        self._found: dict[int, np.ndarray] = {}

    def load_instances(self, image_id: int) -> Instances:
        truth = super().load_instances(image_id)
        if image_id not in self._found:
            boxes = self._source.in_dataset(self, image_id)
            if boxes is None:
                boxes = self._source.of_pixels(self.load_image(image_id))
            self._found[image_id] = checked_boxes(boxes, truth.shape, self.image_name(image_id))
        count = len(self._found[image_id])
        return Instances(
            truth.shape,
            np.concatenate([truth.boxes, self._found[image_id]]),
            np.append(truth.class_ids, np.zeros(count, np.int32)),
            np.append(truth.crowd, np.ones(count, bool)),
            [*truth.masks, *[None] * count],
        )


def split_proposals(batch: Batch, count: int) -> Batch:
    """Move each image's first `count` proposals to `proposals` and `proposals_valid`."""
    is_proposal = batch["ignore"] & (batch["class_ids"] == 0)
    is_object = (batch["valid"] | batch["ignore"]) & ~is_proposal
    slots = 1 << (max(_LEAST_OBJECT_SLOTS, int(is_object.sum(axis=1).max())) - 1).bit_length()

    def packed(values: np.ndarray, which: np.ndarray, size: int) -> np.ndarray:
        rows = np.zeros((len(values), size, *values.shape[2:]), values.dtype)
        for row, image_values, wanted in zip(rows, values, which, strict=True):
            index = np.flatnonzero(wanted)[:size]
            row[: len(index)] = image_values[index]
        return rows

    names = "boxes", "class_ids", "valid", "ignore", "has_mask", "masks"
    return {
        **batch,
        **{name: packed(batch[name], is_object, slots) for name in names},
        "proposals": packed(batch["boxes"], is_proposal, count),
        "proposals_valid": packed(is_proposal, is_proposal, count),
    }

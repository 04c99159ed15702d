"""`Dataset`: images with labelled objects. Subclass it, or get one from `load_dataset`."""

import hashlib
import html
import os
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.data import images
from mrcnn_fpn.data.fingerprints import file_digest, instances_digest, numbers_digest
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.problems import Problem, Problems
from mrcnn_fpn.errors import DataError

BACKGROUND = "BG"
UNNAMED = "object"


class Dataset:
    """Matterport's dataset interface, plus the compact form that training and evaluation read.

        class Cells(Dataset):
            def load_mask(self, image_id):
                return masks, class_ids  # [H, W, N] and [N]

        cells = Cells()
        cells.add_class("cells", 1, "nucleus")
        cells.add_image("cells", image_id=0, path="a.png")
        cells.prepare()

    An `image_id` argument is always a position in `image_info`.
    """

    # Set to False in a subclass whose masks are only filled boxes.
    has_masks: bool = True
    # How many images, evenly spread, `fingerprint` looks into.
    _fingerprinted = 16

    def __init__(self, class_map: None = None) -> None:
        self.image_info: list[dict[str, Any]] = []
        self.class_info: list[dict[str, Any]] = [{"source": "", "id": 0, "name": BACKGROUND}]
        self.source_class_ids: dict[str, list[int]] = {}
        self.problems = Problems()
        self._image_ids = np.arange(0)

    def add_class(self, source: str, class_id: Any, class_name: str) -> None:
        """Declare a class by its id within `source`. A repeat is ignored."""
        if "." in source:
            raise DataError(f"A source's name cannot contain a dot; got {source!r}.")
        if not any(c["source"] == source and c["id"] == class_id for c in self.class_info):
            self.class_info.append({"source": source, "id": class_id, "name": class_name})

    def add_image(self, source: str, image_id: Any, path: Any, **kwargs: Any) -> None:
        """Declare an image. Keywords are kept in `image_info`; `path` may be None."""
        self.image_info.append({"id": image_id, "source": source, "path": path, **kwargs})

    def prepare(self, class_map: None = None) -> None:
        """Number the classes and images. Call it after the last `add_class` and `add_image`."""
        classes, infos = self.class_info, self.image_info
        self.num_classes, self.num_images = len(classes), len(infos)
        self.class_ids, self._image_ids = np.arange(len(classes)), np.arange(len(infos))
        self.class_names = [self._short_name(str(c["name"])) for c in classes]
        self.category_ids = [c["id"] for c in classes]
        self.class_from_source_map = {f"{c['source']}.{c['id']}": i for i, c in enumerate(classes)}
        self.image_from_source_map = {f"{m['source']}.{m['id']}": i for i, m in enumerate(infos)}
        self.sources = list(dict.fromkeys(c["source"] for c in classes))
        self.source_class_ids = {
            source: [i for i, c in enumerate(classes) if i == 0 or c["source"] == source]
            for source in self.sources
        }

    @property
    def image_ids(self) -> np.ndarray:
        return self._image_ids

    def map_source_class_id(self, source_class_id: str) -> int:
        """The class index of a key such as "coco.12"."""
        return self.class_from_source_map[source_class_id]

    def get_source_class_id(self, class_id: int, source: str) -> Any:
        """The id that `source` gives to the class with index `class_id`."""
        for key, index in self.class_from_source_map.items():
            if index == class_id and key.startswith(f"{source}."):
                return self.class_info[class_id]["id"]
        raise DataError(f"Class {class_id} does not come from the source {source!r}.")

    def image_reference(self, image_id: int) -> Any:
        """Where the image came from, for debugging. Override it."""
        return ""

    def source_image_link(self, image_id: int) -> Any:
        return self.image_info[image_id]["path"]

    def load_image(self, image_id: int) -> np.ndarray:
        """[H, W, C] upright pixels at the file's own depth. Grey is repeated to three bands."""
        pixels = images.read_image(self._image_file(image_id))
        return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        """[H, W, N] masks and [N] class indices, negative for a crowd. Override it."""
        return np.zeros((0, 0, 0), bool), np.zeros(0, np.int32)

    def image_size(self, image_id: int) -> tuple[int, int]:
        """(height, width) of what `load_image` returns."""
        if getattr(self.load_image, "__func__", None) is Dataset.load_image:
            return images.image_size(self._image_file(image_id))
        height, width = np.shape(self.load_image(image_id))[:2]
        return height, width

    def load_instances(self, image_id: int) -> Instances:
        """The image's objects with box-sized masks: `load_mask`, checked and trimmed."""
        self._require_prepared()
        size, name = self.image_size(image_id), self.image_name(image_id)
        planes, class_ids = _checked(self.load_mask(image_id), size, self.num_classes, name)
        masks = [BoxMask.tight(planes[..., index]) for index in range(len(class_ids))]
        for index, mask in enumerate(masks):
            if not mask.pixels.size:
                self.problems.add(Problem(name, f"mask {index}", "dropped: it is empty", dropped=1))
        found = Instances.from_masks(size, masks, class_ids)
        if self.has_masks:
            return found
        return Instances(size, found.boxes, found.class_ids, found.crowd, [None] * len(found))

    def labelled_classes(self, image_id: int) -> np.ndarray:
        """[num_classes] bool: False for classes that this image's source does not label."""
        self._require_prepared()
        labelled = np.zeros(self.num_classes, bool)
        # Images filed under a source that declares no class are labelled for all.
        source = self.image_info[image_id]["source"]
        own = self.source_class_ids.get(source, [0])
        labelled[own if len(own) > 1 else slice(None)] = True
        return labelled

    def image_name(self, image_id: int) -> str:
        """The image's path, or else its id, for messages."""
        info = self.image_info[image_id]
        return f"image {info['id']}" if info["path"] is None else str(info["path"])

    def subset(self, image_ids: Iterable[int]) -> "Dataset":
        """A view of these images, renumbered from 0 in the order given."""
        from mrcnn_fpn.data.views import View

        self._require_prepared()
        return View(self, image_ids=image_ids)

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """A view whose class indices follow `names` (background first), matched by name."""
        from mrcnn_fpn.data.views import View

        self._require_prepared()
        return self if list(names) == self.class_names else View(self, names=names)

    def fingerprint(self) -> str:
        """A digest that changes with the images or labels, but not when their folder moves."""
        self._require_prepared()
        digest = hashlib.sha256(ascii(self.class_names).encode())
        step = len(self) // self._fingerprinted + 1
        for image_id in range(len(self)):
            digest.update(str(self._digests(image_id, image_id % step == 0)).encode())
        return digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.image_info)

    def __repr__(self) -> str:
        names = [str(c["name"]) for c in self.class_info[1:]]
        shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        kind = "masks" if self.has_masks else "boxes"
        return f"<Dataset: {len(self):,} images with {kind}; {len(names)} classes: {shown}>"

    def _repr_html_(self) -> str:
        rows = {
            "Images": f"{len(self):,}",
            "Labels": "masks" if self.has_masks else "boxes",
            "Classes": ", ".join(str(c["name"]) for c in self.class_info[1:]),
            "Problems": str(len(self.problems)),
        }
        cells = (f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in rows.items())
        return f"<table>{''.join(cells)}</table>"

    def _short_name(self, name: str) -> str:
        return name.split(",")[0]

    def _require_prepared(self) -> None:
        counts = getattr(self, "num_images", None), getattr(self, "num_classes", None)
        if counts != (len(self.image_info), len(self.class_info)):
            raise DataError("Call dataset.prepare() after adding the classes and images.")

    def _image_file(self, image_id: int) -> images.ImageSource:
        path = self.image_info[image_id]["path"]
        if path is None:
            raise DataError(f"{self.image_name(image_id)} has no path: override load_image.")
        return path

    def _classes_in(self, image_id: int) -> set[int]:
        return set(self.load_instances(image_id).class_ids.tolist())

    def _digests(self, image_id: int, thorough: bool) -> list[int]:
        info = self.image_info[image_id]
        path = info["path"]
        on_disk = isinstance(path, str | os.PathLike) and os.path.isfile(path)
        digests = [numbers_digest(info), os.path.getsize(path) if on_disk else 0]
        if thorough:
            pixels = file_digest(path) if on_disk else numbers_digest(self.load_image(image_id))
            digests += [pixels, instances_digest(self.load_instances(image_id))]
        return digests


def spelling_key(name: str) -> str:
    """Equal for "Cat" and "cat". Names as short as "A" and "a" may well be two classes."""
    return unicodedata.normalize("NFKC", name).casefold() if len(name) > 2 else name


def _checked(
    loaded: Any, size: tuple[int, int], num_classes: int, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """What a subclass's `load_mask` returned, as [H, W, N] masks and [N] int32 class ids."""

    def fault(text: str) -> DataError:
        return DataError(f"load_mask for {name} returned {text}.")

    if not isinstance(loaded, tuple | list) or len(loaded) != 2:
        raise fault(f"{type(loaded).__name__}; expected (masks, class_ids)")
    masks, ids = np.asarray(loaded[0]), np.asarray(loaded[1]).reshape(-1)
    if not masks.size and not ids.size:
        return np.zeros((*size, 0), bool), np.zeros(0, np.int32)
    if masks.ndim != 3 or masks.shape[:2] != size:
        hint = ". Move the first axis to the end" if masks.shape[1:] == size else ""
        raise fault(f"masks of shape {masks.shape}; expected ({size[0]}, {size[1]}, N){hint}")
    if masks.shape[2] != len(ids):
        raise fault(f"{masks.shape[2]} masks but {len(ids)} class ids")
    if ids.dtype.kind not in "biuf" or (ids != ids.astype(np.int32)).any():
        raise fault(f"class ids that are not whole numbers: {ids[:5].tolist()}")
    ids = ids.astype(np.int32)
    wrong = ids[(ids == 0) | (np.abs(ids) >= num_classes)]
    if wrong.size:
        raise fault(f"class id {wrong[0]}; the classes are 1 to {num_classes - 1}, 0 is background")
    if masks.dtype.kind == "f":
        # Soft edges, as resizing leaves them, are cut halfway up.
        masks = masks > np.nanmax(masks, axis=(0, 1)) / 2
    return masks, ids

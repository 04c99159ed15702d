"""The published COCO weights: their names, addresses and checksums, and what their files omit."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mrcnn_fpn.checkpoints.coco_classes import CATEGORY_IDS, class_settings
from mrcnn_fpn.checkpoints.stored import StoredModel


class Release(NamedTuple):
    """A file whose hash by `algorithm` starts with `checksum`, which is all that is published."""

    url: str
    checksum: str
    algorithm: str = "sha256"
    # Where the library sets batch norm's epsilon for this file alone.
    norm_epsilon: float | None = None

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        return _digest(path, self.algorithm).startswith(self.checksum)


def _torchvision(model: str, checksum: str, norm_epsilon: float | None = None) -> Release:
    url = f"https://download.pytorch.org/models/{model}_coco-{checksum}.pth"
    return Release(url, checksum, norm_epsilon=norm_epsilon)


MATTERPORT_COCO = "mask_rcnn_coco"
RELEASES = {
    "maskrcnn_resnet50_fpn_v2": _torchvision("maskrcnn_resnet50_fpn_v2", "73cbd019"),
    "maskrcnn_resnet50_fpn": _torchvision("maskrcnn_resnet50_fpn", "bf2d0c1e", 0.0),
    "fasterrcnn_resnet50_fpn_v2": _torchvision("fasterrcnn_resnet50_fpn_v2", "dd69338a"),
    "fasterrcnn_resnet50_fpn": _torchvision("fasterrcnn_resnet50_fpn", "258fb6c6", 0.0),
    MATTERPORT_COCO: Release(
        "https://github.com/matterport/Mask_RCNN/releases/download/v2.0/mask_rcnn_coco.h5",
        "e98aaff6f99e307b5e2a8a3ff741a518",
        "md5",
    ),
}
RELEASES["coco"] = RELEASES["maskrcnn_resnet50_fpn_v2"]
# torchvision's own 0.05 is meant for scoring; it would make counts of objects mostly noise.
_MIN_CONFIDENCE = 0.5


def with_release_facts(stored: StoredModel, path: Path) -> StoredModel:
    """Add class names and the like if the file is a release, wherever it lies and by any name."""
    is_torchvision = stored.conventions.framing == "torchvision"
    classes = CATEGORY_IDS[-1] + 1 if is_torchvision else len(CATEGORY_IDS) + 1
    if stored.settings.get("NUM_CLASSES") != classes:
        return stored
    algorithm = "sha256" if is_torchvision else "md5"
    digest = _digest(path, algorithm)
    release = next((r for r in RELEASES.values() if digest.startswith(r.checksum)), None)
    if release is None:
        return stored
    settings, conventions = stored.settings | class_settings(is_torchvision), stored.conventions
    if is_torchvision:
        settings["DETECTION_MIN_CONFIDENCE"] = _MIN_CONFIDENCE
    if release.norm_epsilon is not None:
        conventions = replace(conventions, norm_epsilon=release.norm_epsilon)
    return replace(stored, settings=settings, conventions=conventions)


def _digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        hashed = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return hashed.hexdigest()

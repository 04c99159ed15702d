"""A run's folder: its checkpoint, its models and its history."""

import csv
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from mrcnn_fpn.checkpoints.opening import MODEL_FILE
from mrcnn_fpn.checkpoints.stored import StoredModel, write_model
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.training.board import Board

CHECKPOINT_FILE, BEST_FILE = "checkpoint.safetensors", "best.safetensors"
_EPOCH_FILES_KEPT = 5


class RunFolder:
    """With a `name`, each epoch also leaves `mask_rcnn_{name}_{epoch}`, as Matterport's did."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name
        self.checkpoint, self.model = path / CHECKPOINT_FILE, path / MODEL_FILE
        self.best, self.split = path / BEST_FILE, path / "split.json"
        self.board = Board(path / "tensorboard")

    @classmethod
    def dated(cls, parent: Path, name: str) -> "RunFolder":
        """A new `{name}{date}T{time}` under `parent`."""
        stem = f"{name}{datetime.now():%Y%m%dT%H%M}"
        taken = sum(1 for folder in dated_folders(parent, name) if folder.name.startswith(stem))
        return cls(parent / (f"{stem}-{taken + 1:03d}" if taken else stem), name)

    @property
    def epoch_template(self) -> str:
        return str(self.path / f"mask_rcnn_{self.name}_{{epoch:04d}}.safetensors")

    def epoch_files(self) -> list[Path]:
        """Oldest first."""
        pattern = re.compile(rf"mask_rcnn_{re.escape(str(self.name))}_(\d+)\.(safetensors|h5)")
        found = {file: pattern.fullmatch(file.name) for file in self.path.glob("mask_rcnn_*")}
        numbered = sorted((int(match[1]), file) for file, match in found.items() if match)
        return [file for _, file in numbered]

    def newest(self) -> Path | None:
        files = self.epoch_files() or [self.checkpoint]
        return files[-1] if files[-1].exists() else None

    def write_epoch(self, model: StoredModel) -> None:
        write_model(self.path / f"mask_rcnn_{self.name}_{model.epoch:04d}.safetensors", model)
        for old in self.epoch_files()[:-_EPOCH_FILES_KEPT]:
            if old.suffix == ".safetensors":
                old.unlink()

    def write_history(self, rows: Sequence[dict[str, float]]) -> None:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        with (
            atomic_path(self.path / "history.csv") as scratch,
            scratch.open("w", newline="") as file,
        ):
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(rows)

    def sweep(self) -> None:
        """Make the folder, and remove what a killed run left half written."""
        self.path.mkdir(parents=True, exist_ok=True)
        for file in self.path.glob(".*.partial"):
            file.unlink()


def dated_folders(parent: Path, name: str) -> list[Path]:
    """The folders that `RunFolder.dated` made for exactly this name, oldest first."""
    pattern = re.compile(rf"{re.escape(name)}\d{{8}}T\d{{4}}(-\d+)?")
    return sorted(folder for folder in parent.glob("*") if pattern.fullmatch(folder.name))

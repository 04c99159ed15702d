import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mrcnn_fpn.data.loading import load_dataset
from mrcnn_fpn.data.problems import DataWarning

SIZE = (60, 80)


class Files:
    """Writes a dataset under one folder, and reads it back."""

    def __init__(self, root: Path):
        self.root = root

    def path(self, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def image(self, *names, pixels=None):
        for name in names:
            Image.fromarray(np.zeros(SIZE, np.uint8) if pixels is None else pixels).save(
                self.path(name)
            )
        return self.root / names[0]

    def text(self, name, content):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        self.path(name).write_text(text, encoding="utf-8")
        return self.root / name

    def load(self, name="", *args, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            return load_dataset(self.root / name, *args, **options)

    @staticmethod
    def objects(dataset, image_id=0):
        """[(class, [y1, x1, y2, x2], the mask's area or None)]"""
        found = dataset.load_instances(image_id)
        return [
            (dataset.class_names[class_id], box.round(2).tolist(), mask and mask.area)
            for class_id, box, mask in zip(
                found.class_ids, found.boxes.astype(float), found.masks, strict=True
            )
        ]

    @staticmethod
    def names(dataset):
        return [Path(dataset.image_name(i)).stem for i in dataset.image_ids]

    @staticmethod
    def square(x, y, side):
        return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "mes données 猫")


@pytest.fixture(autouse=True)
def _findings_are_read_from_problems():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield

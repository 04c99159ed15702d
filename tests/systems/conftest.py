import json

import pytest
from PIL import Image

from mrcnn_fpn.data.shapes import SHAPES, ShapesDataset


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    """Four small images of shapes with a COCO file of their boxes."""
    folder, shapes = tmp_path_factory.mktemp("shapes"), ShapesDataset(4, side=64)
    images, objects = [], []
    for index in range(len(shapes)):
        Image.fromarray(shapes.load_image(index)).save(folder / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "height": 64, "width": 64})
        truth = shapes.load_instances(index)
        for (y1, x1, y2, x2), label in zip(truth.boxes.tolist(), truth.class_ids, strict=True):
            entry = {
                "image_id": index,
                "category_id": int(label),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            objects.append({"id": len(objects) + 1, **entry})
    classes = [{"id": number, "name": name} for number, name in enumerate(SHAPES, 1)]
    document = {"images": images, "annotations": objects, "categories": classes}
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder

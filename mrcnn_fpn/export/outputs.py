"""From an exported graph's outputs back to a `Result`."""

from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.ops.boxes import box_area

Outputs = dict[str, np.ndarray]


def to_result(
    outputs: Outputs, shape: tuple[int, int], class_names: Sequence[str], image: int = 0
) -> Result:
    """The objects of one `image` of the batch."""
    masks = None
    if "mask_boxes" in outputs:
        places = outputs["mask_boxes"]
        pieces = np.split(outputs["mask_pixels"] > 0, np.cumsum(box_area(places)))
        masks = [
            BoxMask.tight(piece.reshape(y2 - y1, x2 - x1), y1, x1)
            for piece, (y1, x1, y2, x2) in zip(pieces, places.tolist(), strict=False)
        ]
    boxes, class_ids, scores = (outputs[name] for name in ("boxes", "class_ids", "scores"))
    every = Result(shape, boxes, class_ids, scores, masks, class_names)
    return every.select(outputs["image_index"] == image)

"""Results in the forms that other programs read. None of them expands a mask to the image."""

from mrcnn_fpn.inference.writers.coco import write_coco
from mrcnn_fpn.inference.writers.geojson import write_geojson
from mrcnn_fpn.inference.writers.labels import label_image, write_labels
from mrcnn_fpn.inference.writers.measurements import measure
from mrcnn_fpn.inference.writers.outlines import outlines
from mrcnn_fpn.inference.writers.pictures import write_picture
from mrcnn_fpn.inference.writers.tables import write_csv

__all__ = [
    "label_image",
    "measure",
    "outlines",
    "write_coco",
    "write_csv",
    "write_geojson",
    "write_labels",
    "write_picture",
]

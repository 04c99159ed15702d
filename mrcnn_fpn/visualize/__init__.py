"""Pictures of images, objects, the model's stages and its scores.

`display_*` and `plot_*` functions draw on the `ax` they are given, or show a figure of their own,
and return the axes. `draw_instances` and `save_instances` make a plain array, with no figure.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrcnn_fpn.visualize.boxes import (
        display_anchors,
        display_proposals,
        display_roi_levels,
        draw_boxes,
        draw_rois,
    )
    from mrcnn_fpn.visualize.charts import (
        plot_confusion,
        plot_counts,
        plot_errors,
        plot_overlaps,
        plot_precision_recall,
        plot_thresholds,
    )
    from mrcnn_fpn.visualize.colors import class_color, random_colors
    from mrcnn_fpn.visualize.differences import display_differences, display_errors
    from mrcnn_fpn.visualize.grids import display_images, display_top_masks
    from mrcnn_fpn.visualize.history import plot_history
    from mrcnn_fpn.visualize.instances import display_instances
    from mrcnn_fpn.visualize.pyramid import display_merge, display_objectness, display_pyramid
    from mrcnn_fpn.visualize.raster import apply_mask, draw_box, draw_instances, save_instances
    from mrcnn_fpn.visualize.report import write_report
    from mrcnn_fpn.visualize.tables import display_table, display_weight_stats

__all__ = [
    "apply_mask",
    "class_color",
    "display_anchors",
    "display_differences",
    "display_errors",
    "display_images",
    "display_instances",
    "display_merge",
    "display_objectness",
    "display_proposals",
    "display_pyramid",
    "display_roi_levels",
    "display_table",
    "display_top_masks",
    "display_weight_stats",
    "draw_box",
    "draw_boxes",
    "draw_instances",
    "draw_rois",
    "plot_confusion",
    "plot_counts",
    "plot_errors",
    "plot_history",
    "plot_overlaps",
    "plot_precision_recall",
    "plot_thresholds",
    "random_colors",
    "save_instances",
    "write_report",
]

# Names resolve on first use, lightest module first: drawing into an array needs no Matplotlib axes.
_MODULES = (
    "colors",
    "raster",
    "instances",
    "grids",
    "boxes",
    "pyramid",
    "history",
    "tables",
    "charts",
    "differences",
    "report",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

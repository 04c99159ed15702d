"""Pictures of images, objects, the model's stages and its scores.

`display_*` and `plot_*` functions draw on the `ax` they are given, or show a figure of their own,
and return the axes. `draw_instances` and `save_instances` make a plain array, with no figure.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrcnn_fpn.visualize.colors import class_color, random_colors
    from mrcnn_fpn.visualize.instances import display_instances
    from mrcnn_fpn.visualize.raster import apply_mask, draw_box, draw_instances, save_instances

__all__ = [
    "apply_mask",
    "class_color",
    "display_instances",
    "draw_box",
    "draw_instances",
    "random_colors",
    "save_instances",
]

# Names resolve on first use, so that drawing into an array does not wait for Matplotlib's axes.
_MODULES = "colors", "raster", "instances"


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

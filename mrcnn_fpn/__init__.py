"""Feature Pyramid Networks and Mask R-CNN on Keras 3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config
    from mrcnn_fpn.data.dataset import Dataset
    from mrcnn_fpn.data.loading import load_dataset
    from mrcnn_fpn.evaluation import evaluate
    from mrcnn_fpn.extractor import feature_pyramid
    from mrcnn_fpn.model import RPN, FasterRCNN, FastRCNN, MaskRCNN, SegmentProposer, load_model

__version__ = "0.1.0"
__all__ = [
    "RPN",
    "Config",
    "Dataset",
    "FastRCNN",
    "FasterRCNN",
    "MaskRCNN",
    "SegmentProposer",
    "evaluate",
    "feature_pyramid",
    "load_dataset",
    "load_model",
]

# Names resolve on first use, so that reading data or `--help` imports no framework.
_HOMES = {
    "Config": "config",
    "Dataset": "data.dataset",
    "FastRCNN": "model",
    "FasterRCNN": "model",
    "MaskRCNN": "model",
    "RPN": "model",
    "SegmentProposer": "model",
    "evaluate": "evaluation",
    "feature_pyramid": "extractor",
    "load_dataset": "data.loading",
    "load_model": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

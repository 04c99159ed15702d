"""The parts that each model is made of, and the settings that make sense for them."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from mrcnn_fpn.errors import ConfigError

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config


class Parts(NamedTuple):
    """Which heads a model has. `SEGMENT_WINDOWS` adds the segment heads to any."""

    rpn: bool = False
    boxes: bool = False
    masks: bool = False
    segments: bool = False

    @property
    def proposes_only(self) -> bool:
        """It finds objects, but does not tell classes apart."""
        return not self.boxes

    @property
    def takes_proposals(self) -> bool:
        return self.boxes and not self.rpn


SYSTEMS = {
    "MaskRCNN": Parts(rpn=True, boxes=True, masks=True),
    "FasterRCNN": Parts(rpn=True, boxes=True),
    "FastRCNN": Parts(boxes=True),
    "RPN": Parts(rpn=True),
    "SegmentProposer": Parts(segments=True),
}
PYRAMIDS = ("fpn", "c4", "c5", "no_top_down", "no_lateral", "p2", "image")
SINGLE_LEVEL = {"c4": 4, "c5": 5, "p2": 2}
SELECTIVE_SEARCH = "selective_search"
# The usual arrangement, which is also that of any file that does not say.
USUAL_ARRANGEMENT: dict[str, Any] = {
    "PYRAMID": "fpn",
    "PYRAMID_MERGE": "sum",
    "PYRAMID_OUTPUT": "conv",
    "ROI_POOLING": "align",
    "RPN_HEAD_PER_LEVEL": False,
    "SHARED_FEATURES": True,
    "GLOBAL_CONTEXT": False,
    "SEGMENT_WINDOWS": None,
}
# The classes of a model that only proposes, whatever those of its data.
ONE_CLASS: dict[str, Any] = {
    "NUM_CLASSES": 2,
    "CLASS_NAMES": ["BG", "object"],
    "CATEGORY_IDS": [0, 1],
}


def check_arrangement(config: Config) -> None:
    """Refuse settings that contradict each other in any model."""
    pyramid = config.PYRAMID
    if config.PYRAMID_MERGE != "sum" and pyramid not in ("fpn", "p2"):
        _refuse(config, "PYRAMID_MERGE", "PYRAMID", "that merges no maps")
    if config.PYRAMID_OUTPUT != "conv" and pyramid in ("c4", "c5"):
        _refuse(config, "PYRAMID_OUTPUT", "PYRAMID", "the heads read the backbone's own map")
    for name in ("RPN_HEAD_PER_LEVEL", "SEGMENT_WINDOWS"):
        if _is_on(config, name) and pyramid in SINGLE_LEVEL:
            _refuse(config, name, "PYRAMID", "that has only one level")
    if config.ALTERNATING_TRAINING:
        if not config.SHARED_FEATURES:
            _refuse(config, "ALTERNATING_TRAINING", "SHARED_FEATURES", "the steps end in one trunk")
        if _is_on(config, "SEGMENT_WINDOWS"):
            _refuse(config, "ALTERNATING_TRAINING", "SEGMENT_WINDOWS", "no step trains those heads")


def check_system(config: Config, system: str) -> None:
    """Refuse what the user asked of parts that `system` does not have."""
    for name, why in _meaningless(system).items():
        if config.is_fixed(name) and _is_on(config, name):
            value = getattr(config, name)
            raise ConfigError(f"{name}={value!r} makes no sense for {system}: {why}.")
    if SYSTEMS[system].segments and config.PYRAMID in SINGLE_LEVEL:
        raise ConfigError(
            f"PYRAMID={config.PYRAMID!r} makes no sense for {system}: its heads need every level."
        )


def for_system(config: Config, system: str) -> Config:
    """A copy of `config` with defaults for the settings that `system` has no use for."""
    from mrcnn_fpn.config import Config

    config = copy.copy(config)
    for name in _meaningless(system):
        setattr(config, name, getattr(Config, name))
    return config


def _meaningless(system: str) -> dict[str, str]:
    """The settings that `system` has no use for, and why."""
    parts = SYSTEMS[system]
    found: dict[str, str] = {}
    if not parts.boxes:
        names = "ROI_POOLING", "GLOBAL_CONTEXT", "BOX_ITERATIONS", "HARD_EXAMPLE_MINING"
        found |= dict.fromkeys(names, "it has no box head")
    if not parts.rpn:
        found["RPN_HEAD_PER_LEVEL"] = "it has no RPN"
    if not (parts.rpn and parts.boxes):
        found["SHARED_FEATURES"] = "only an RPN and a box head can be given a trunk each"
    if not parts.takes_proposals:
        found["PROPOSALS"] = "only FastRCNN takes proposals from outside"
    if system != "FasterRCNN":
        found["ALTERNATING_TRAINING"] = "the four steps make a FasterRCNN"
    return found


def _is_on(config: Config, name: str) -> bool:
    from mrcnn_fpn.config import Config

    value, usual = getattr(config, name), getattr(Config, name)
    return value is not None if usual is None else bool(value != usual)


def _refuse(config: Config, first: str, second: str, why: str) -> None:
    raise ConfigError(
        f"{first}={getattr(config, first)!r} makes no sense with "
        f"{second}={getattr(config, second)!r}: {why}."
    )

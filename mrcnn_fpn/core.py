"""`Core`: a model's settings, weights and compiled graphs, kept in step with each other."""

import copy
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mrcnn_fpn.backend.replicas import replicas
from mrcnn_fpn.checkpoints.fitting import fit_weights, layer_of
from mrcnn_fpn.checkpoints.inheritance import SHAPE_SETTINGS, inherit
from mrcnn_fpn.checkpoints.keras_methods import use_our_files
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import StoredModel, plain
from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.proposals import LIST_SUFFIXES, ProposalSource, read_proposals
from mrcnn_fpn.errors import ConfigError, WeightsError
from mrcnn_fpn.inference.passes import detect_all
from mrcnn_fpn.inference.predictor import Predictor
from mrcnn_fpn.inference.preparation import Frame, frame_image
from mrcnn_fpn.inference.proposers import Proposer
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.messages import some
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.settings.checks import check_setting
from mrcnn_fpn.settings.systems import ONE_CLASS, SELECTIVE_SEARCH, SYSTEMS, Parts, check_system

# What a built network cannot change, and what its compiled graphs hold as constants.
BUILT_IN = (*SHAPE_SETTINGS, "RPN_ANCHOR_STRIDE", "STD_PIXEL", "PRECISION", "JIT_COMPILE")
COMPILED_IN = (
    "RPN_ANCHOR_SCALES",
    "RPN_ANCHOR_RATIOS",
    "RPN_NMS_THRESHOLD",
    "PRE_NMS_LIMIT",
    "POST_NMS_ROIS_INFERENCE",
    "RPN_BBOX_STD_DEV",
    "BBOX_STD_DEV",
    "DETECTION_NMS_THRESHOLD",
    "DETECTION_MAX_INSTANCES",
    "DETECTION_CLASS_AGNOSTIC_NMS",
    "BOX_ITERATIONS",
)


class Core:
    """The state behind a model. The network is built on first use, when its settings are known.

    Attributes:
        config: A copy of the user's, which weights and training fill in. It follows later changes
            to the original.
        system: The name of the model class that these parts make.
        asked_for: The class that the user made. Data with no masks makes it a lesser `system`.
        pretrained: The layers whose weights came from a file.
        proposals: Where a FastRCNN's come from, in place of the setting PROPOSALS.
    """

    def __init__(self, config: Config, system: str) -> None:
        self._given, self._seen = config, plain(config.explicit())
        self.config, self.system = copy.copy(config), system
        self.asked_for = system
        self.conventions = Conventions()
        self.pretrained: set[str] = set()
        self._network: Network | None = None
        self._built_with: dict[str, Any] = {}
        self._predictor: tuple[Any, Predictor] | None = None
        self._lock = threading.RLock()
        self.proposals: Any = None
        self._source: tuple[Any, ProposalSource] | None = None
        self._lower_threshold()
        self.refresh()

    def _lower_threshold(self) -> None:
        if self.parts.proposes_only and not self.config.is_fixed("DETECTION_MIN_CONFIDENCE"):
            self.config.fill("DETECTION_MIN_CONFIDENCE", 0.0, "proposals go by rank")

    def refresh(self) -> None:
        """Take over the settings that changed, or refuse them."""
        with self._lock:
            given = self._given.explicit()
            seen, self._seen = self._seen, plain(given)
            for name, value in given.items():
                if name not in seen or seen[name] != self._seen[name]:
                    setattr(self.config, name, value)
            for name, value in ONE_CLASS.items() if self.parts.proposes_only else ():
                setattr(self.config, name, copy.copy(value))
            if self.config.is_fixed("CLASS_NAMES") and not self.config.is_fixed("NUM_CLASSES"):
                count = len(self.config.CLASS_NAMES or ()) or self.config.NUM_CLASSES
                self.config.fill("NUM_CLASSES", count, "counts CLASS_NAMES")
            self.config.validate()
            check_system(self.config, self.system)
            self.replicas = replicas(self.config.GPU_COUNT)
            now = _structure(self.config)
            if changed := [name for name, was in self._built_with.items() if now[name] != was]:
                if self.has_weights:
                    raise ConfigError(
                        f"{some(changed)} cannot change once a model has weights. Make a new model."
                    )
                self._network, self._built_with = None, {}

    @property
    def network(self) -> Network:
        with self._lock:
            if self._network is None:
                self._use(self._build(self.config, self.conventions), self.config)
            assert self._network
            return self._network

    @property
    def parts(self) -> Parts:
        return SYSTEMS[self.system]

    @property
    def has_masks(self) -> bool:
        return self.parts.masks or self.parts.segments

    @property
    def has_weights(self) -> bool:
        """Whether anything was loaded, trained or assigned."""
        return self._network is not None and self._network.has_weights()

    @property
    def names_known(self) -> bool:
        return self.config.CLASS_NAMES is not None

    @property
    def class_names(self) -> list[str]:
        numbered = ["BG", *(f"class {index}" for index in range(1, self.config.NUM_CLASSES))]
        return list(numbered if self.config.CLASS_NAMES is None else self.config.CLASS_NAMES)

    def load(
        self, stored: StoredModel, exclude: Collection[str] = (), fine_tuning: bool = False
    ) -> None:
        """Take a file's weights, conventions and settings. After an error nothing has changed."""
        self.refresh()
        excluded = set(exclude)
        if "rpn_model" in excluded:
            excluded |= {layer_of(name) for name in stored.tensors if name.startswith("rpn_")}
        fine_tuning = fine_tuning or bool(excluded) or stored.system is None
        config = inherit(self.config, stored, excluded, fine_tuning)
        config.validate()
        check_system(config, self.system)
        same = (stored.conventions, _structure(config)) == (self.conventions, self._built_with)
        network = self.network if same else self._build(config, stored.conventions)
        loaded = fit_weights(network, config, stored, excluded, fine_tuning)
        self.pretrained = loaded | (self.pretrained if same else set())
        # The object stays the same, as users hold on to `model.config`.
        vars(self.config).clear()
        vars(self.config).update(vars(config))
        self.conventions = stored.conventions
        self._use(network, config)
        if stored.system != self.system:
            self._lower_threshold()

    def rebuild(
        self, system: str, settings: dict[str, tuple[Any, str]], drop: Collection[str]
    ) -> None:
        """Change the parts, or settings to (value, reason), keeping weights but those to `drop`."""
        old = self._network
        self.system = system
        for name, (value, reason) in settings.items():
            self.config.fill(name, value, reason)
        self._network, self._built_with = None, {}
        if old is not None and old.has_weights():
            stored = StoredModel(_tensors(old), {}, self.conventions, system, "The model")
            self.pretrained &= fit_weights(
                self.network, self.config, stored, {*drop, *old.unset()}, partial=True
            )

    def snapshot(self, epoch: int = 0) -> StoredModel:
        """Everything that a saved model holds."""
        self.refresh()
        tensors, settings = _tensors(self.network), plain(self.config.to_dict())
        if settings["WEIGHTS"] is not None:
            # A shared file should not give away its maker's folders.
            settings["WEIGHTS"] = str(settings["WEIGHTS"]).replace("\\", "/").rpartition("/")[2]
        origin = self.config.PROPOSALS if self.proposals is None else self.proposals
        # Any other source lies outside the file, and has to be given again.
        settings["PROPOSALS"] = SELECTIVE_SEARCH if _is_search(origin) else None
        return StoredModel(tensors, settings, self.conventions, self.system, epoch=epoch)

    def saved(self, epoch: int = 0) -> StoredModel:
        """The `snapshot` of a model that has all its weights."""
        self.require_weights("save")
        return self.snapshot(epoch)

    def require_weights(self, to: str) -> None:
        if unset := self.network.unset():
            raise WeightsError(
                f"Cannot {to}: no weights were loaded or trained for {some(unset[::-1])}. "
                "Call train or load_weights first."
            )

    @property
    def predictor(self) -> Predictor:
        with self._lock:
            self.require_ready()
            key = plain([getattr(self.config, name) for name in COMPILED_IN])
            if self._predictor is None or self._predictor[0] != key:
                kind = Proposer if self.parts.proposes_only else Predictor
                self._predictor = key, kind(self.network, self.config)
            return self._predictor[1]

    def frame(self, image: Any, scale: float | None = None) -> Frame:
        return frame_image(image, self.config, self.conventions, scale)

    @property
    def proposal_source(self) -> ProposalSource:
        with self._lock:
            origin = self.config.PROPOSALS if self.proposals is None else self.proposals
            if self._source is None or self._source[0] is not origin:
                self._source = origin, ProposalSource(_opened(origin))
            return self._source[1]

    def listed_proposals(self, dataset: Dataset, image_id: int) -> Any:
        return self.proposal_source.in_dataset(dataset, image_id)

    def require_ready(self) -> None:
        """Raise now what would stop detection later."""
        self.refresh()
        self.require_weights("detect")

    def detect_frame(
        self, frame: Frame, min_score: float, rois: np.ndarray | None = None
    ) -> Result:
        return self.predictor.detect(frame, min_score, self.class_names, rois)

    def detect_each(
        self,
        images: Iterable[Any],
        min_confidence: float | None = None,
        proposals: Iterable[Any] | None = None,
    ) -> Iterator[Result]:
        self.require_ready()
        least = self.config.DETECTION_MIN_CONFIDENCE if min_confidence is None else min_confidence
        check_setting("DETECTION_MIN_CONFIDENCE", least)

        def detect(pixels: np.ndarray, scale: float | None, rois: np.ndarray | None) -> Result:
            return self.detect_frame(self.frame(pixels, scale), least, rois)

        def merge(results: Sequence[Result]) -> Result:
            return self.predictor.merge(results)

        source = self.proposal_source if self.parts.takes_proposals else None
        return detect_all(images, detect, merge, self.config, source, proposals)

    def _build(self, config: Config, conventions: Conventions) -> Network:
        return Network(config, conventions, **self.parts._asdict())

    def _use(self, network: Network, config: Config) -> None:
        if network is not self._network:
            self._predictor = None
            use_our_files(network.model, self.saved, self.load)
        self._network, self._built_with = network, _structure(config)


def _is_search(origin: Any) -> bool:
    return isinstance(origin, str) and origin == SELECTIVE_SEARCH


def _opened(origin: Any) -> Any:
    """A source of proposals as a function of pixels, or as boxes by file name."""
    if _is_search(origin):
        from mrcnn_fpn.data.selective_search import selective_search

        return selective_search
    if isinstance(origin, str | os.PathLike):
        if not Path(origin).exists():
            raise ConfigError(f"PROPOSALS is neither {SELECTIVE_SEARCH!r} nor a file: {origin}.")
        if Path(origin).suffix.lower() in LIST_SUFFIXES:
            return read_proposals(origin)
        stored, origin = open_weights(origin), Core(Config(), "RPN")
        origin.load(stored)
    if hasattr(origin, "detect_each"):
        return lambda pixels: next(origin.detect_each([pixels], 0.0)).boxes
    return origin


def _structure(config: Config) -> dict[str, Any]:
    ratios = {"The number of RPN_ANCHOR_RATIOS": len(config.RPN_ANCHOR_RATIOS)}
    return plain({name: getattr(config, name) for name in BUILT_IN}) | ratios


def _tensors(network: Network) -> dict[str, np.ndarray]:
    return {name: np.array(variable) for name, variable in network.weights().items()}

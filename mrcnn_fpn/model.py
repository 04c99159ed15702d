"""The models that users make, train, save and detect with."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mrcnn_fpn import backend  # noqa: F401  (says what to install if Keras cannot start)
from mrcnn_fpn.checkpoints.imagenet import imagenet_path
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import StoredModel, write_model
from mrcnn_fpn.config import Config
from mrcnn_fpn.core import Core
from mrcnn_fpn.errors import ConfigError, DataError, WeightsError
from mrcnn_fpn.export.checking import Agreement
from mrcnn_fpn.export.openvino_model import ExportCore, find_export
from mrcnn_fpn.export.writing import export
from mrcnn_fpn.inference import inspection
from mrcnn_fpn.inference.proposers import propose_segments
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.matterport import removed
from mrcnn_fpn.matterport.functions import *  # noqa: F403  (Matterport's module has these too)
from mrcnn_fpn.matterport.methods import MatterportMethods
from mrcnn_fpn.messages import log as _log
from mrcnn_fpn.settings.systems import Parts
from mrcnn_fpn.training.alternating import train_alternately
from mrcnn_fpn.training.folder import RunFolder, dated_folders
from mrcnn_fpn.training.run import Request, Run

if TYPE_CHECKING:
    import keras

    from mrcnn_fpn.data.dataset import Dataset

Location = str | os.PathLike[str]


def __getattr__(name: str) -> Any:
    removed.refuse(__name__, name)


class Detector(MatterportMethods):
    """What every model shares. One object trains and then detects.

    Args:
        mode: None trains in `model_dir` itself, and resumes what it finds there. With Matterport's
            "training" or "inference", each run gets a dated folder inside `model_dir`.
        config: Settings. The model keeps a copy as `config`, filled in from weights and data.
        model_dir: Where training writes. None writes nothing.
    """

    SYSTEM: str

    def __init__(
        self,
        mode: str | None = None,
        config: Config | None = None,
        model_dir: Location | None = None,
    ) -> None:
        if mode not in (None, "training", "inference"):
            raise ConfigError(
                f'mode must be "training", "inference" or None; got {mode!r}. '
                "Pass settings as config=."
            )
        if not isinstance(config, Config | None):
            raise ConfigError(f"config must be an instance of Config; got {config!r}.")
        self.mode, self.model_dir = mode, model_dir
        self._core = Core(config or Config(), self.SYSTEM)
        self.set_log_dir()

    @property
    def config(self) -> Config:
        return self._core.config

    @property
    def keras_model(self) -> keras.Model:
        """The functional graph, with Matterport's inputs, outputs and layer names."""
        self._core.refresh()
        network = self._core.network
        network.configure(self.config)
        network.initialise_unset(self.config.SEED)
        return network.model

    @property
    def class_names(self) -> list[str]:
        """Background first."""
        return self._core.class_names

    @property
    def names_known(self) -> bool:
        return self._core.names_known

    @property
    def has_masks(self) -> bool:
        return self._core.has_masks

    @property
    def parts(self) -> Parts:
        return self._core.parts

    @property
    def epoch(self) -> int:
        """Epochs trained in this run."""
        return self._run.state.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._run.state.epoch = epoch

    @property
    def history(self) -> dict[str, list[float]]:
        """Each figure by epoch; NaN where an epoch did not measure it."""
        rows = self._run.state.history
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name, float("nan")) for row in rows] for name in names}

    @property
    def log_dir(self) -> str | None:
        return str(self._run.folder.path) if self._run.folder else None

    @property
    def checkpoint_path(self) -> str | None:
        folder = self._run.folder
        if folder is None:
            return None
        return str(folder.checkpoint) if folder.name is None else folder.epoch_template

    def train(
        self,
        train_dataset: Dataset,
        val_dataset: Dataset | None = None,
        learning_rate: float | None = None,
        epochs: int | None = None,
        layers: str | None = None,
        augmentation: Any = None,
        custom_callbacks: Sequence[keras.callbacks.Callback] | None = None,
        no_augmentation_sources: Collection[str] | None = None,
        *,
        minutes: float | None = None,
        started: float | None = None,
    ) -> None:
        """Train until `epochs` are reached, counted over all calls, or for `minutes` (default 10).

        Args:
            val_dataset: With None, a tenth of a dataset of 20 images or more is held out.
            layers: "all", "heads", "3+", "4+", "5+", or a regular expression for layer names.
            augmentation: An imgaug augmenter or a function, in place of the built-in geometry.
            minutes: Wall time for the whole call, validation and saving included.
            started: Count the minutes from this earlier `time.monotonic()`.
        """
        request = Request(
            train_dataset,
            val_dataset,
            learning_rate,
            epochs,
            minutes,
            layers,
            augmentation,
            custom_callbacks or (),
            no_augmentation_sources,
            started or time.monotonic(),
        )
        self._core.refresh()
        if self.SYSTEM == "FasterRCNN" and self.config.ALTERNATING_TRAINING:
            train_alternately(self._run, self._core, request)
        else:
            self._run.train(self._core, request)

    def detect(
        self, images: Sequence[Any], verbose: int = 0, min_confidence: float | None = None
    ) -> list[Result]:
        """One result for each array, Pillow image or path. Sizes may differ."""
        return self._detect(images, verbose, min_confidence)

    def _detect(self, images: Any, verbose: int, *options: Any) -> list[Result]:
        is_one = isinstance(images, np.ndarray) and images.ndim < 4
        if is_one or isinstance(images, str) or not isinstance(images, Iterable):
            raise DataError("detect takes a list of images. For one, write detect([image])[0].")
        results = list(self.detect_each(images, *options))
        for result in results if verbose else ():
            _log.info("%r", result)
        return results

    def detect_each(
        self, images: Iterable[Any], min_confidence: float | None = None
    ) -> Iterator[Result]:
        """As `detect`, one image at a time, for streams and long lists."""
        return self._core.detect_each(images, min_confidence)

    def segments(self, image: Any) -> Result:
        """The masks that the heads of SEGMENT_WINDOWS propose in one pass over an image."""
        if not self._core.network.segment_heads:
            raise ConfigError("The model has no segment heads. Train it with SEGMENT_WINDOWS set.")
        return propose_segments(self._core.predictor, self._core.frame(image))

    def activations(self, image: Any, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """[h, w, C] maps over the image: C2..C5 and P2..P6, or those that `names` asks for.

        Other names are `lateral2`..`5`, `top_down2`..`4`, `objectness2`..`6` and any layer's.
        """
        names = [names] if isinstance(names, str) else names
        return inspection.activations(self._core.predictor, self._core.frame(image), names)

    def stages(self, image: Any) -> dict[str, np.ndarray]:
        """`anchors`, `proposals_before_nms` with their `objectness`, and `proposals` with their
        `proposal_scores` and `proposal_levels`, in the image's pixels."""
        return inspection.stages(self._core.predictor, self._core.frame(image))

    def save(self, path: Location) -> None:
        """Write weights, settings and class names to one `.safetensors` file."""
        write_model(path, self._core.saved(self.epoch))

    def export(
        self,
        path: Location,
        format: str,
        *,
        images: Iterable[Any] = (),
        int8: bool = False,
        overwrite: bool = False,
    ) -> Agreement:
        """Write one graph from pixels to objects, if it passes a check against `detect`.

        Args:
            format: "savedmodel", "onnx" or "openvino".
            images: Arrays, files, folders or patterns to check on, and to calibrate `int8` with.
        """
        return export(self._core, path, format, images, int8, overwrite)

    def load_weights(
        self, filepath: Location, by_name: bool = False, exclude: Collection[str] | None = None
    ) -> None:
        """Load every layer but those to `exclude`, always by name, or raise and load none.

        Settings that the config leaves unset come from the file.
        """
        stored = open_weights(filepath)
        self._core.load(stored, [exclude] if isinstance(exclude, str) else exclude or ())
        self._begin_run(stored)

    def set_log_dir(self, model_path: Location | None = None) -> None:
        """Begin a new run, or take up the one that wrote `model_path`."""
        self._begin_run(None if model_path is None else open_weights(model_path))

    def find_last(self) -> str:
        """The newest weights that a run of this NAME left in `model_dir`."""
        parent, name = Path(self.model_dir or "."), self._run_name
        for folder in (*reversed(dated_folders(parent, name)), parent):
            if newest := RunFolder(folder, name).newest():
                return str(newest)
        raise FileNotFoundError(f"No run named {name!r} has left weights in {parent}.")

    def get_imagenet_weights(self) -> str:
        """The path of this backbone's ImageNet weights, downloaded on first use."""
        return str(imagenet_path(str(self.config.BACKBONE)))

    @classmethod
    def _from_stored(cls, stored: StoredModel, config: Config) -> Self:
        model = cls(config=config)
        model._core.load(stored)
        return model

    @property
    def _run_name(self) -> str:
        return (self.config.NAME or "run").lower()

    def _begin_run(self, stored: StoredModel | None) -> None:
        origin = Path(stored.name).name if stored else None
        if self.model_dir is None:
            self._run = Run(None, origin=origin)
            return
        parent, name = Path(self.model_dir), self._run_name
        folder = RunFolder(parent) if self.mode is None else RunFolder.dated(parent, name)
        self._run = Run(folder, origin=origin)
        if stored is None:
            return
        source = Path(stored.name).resolve()
        if self.mode is None:
            self._run.is_ours = source in (folder.checkpoint.resolve(), folder.model.resolve())
            self.epoch = stored.epoch if self._run.is_ours else 0
        elif source.parent in dated_folders(source.parent.parent, name):
            self.epoch, theirs = stored.epoch, RunFolder(source.parent, name)
            # Going on from an earlier epoch must not overwrite the later ones.
            if source == theirs.newest():
                self._run.folder, self._run.is_ours = theirs, True


class FasterRCNN(Detector):
    """Finds boxes."""

    SYSTEM = "FasterRCNN"


class MaskRCNN(Detector):
    """Finds boxes and outlines the objects in them."""

    SYSTEM = "MaskRCNN"


class RPN(Detector):
    """Proposes boxes around objects of any class."""

    SYSTEM = "RPN"


class SegmentProposer(Detector):
    """Proposes masks of objects of any class, as DeepMask does."""

    SYSTEM = "SegmentProposer"


class FastRCNN(Detector):
    """Classifies and refines boxes that are proposed from outside.

    Args:
        proposals: What PROPOSALS may be, or else an `RPN`, a function from an image to
            [N, (y1, x1, y2, x2)] pixels, or a dict of such arrays by file name.
    """

    SYSTEM = "FastRCNN"

    def __init__(
        self,
        mode: str | None = None,
        config: Config | None = None,
        model_dir: Location | None = None,
        proposals: Any = None,
    ) -> None:
        super().__init__(mode, config, model_dir)
        self.proposals = proposals

    @property
    def proposals(self) -> Any:
        return self._core.proposals

    @proposals.setter
    def proposals(self, source: Any) -> None:
        self._core.proposals = source

    def listed_proposals(self, dataset: Dataset, image_id: int) -> Any:
        """The boxes that the dataset or a file holds for an image; None if they are computed."""
        return self._core.listed_proposals(dataset, image_id)

    def detect(
        self,
        images: Sequence[Any],
        verbose: int = 0,
        min_confidence: float | None = None,
        proposals: Iterable[Any] | None = None,
    ) -> list[Result]:
        """`proposals`, one array for each image, take the place of the model's own source."""
        return self._detect(images, verbose, min_confidence, proposals)

    def detect_each(
        self,
        images: Iterable[Any],
        min_confidence: float | None = None,
        proposals: Iterable[Any] | None = None,
    ) -> Iterator[Result]:
        return self._core.detect_each(images, min_confidence, proposals)


_SYSTEMS = {s.SYSTEM: s for s in (MaskRCNN, FasterRCNN, FastRCNN, RPN, SegmentProposer)}


def load_model(path: Location, **settings: Any) -> Detector:
    """Open a saved model, torchvision's `.pth`, Matterport's `.h5`, or "coco" by name.

    An OpenVINO export opens too, to detect with. Keywords override the file's settings.
    """
    config = Config(**settings)
    if xml := find_export(path):
        core = ExportCore(xml, config)
        model = _SYSTEMS[core.system]()
        model._core = core
        return model
    stored = open_weights(path)
    if stored.system not in _SYSTEMS:
        raise WeightsError(
            f"{stored.name} holds {stored.system or 'only a backbone'}, which cannot detect here. "
            "To train from it, name it in WEIGHTS (--weights)."
        )
    return _SYSTEMS[stored.system]._from_stored(stored, config)

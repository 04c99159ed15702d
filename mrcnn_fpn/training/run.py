"""`Run`: a model's training over any number of calls, and how each call starts or resumes."""

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrcnn_fpn.checkpoints.inheritance import FROM_WEIGHTS, MACHINE_SETTINGS
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import StoredModel, plain, write_model
from mrcnn_fpn.core import Core
from mrcnn_fpn.data.batches import PartLoader
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.one_class import OneClass
from mrcnn_fpn.data.splitting import record_split, split_dataset
from mrcnn_fpn.errors import ConfigError, TrainingError
from mrcnn_fpn.messages import log, some
from mrcnn_fpn.settings.checks import RULES, check_setting
from mrcnn_fpn.training import adoption
from mrcnn_fpn.training.cluster import check_cluster, require_same_start
from mrcnn_fpn.training.folder import RunFolder
from mrcnn_fpn.training.loop import Loop
from mrcnn_fpn.training.schedule import RunState, Schedule
from mrcnn_fpn.training.step import Step, select_layers
from mrcnn_fpn.training.validation import Validator

DEFAULT_MINUTES = 10.0
# With no validation set, a tenth of a dataset this large is held out, up to a limit.
_LEAST_IMAGES_TO_SPLIT, _MOST_HELD_OUT = 20, 500
# Settings that may differ when a run is resumed.
_FREE = (*MACHINE_SETTINGS, "PRECISION", "NAME", "WEIGHTS", "DETECTION_MIN_CONFIDENCE", "PROPOSALS")


@dataclass
class Request:
    """The arguments of one call to `train`."""

    train: Dataset
    val: Dataset | None
    rate: float | None
    epochs: int | None
    minutes: float | None
    layers: str | None
    augmentation: Any
    callbacks: Sequence[Any]
    no_augmentation_sources: Collection[str] | None
    started: float

    def __post_init__(self) -> None:
        for name, rule in (("epochs", "NUM_CLASSES"), ("minutes", "LEARNING_RATE")):
            value = getattr(self, name)
            if value is not None and not RULES[rule].accepts(value):
                raise ConfigError(f"{name} must be {RULES[rule].expected}; got {value!r}.")
        if self.rate is not None:
            check_setting("LEARNING_RATE", self.rate)
        if self.epochs is None and self.minutes is None:
            self.minutes = DEFAULT_MINUTES


class Run:
    """Training in one folder, or in none.

    Attributes:
        is_ours: The model in memory is the folder's, as it trained there or was loaded from there.
        origin: The file that the model was given before training, if any.
    """

    def __init__(self, folder: RunFolder | None, epoch: int = 0, origin: str | None = None) -> None:
        self.folder, self.origin = folder, origin
        self.state = RunState(epoch=epoch, finished=True)
        self.is_ours = False

    def train(self, core: Core, request: Request) -> None:
        core.refresh()
        check_cluster(core, request.minutes)
        if core.parts.takes_proposals and request.augmentation is not None:
            raise ConfigError(
                "FastRCNN's proposals follow the AUGMENT settings, not augmentation=."
            )
        if core.parts.proposes_only:
            request.train = OneClass(request.train)
            request.val = None if request.val is None else OneClass(request.val)
        adoption.check_classes(core, request.train)
        checkpoint = self._take_up(core, request)
        if checkpoint and not self.is_ours and self._is_done(request, restarted=True):
            self.is_ours = True
            assert self.folder
            if self.state.finished and not self.folder.model.exists():
                write_model(self.folder.model, core.snapshot(self.state.epoch))
            return
        if self._is_done(request, restarted=False):
            return

        adoption.load_start(core, request.train)
        train, val = self.datasets(core, request)
        state, config = self.state, core.config
        recipe = self._recipe(core, request)
        resuming = checkpoint is not None and not state.finished and recipe == state.recipe
        select_layers(core.network, recipe["layers"], config.TRAIN_BN)
        if resuming:
            log.info("Resuming from step %d.", state.step)
        else:
            if checkpoint and not self.is_ours and request.minutes and not request.epochs:
                # The same command with more minutes trains for the difference.
                request.started -= state.seconds
            state.begin_schedule()
            state.recipe, state.pretrained = recipe, state.pretrained or sorted(core.pretrained)
            state.validation_images = state.best_score = None
            adoption.record_sizes(core, train)
        state.minutes, self.is_ours = request.minutes, True
        core.network.initialise_unset(config.SEED)

        steps = config.STEPS_PER_EPOCH and math.ceil(config.STEPS_PER_EPOCH)
        if not steps and request.epochs:
            steps = math.ceil(len(train.image_ids) / config.BATCH_SIZE)
        schedule = Schedule(state, request.epochs, request.minutes, steps, request.started)
        step = Step(
            core.network, config, recipe["learning_rate"], set(state.pretrained), core.replicas
        )
        examples = adoption.for_loader(core, train)
        is_chief = core.replicas.is_chief
        validator = Validator(core, step, val) if val is not None and is_chief else None
        loop = Loop(core, state, schedule, step, validator, self.folder if is_chief else None)
        if resuming and checkpoint:
            loop.restore_optimizer(checkpoint)
        del checkpoint
        require_same_start(core, state, recipe["data"])
        with PartLoader(
            examples,
            config,
            step.parts,
            start=state.step,
            augmentation=request.augmentation,
            no_augmentation_sources=request.no_augmentation_sources,
            transform=step.prepare,
        ) as loader:
            loop.run(loader, request.callbacks)

    def _take_up(self, core: Core, request: Request) -> StoredModel | None:
        """Load the folder's checkpoint, if this call goes on from it."""
        folder = self.folder
        if folder is None or (self.is_ours and self.state.finished and self.state.recipe):
            return None
        if not folder.checkpoint.exists():
            if folder.model.exists() and not self.is_ours:
                raise TrainingError(
                    f"{folder.model} would be overwritten. Train in another folder."
                )
            return None
        checkpoint = open_weights(folder.checkpoint)
        try:
            state = RunState(**checkpoint.training)  # type: ignore[arg-type]
        except TypeError:
            raise TrainingError(f"{folder.checkpoint} is not a checkpoint of a run.") from None
        if not self.is_ours:
            self._require_same_run(core, request, checkpoint, state)
        if core.system != checkpoint.system:
            core.rebuild(str(checkpoint.system), {}, ())
        if not self.is_ours:
            # What was chosen for other minutes or another machine gives way to the run's own.
            for name in core.config.reasons:
                core.config.fill(name, getattr(core.config, name), FROM_WEIGHTS)
        core.load(checkpoint)
        self.state, self.origin = state, state.recipe["weights"]
        return checkpoint

    def _require_same_run(
        self, core: Core, request: Request, checkpoint: StoredModel, state: RunState
    ) -> None:
        config, recipe = core.config, self._recipe(core, request)
        differences = [
            f"{name} was {value!r}"
            for name, value in checkpoint.settings.items()
            if name not in _FREE and config.is_fixed(name) and plain(getattr(config, name)) != value
        ]
        # A setting that was the user's then, and is not now, is a difference too.
        differences += [
            f"{name} was set to {checkpoint.settings[name]!r}"
            for name in state.recipe["fixed"]
            if not config.is_fixed(name)
            and plain(getattr(config, name)) != checkpoint.settings[name]
        ]
        if not state.finished and recipe["devices"] != state.recipe["devices"]:
            differences.append(f"GPU_COUNT was {state.recipe['devices']}")
        if recipe["data"] != state.recipe["data"]:
            differences.append("the images or labels were others")
        keys = ["weights", "model"]
        if not state.finished and (request.epochs or math.inf) > state.epoch:
            given = {"learning_rate": request.rate, "layers": request.layers}
            keys += [key for key, value in given.items() if value is not None]
        differences += [
            f"{k} was {state.recipe[k]!r}" for k in keys if recipe[k] != state.recipe[k]
        ]
        if differences:
            raise TrainingError(
                f"{checkpoint.name} is from another run: {some(differences, 4)}. Train in another "
                "folder, or delete this one."
            )

    def _recipe(self, core: Core, request: Request) -> dict[str, Any]:
        config = core.config
        if self.origin is None:
            self.origin = Path(config.WEIGHTS).name if config.WEIGHTS else "none"
        return {
            "data": request.train.fingerprint(),
            "weights": self.origin,
            "model": core.asked_for,
            "devices": config.GPU_COUNT,
            "learning_rate": float(request.rate or config.LEARNING_RATE),
            "layers": request.layers or config.TRAIN_LAYERS,
            "fixed": [name for name in RULES if name not in _FREE and config.is_fixed(name)],
        }

    def _is_done(self, request: Request, restarted: bool) -> bool:
        state = self.state
        if request.epochs is not None and request.epochs <= state.epoch:
            reached = f"epoch {state.epoch}, and epochs={request.epochs} counts from its start"
            more = "epochs"
        elif restarted and state.finished and (request.minutes or math.inf) <= (state.minutes or 0):
            reached, more = f"its {state.minutes:g} minutes", "minutes"
        else:
            return False
        message = f"Nothing to train: the run has reached {reached}. Ask for more {more} to go on."
        warnings.warn(message, stacklevel=4)
        return True

    def datasets(self, core: Core, request: Request) -> tuple[Dataset, Dataset | None]:
        train, val, config = adoption.adopt(core, request.train), request.val, core.config
        folder = self.folder if core.replicas.is_chief else None
        if folder:
            folder.sweep()
        if config.VALIDATION_STEPS == 0 or (val is not None and not len(val.image_ids)):
            return train, None
        if val is not None:
            names = list(train.class_names)
            return train, val if list(val.class_names) == names else val.with_classes(names)
        if len(train.image_ids) < _LEAST_IMAGES_TO_SPLIT:
            return train, None
        kept, val = split_dataset(train, seed=config.SEED, most=_MOST_HELD_OUT)
        if val is None:
            return train, None
        log.info("Validating on %d of the %d images.", len(val), len(train))
        if folder:
            record_split(kept, val, folder.split)
        return kept, val

"""One schedule of training: steps, validation, checkpoints and Keras callbacks."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import keras
import numpy as np

from mrcnn_fpn.checkpoints.fitting import OPTIMIZER_PREFIX
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import StoredModel, write_model
from mrcnn_fpn.core import Core
from mrcnn_fpn.data.batches import Loader
from mrcnn_fpn.errors import TrainingError
from mrcnn_fpn.messages import log
from mrcnn_fpn.network.detector import HEAD_PREFIXES
from mrcnn_fpn.training.folder import RunFolder
from mrcnn_fpn.training.progress import Display
from mrcnn_fpn.training.schedule import RunState, Schedule
from mrcnn_fpn.training.step import Step
from mrcnn_fpn.training.validation import Validator

# A loss this large is no longer learning, even if it is finite.
_DIVERGED = 1e4
# Checkpoints come this often, and after an epoch if they take under this share of the time.
_CHECKPOINT_SECONDS, _CHECKPOINT_SHARE = 55, 0.02
# A threshold chosen on fewer objects, or on a few images out of many, would be noise.
_THRESHOLD_OBJECTS, _THRESHOLD_IMAGES = 20, 10
_CLOSING_SECONDS = 2.5


class Loop:
    def __init__(
        self,
        core: Core,
        state: RunState,
        schedule: Schedule,
        step: Step,
        validator: Validator | None,
        folder: RunFolder | None,
    ) -> None:
        self._core, self._state, self._schedule, self._step = core, state, schedule, step
        self._validator, self._folder = validator, folder
        self._saved_at, self._saving_seconds = time.monotonic(), 0.0
        self._compiling_seconds: float | None = None
        self._validating_seconds: float | None = None
        self._best: StoredModel | None = None
        self._set_reserve()

    def restore_optimizer(self, checkpoint: StoredModel) -> None:
        for index, variable in enumerate(self._step.state):
            variable.assign(checkpoint.tensors[f"{OPTIMIZER_PREFIX}{index}"])

    def run(self, loader: Loader, custom_callbacks: Sequence[keras.callbacks.Callback]) -> None:
        state, schedule, model = self._state, self._schedule, self._core.network.model
        model.optimizer, model.stop_training = self._step.optimizer, False
        callbacks = keras.callbacks.CallbackList(
            list(custom_callbacks),
            add_history=True,
            model=model,
            verbose=0,
            epochs=schedule.last_epoch,
            steps=schedule.epoch_steps,
        )
        callbacks.on_train_begin()
        figures: dict[str, float] = {}
        with Display(schedule) as display, _deferred_interrupt() as interrupted:
            while not (state.finished or model.stop_training):
                callbacks.on_epoch_begin(state.epoch)
                while not (schedule.epoch_is_over or model.stop_training):
                    callbacks.on_train_batch_begin(state.epoch_steps)
                    losses = self._take_step(loader)
                    display.step(state.step, losses)
                    callbacks.on_train_batch_end(state.epoch_steps - 1, losses)
                    if interrupted.is_set():
                        self._checkpoint()
                        raise KeyboardInterrupt
                    if time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS:
                        self._checkpoint()
                if schedule.epoch_is_over:
                    figures = self._end_epoch()
                    display.epoch(state.epoch, figures)
                    callbacks.on_epoch_end(state.epoch - 1, figures)
                    schedule.resume_clock()
        self._close(callbacks, figures)

    def _take_step(self, loader: Loader) -> dict[str, float]:
        state, started = self._state, time.monotonic()
        losses = self._step.train(next(loader), self._schedule.factor)
        for name, value in reversed(losses.items()):
            if not abs(value) < _DIVERGED:
                raise TrainingError(
                    f"Training diverged at step {state.step + 1}: {name} is {value:g}. Lower the "
                    "learning rate. Any checkpoint from before this step is untouched."
                )
            state.sums[name] = state.sums.get(name, 0.0) + value
        if self._compiling_seconds is None:
            self._compiling_seconds = time.monotonic() - started
            # A backbone may stay as it was drawn; a head that never learns cannot detect.
            layers = self._core.network.layers
            self._core.network.mark_set(
                lambda name: layers[name].trainable or not name.startswith(HEAD_PREFIXES)
            )
        self._schedule.tick()
        return losses

    def _end_epoch(self) -> dict[str, float]:
        state, folder = self._state, self._folder
        figures = {name: total / state.epoch_steps for name, total in reversed(state.sums.items())}
        state.epoch, state.epoch_steps, state.sums = state.epoch + 1, 0, {}
        state.finished = self._schedule.is_over
        figures |= self._validate()
        rate = float(self._step.optimizer.learning_rate) * float(self._step.optimizer.factor)
        state.history.append({"epoch": state.epoch, "step": state.step, "rate": rate, **figures})
        if folder:
            folder.board.write(state.epoch, {"rate": rate, **figures})
            folder.write_history(state.history)
            if folder.name is not None:
                folder.write_epoch(self._core.snapshot(state.epoch))
            cheap = self._saving_seconds < _CHECKPOINT_SHARE * (time.monotonic() - self._saved_at)
            if cheap and not state.finished:
                self._checkpoint()
        return figures

    def _validate(self) -> dict[str, float]:
        state, config = self._state, self._core.config
        allowed = self._schedule.validation_allowance(state.finished)
        # The first validation compiles two graphs, which takes about as long as the first step.
        needed = self._validating_seconds or self._compiling_seconds or 0.0
        if not self._validator or allowed < needed * (0.5 if self._validating_seconds else 0.7):
            return {}
        started = time.monotonic()
        # Epochs are compared on the same images. The last, which sets the threshold, takes more.
        most = None if state.finished else state.validation_images
        figures, metrics = self._validator.run(allowed, most)
        self._validating_seconds = time.monotonic() - started
        state.validation_seconds += self._validating_seconds
        self._set_reserve()
        if metrics is None:
            return figures
        objects = sum(row["objects"] for row in metrics.per_class.values())
        count = int(figures["val_images"])
        varied = count >= min(self._validator.size, _THRESHOLD_IMAGES)
        enough = metrics.best_threshold and varied and objects >= _THRESHOLD_OBJECTS
        if enough and self._core.parts.boxes and not config.is_fixed("DETECTION_MIN_CONFIDENCE"):
            config.fill("DETECTION_MIN_CONFIDENCE", metrics.best_threshold, "best F1 in validation")
        score = figures.get(f"val_{metrics.kinds[-1]}_{metrics.headlines[0]}")
        if count != state.validation_images:
            # Scores on other images cannot be compared.
            state.validation_images, state.best_score = count, None
        if score is not None:
            self._track_best(score)
        return figures

    def _track_best(self, score: float) -> None:
        state, patience = self._state, self._core.config.EARLY_STOPPING_PATIENCE
        if state.best_score is None or score > state.best_score:
            state.best_score, state.best_epoch = score, state.epoch
            if patience or self._folder:
                self._best = self._core.snapshot(state.epoch)
            if self._folder and self._best:
                write_model(self._folder.best, self._best)
        elif patience and state.epoch - max(state.best_epoch, state.first_epoch) >= patience:
            log.info(
                "No better AP for %d epochs: going back to epoch %d.", patience, state.best_epoch
            )
            state.finished = True
            if best := self._best or (self._folder and open_weights(self._folder.best)):
                self._core.load(best)

    def _set_reserve(self) -> None:
        validating = self._schedule.last_validation if self._validator else 0.0
        if self._validating_seconds:
            validating = min(validating, self._validating_seconds)
        self._schedule.closing = _CLOSING_SECONDS + 3 * self._saving_seconds
        self._schedule.reserve = validating + self._schedule.closing

    def _checkpoint(self) -> None:
        started, state = time.monotonic(), self._state
        state.seconds = self._schedule.elapsed
        if self._folder:
            model = self._core.snapshot(state.epoch)
            if not all(np.isfinite(tensor).all() for tensor in model.tensors.values()):
                raise TrainingError(
                    f"Training diverged at step {state.step}: the loss's gradient is not finite. "
                    "Lower the learning rate. Any earlier checkpoint is untouched."
                )
            if not state.finished:
                for index, variable in enumerate(self._step.state):
                    model.tensors[f"{OPTIMIZER_PREFIX}{index}"] = np.asarray(variable)
            model.training = asdict(state)
            write_model(self._folder.checkpoint, model)
        self._saved_at = time.monotonic()
        self._saving_seconds = self._saved_at - started
        self._set_reserve()

    def _close(self, callbacks: keras.callbacks.CallbackList, figures: dict[str, float]) -> None:
        # A run that a callback stopped can go on from here, whatever callbacks do to the weights.
        self._checkpoint()
        callbacks.on_train_end(figures)
        if self._folder and not self._core.network.unset():
            write_model(self._folder.model, self._core.snapshot(self._state.epoch))


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that a step can finish; a second one interrupts."""
    event = threading.Event()
    in_charge = threading.current_thread() is threading.main_thread()
    if not in_charge or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield event
        return

    def note(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)

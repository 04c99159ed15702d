"""Where a run stands, and what follows from that: the learning rate and the ends of epochs."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

# The share of the schedule that warms up, unless these many steps come sooner.
_WARM_UP, _WARM_UP_STEPS = 0.05, 1000
# Under a time limit: the share for validation, and the length and greatest number of epochs.
VALIDATION_SHARE, _EPOCH_MINUTES, _MOST_EPOCHS = 0.06, 3, 50


@dataclass
class RunState:
    """What a checkpoint holds beside weights and optimiser. A run is one or more schedules.

    Attributes:
        recipe: What the current schedule trains on and how, to compare with on resuming.
        step: Batches taken, over all schedules; `first_step` is where the current one began.
        epoch: Epochs finished; likewise `first_epoch`.
        clock: How much of a schedule by time has passed, from 0 to 1.
        seconds: Wall time of the current schedule; `validation_seconds` is part of it.
        sums: The losses of the current epoch's `epoch_steps` steps, added up.
    """

    recipe: dict[str, Any] = field(default_factory=dict)
    pretrained: list[str] = field(default_factory=list)
    step: int = 0
    epoch: int = 0
    first_step: int = 0
    first_epoch: int = 0
    clock: float = 0.0
    seconds: float = 0.0
    minutes: float | None = None
    finished: bool = False
    epoch_steps: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    validation_seconds: float = 0.0
    validation_images: int | None = None
    best_score: float | None = None
    best_epoch: int = 0

    def begin_schedule(self) -> None:
        self.first_step, self.first_epoch = self.step, self.epoch
        self.clock = self.seconds = self.validation_seconds = 0.0
        self.finished, self.epoch_steps, self.sums = False, 0, {}


def rate_factor(progress: float, steps: int) -> float:
    """The share of the peak rate: a linear warm-up, times a cosine decay to zero."""
    warm_up = min(1.0, max(progress / _WARM_UP, steps / _WARM_UP_STEPS, 0.01))
    return warm_up * (1 + math.cos(math.pi * min(progress, 1.0))) / 2


class Schedule:
    """Runs until `epochs` in all are done or `minutes` have passed, whichever comes first.

    Args:
        epoch_steps: Steps in an epoch. None cuts the time into epochs of a few minutes.
        started: When the user's call or command began, by `time.monotonic`.
    """

    def __init__(
        self,
        state: RunState,
        epochs: int | None,
        minutes: float | None,
        epoch_steps: int | None,
        started: float,
    ) -> None:
        self._state, self._epochs, self.epoch_steps = state, epochs, epoch_steps
        self._total = None if minutes is None else minutes * 60
        self._origin = started - state.seconds
        self._slices = min(max(round((minutes or 0) / _EPOCH_MINUTES), 1), _MOST_EPOCHS)
        self._ticked: float | None = None
        # Time to keep for saving and exiting, and for that and the last validation together.
        self.closing = self.reserve = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    @property
    def seconds_left(self) -> float:
        return math.inf if self._total is None else self._total - self.elapsed

    @property
    def last_epoch(self) -> int | None:
        by_time = None if self.epoch_steps else self._state.first_epoch + self._slices
        return self._epochs or by_time

    @property
    def progress(self) -> float:
        """From 0 to 1, at the middle of the coming step."""
        state = self._state
        if self._epochs is None or self.epoch_steps is None:
            return state.clock
        steps = (self._epochs - state.first_epoch) * self.epoch_steps
        return max(state.clock, (state.step - state.first_step + 0.5) / steps)

    @property
    def factor(self) -> float:
        return rate_factor(self.progress, self._state.step - self._state.first_step)

    def tick(self) -> None:
        """Count a finished step. The first, which compiles, moves the clock no further."""
        state, now = self._state, time.monotonic()
        state.step, state.epoch_steps, state.seconds = (
            state.step + 1,
            state.epoch_steps + 1,
            self.elapsed,
        )
        if self._total is not None:
            took = 0.0 if self._ticked is None else now - self._ticked
            left = self.seconds_left - self.reserve
            state.clock = (
                1.0 if left <= took / 2 else state.clock + (1 - state.clock) * took / (took + left)
            )
        self._ticked = now

    def resume_clock(self) -> None:
        """After a pause such as validation, which is no part of the next step."""
        self._ticked = time.monotonic()

    @property
    def epoch_is_over(self) -> bool:
        state = self._state
        if state.clock >= 1:
            return True
        if self.epoch_steps:
            return state.epoch_steps >= self.epoch_steps
        return state.clock * self._slices >= state.epoch - state.first_epoch + 1

    @property
    def is_over(self) -> bool:
        return self._state.clock >= 1 or self._state.epoch >= (self._epochs or math.inf)

    def validation_allowance(self, last: bool) -> float:
        """Seconds that validation may take now."""
        if self._total is None:
            return math.inf
        if last:
            return min(self.last_validation, self.seconds_left - self.closing)
        earned = VALIDATION_SHARE * self.elapsed - self._state.validation_seconds
        return min(earned, self.last_validation, self.seconds_left - self.reserve)

    @property
    def last_validation(self) -> float:
        """Seconds set aside for the validation that ends a timed schedule."""
        return VALIDATION_SHARE * (self._total or 0.0) / max(self._slices, 1)

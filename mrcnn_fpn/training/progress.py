"""Showing a run: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from importlib.util import find_spec
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from mrcnn_fpn.messages import log
from mrcnn_fpn.training.schedule import Schedule

_SHORT_NAMES = {
    "loss": "loss",
    "rpn_class_loss": "rpn",
    "rpn_bbox_loss": "rpn box",
    "mrcnn_class_loss": "class",
    "mrcnn_bbox_loss": "box",
    "mrcnn_mask_loss": "mask",
    "segment_score_loss": "segment",
    "segment_mask_loss": "segment mask",
}
_LINE_SECONDS, _SMOOTHING = 30, 0.1


class Display:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, console = schedule, Console(stderr=True)
        can_redraw = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
        self._live = bool(can_redraw) and log.isEnabledFor(logging.INFO)
        columns = BarColumn(bar_width=16), TextColumn("{task.description}")
        self._bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not self._live
        )
        self._task = self._bar.add_task("compiling", total=1)
        self._losses: dict[str, float] = {}
        self._first: tuple[float, float] | None = None
        self._printed = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def step(self, number: int, losses: dict[str, float]) -> None:
        now, progress = time.monotonic(), min(self._schedule.progress, 1.0)
        for name, value in losses.items():
            self._losses[name] = value + (1 - _SMOOTHING) * (self._losses.get(name, value) - value)
        self._first = self._first or (now, progress)
        gained = progress - self._first[1]
        left = (now - self._first[0]) * (1 - progress) / gained if gained > 0 else None
        time_left = "" if left is None else f", {int(left // 60)}:{int(left % 60):02d} left"
        figures = "  ".join(f"{_SHORT_NAMES.get(k, k)} {v:.3f}" for k, v in self._losses.items())
        text = f"step {number}{time_left}  {figures}"
        self._bar.update(self._task, completed=progress, description=text)
        if not self._live and now - self._printed > _LINE_SECONDS:
            self._printed = now
            log.info(text)

    def epoch(self, number: int, figures: dict[str, float]) -> None:
        last = self._schedule.last_epoch
        shown = ("loss", "val_loss", "val_box_ap", "val_mask_ap", "val_box_ar100", "val_mask_ar100")
        text = "  ".join(f"{name} {figures[name]:.3f}" for name in shown if name in figures)
        images = f"  ({figures['val_images']} images)" if "val_images" in figures else ""
        log.info("Epoch %d%s  %s%s", number, f"/{last}" if last else "", text, images)

"""An epoch's figures, for TensorBoard."""

import math
import time
from collections.abc import Mapping
from pathlib import Path


class Board:
    """Appends to one event file in `folder`, which is made at the first epoch."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"events.out.tfevents.{time.time_ns()}"

    def write(self, epoch: int, figures: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=epoch)
        for name, value in figures.items():
            if math.isfinite(value):
                event.summary.value.add(tag=name, simple_value=value)
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

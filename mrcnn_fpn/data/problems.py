"""What was wrong with a dataset's files, and what was done about it."""

import warnings
from dataclasses import dataclass

MOST_WARNINGS = 10


class DataWarning(UserWarning):
    """Part of a dataset was dropped, left out or read in a way that its owner should know of."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One finding. `dropped` counts the objects that it cost, and `left_out` the images."""

    file: str
    object: str | None
    message: str
    dropped: int = 0
    left_out: int = 0

    def __str__(self) -> str:
        return f"{self.file}{f', {self.object}' if self.object else ''}: {self.message}"


class Problems(list[Problem]):
    """Findings in the order they were made, each once, however often an image is loaded."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[Problem] = set()

    @property
    def dropped(self) -> int:
        return sum(problem.dropped for problem in self)

    @property
    def left_out(self) -> int:
        return sum(problem.left_out for problem in self)

    def add(self, problem: Problem, warn: bool = True) -> None:
        if problem in self._seen:
            return
        self._seen.add(problem)
        self.append(problem)
        if warn and len(self) <= MOST_WARNINGS:
            warnings.warn(str(problem), DataWarning, stacklevel=2)
        elif warn and len(self) == MOST_WARNINGS + 1:
            rest = "The data has more problems: `mrcnn-fpn check` or `dataset.problems` lists all."
            warnings.warn(rest, DataWarning, stacklevel=2)

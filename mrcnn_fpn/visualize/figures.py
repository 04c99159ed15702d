"""What every Matplotlib picture shares: making and showing figures, and writing users' text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.visualize.fonts import typeset

_TITLE_INCHES, _GAP_INCHES = 0.32, 0.08
_own_figures: WeakSet[Figure] = WeakSet()


@contextmanager
def plot_axes(
    ax: Any, count: int = 1, *, cols: int = 3, size: tuple[float, float] = (5, 3.6)
) -> Iterator[list[Axes]]:
    """`count` axes for charts: the caller's, or those of a new figure with `size` inches each."""
    if ax is not None:
        yield _given(ax, count)
        return
    rows, cols = _grid(count, cols)
    with _figure(figsize=(size[0] * cols, size[1] * rows), layout="constrained") as figure:
        yield [figure.add_subplot(rows, cols, i + 1) for i in range(count)]


@contextmanager
def image_axes(
    ax: Any,
    shape: Sequence[int],
    count: int = 1,
    *,
    cols: int = 4,
    figsize: tuple[float, float] | None = None,
) -> Iterator[list[Axes]]:
    """`count` axes for images of `shape`: the caller's, or those of a new figure."""
    if ax is not None:
        yield _given(ax, count)
        return
    with _figure(layout="none") as figure:
        yield lay_out_images(figure, shape, count, cols=cols, figsize=figsize)


def lay_out_images(
    figure: Figure,
    shape: Sequence[int],
    count: int,
    *,
    cols: int = 4,
    figsize: tuple[float, float] | None = None,
) -> list[Axes]:
    """Fit `figure` closely around `count` titled images, within `figsize` inches.

    The axes have their final size at once, which the placing of labels relies on.
    """
    rows, cols = _grid(count, cols)
    # A small image is enlarged, but not to fill the screen.
    side = float(np.clip(max(shape[:2]) / 60, 4.5, 8))
    most = figsize or (min(12, side * cols), max(min(side, 7), 4.0 * rows))
    aspect = float(np.clip(shape[0] / shape[1], 0.1, 4))
    width = min(most[0] / cols, (most[1] / rows - _TITLE_INCHES) / aspect) - _GAP_INCHES
    cell = np.array([width + _GAP_INCHES, width * aspect + _TITLE_INCHES + _GAP_INCHES / 2])
    whole = cell * (cols, rows)
    figure.set_size_inches(*whole)
    corners = [cell * (i % cols, rows - 1 - i // cols) + _GAP_INCHES / 2 for i in range(count)]
    sides = np.array([width, width * aspect]) / whole
    return [figure.add_axes((*(corner / whole), *sides)) for corner in corners]


def show_image(
    ax: Axes, pixels: np.ndarray, title: Any = "", shape: Sequence[int] | None = None, **style: Any
) -> None:
    """Show `pixels` over an image of `shape`, so that pixel (y, x) spans y to y+1 and x to x+1."""
    height, width = (shape or pixels.shape)[:2]
    ax.imshow(pixels, **{"extent": (0, width, height, 0), **style})
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()
    set_title(ax, title)


def set_title(ax: Axes, title: Any) -> None:
    if title is not None and str(title):
        write(ax.set_title("", fontsize=10), title)


def write(artist: Text, text: Any) -> Text:
    """Set text that is drawn as it stands, never as TeX, in a font that has its characters."""
    shown, font = typeset(str(text))
    artist.set(text=shown, parse_math=False, usetex=False)
    if font != typeset("")[1]:
        _use_font(artist, font)
    return artist


def set_ticks(axis: Any, names: Sequence[Any], **style: Any) -> None:
    """Name the positions 0, 1, 2... of an axis."""
    axis.set_ticks(range(len(names)), [typeset(str(name))[0] for name in names], **style)
    for artist, name in zip(axis.get_ticklabels(), names, strict=True):
        write(artist, name)


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **style: Any) -> None:
    # Names are written afterwards: Matplotlib would drop those that start with an underscore.
    legend = ax.legend(handles, ["-"] * len(names), **{"fontsize": 8, "framealpha": 0.85, **style})
    for artist, name in zip(legend.get_texts(), names, strict=True):
        write(artist, name)


def style_chart(ax: Axes, title: Any, xlabel: str = "", ylabel: str = "") -> None:
    set_title(ax, title)
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    ax.tick_params(labelsize=9)


def _use_font(artist: Text, path: str) -> None:
    from matplotlib.font_manager import fontManager

    if all(entry.fname != path for entry in fontManager.ttflist):
        fontManager.addfont(path)
    artist.set_fontfamily(["DejaVu Sans", FT2Font(path).family_name])


def _grid(count: int, cols: int) -> tuple[int, int]:
    if count < 1 or cols < 1:
        raise ConfigError("There is nothing to show." if count < 1 else "cols must be 1 or more.")
    return -(-count // cols), min(cols, count)


def _given(ax: Any, count: int) -> list[Axes]:
    axes = list(np.ravel(ax))
    if len(axes) < count:
        raise ConfigError(f"This picture has {count} panels, but ax holds {len(axes)}.")
    return axes[:count]


@contextmanager
def _figure(**options: Any) -> Iterator[Figure]:
    """A pyplot figure that is shown once drawn.

    With no display it stays current, for `plt.savefig`, until the next one takes its place.
    """
    from matplotlib import pyplot

    fixed = backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
    headless = pyplot.get_backend().lower() in fixed
    while headless and _own_figures:
        pyplot.close(_own_figures.pop())
    figure = pyplot.figure(**options)
    try:
        yield figure
    except BaseException:
        pyplot.close(figure)
        raise
    if headless:
        _own_figures.add(figure)
    else:
        pyplot.show()

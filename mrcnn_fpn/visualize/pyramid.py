"""Feature maps as pictures.

Each function takes what `model.activations(image, names)` returns, or the model itself and the
image, and then asks for the maps that it needs.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from mrcnn_fpn.data.intensity import display_pixels
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.visualize.figures import image_axes, show_image

Activations = Mapping[str, np.ndarray]

_LEVEL = re.compile(r"(C|P|lateral|top_down|objectness)(\d)")
_SAMPLE_CELLS = 4096


class _Panel(NamedTuple):
    """`values` is [h, w] or [h, w, 3], from 0 to 1; `name` is the map that it came from."""

    name: str
    title: str
    values: np.ndarray


def display_pyramid(
    activations: Any,
    image: Any = None,
    *,
    levels: Sequence[str] | None = None,
    show: str | int | Sequence[int] = "mean",
    overlay: bool = False,
    cols: int | None = None,
    cmap: str = "magma",
    ax: Any = None,
) -> list[Axes]:
    """Show feature maps side by side, each at the size of the image, and return the axes.

    Args:
        image: Shown in the first panel, or under each map with `overlay`.
        levels: Names of the maps; by default P2 to P6, or all if there are none of those.
        show: "mean" or "magnitude" over the channels; "pca", three principal components as colours
            that mean the same on every P level; or the numbers of channels, one row for each.
    """
    levels = [levels] if isinstance(levels, str) else levels
    activations = _ask(activations, image, levels)
    if levels is None:
        levels = _names(activations, "P") or list(activations)
    maps = _maps(activations, levels)
    panels = []
    for view in [show] if isinstance(show, str) else np.ravel(show).tolist():
        pyramid = {name: maps[name] for name in _names(maps, "P")} if view == "pca" else {}
        shared = _pictures(pyramid, view) if pyramid else {}
        for name, features in maps.items():
            values = shared[name] if name in shared else _pictures({name: features}, view)[name]
            sides = "×".join(map(str, features.shape))
            title = f"{name}, {sides}" if isinstance(view, str) else f"{name}, channel {view}"
            panels.append(_Panel(name, title, values))
    if cols is None and len(panels) > len(maps) > 1:
        # Rows of channels line up only with no panel for the image.
        cols, image = len(maps), image if overlay else None
    return _show(panels, activations, image, overlay, cols, cmap, ax)


def display_merge(
    activations: Any,
    image: Any = None,
    level: int = 3,
    *,
    show: str | int = "pca",
    cmap: str = "magma",
    ax: Any = None,
) -> list[Axes]:
    """Show a level's lateral and top-down terms and their sum on one scale, and then its output."""
    names, output = [f"lateral{level}", f"top_down{level}"], f"P{level}"
    activations = _ask(activations, image, [*names, output])
    terms = _maps(activations, names)
    lateral, top_down = terms.values()
    pictures = _pictures({**terms, "sum": lateral + top_down}, show)
    pictures |= _pictures(_maps(activations, [output]), show)
    titles = f"Lateral, from C{level}", "Top-down", "Their sum", f"{output}, after its 3×3"
    panels = [_Panel(output, *pair) for pair in zip(titles, pictures.values(), strict=True)]
    return _show(panels, activations, image, False, len(panels) + (image is not None), cmap, ax)


def display_objectness(
    activations: Any,
    image: Any = None,
    *,
    levels: Sequence[int] | None = None,
    overlay: bool = True,
    cols: int | None = None,
    cmap: str = "magma",
    ax: Any = None,
) -> list[Axes]:
    """Show on each level the chance, from 0 to 1, that a cell's best anchor holds an object."""
    names = [f"objectness{level}" for level in levels or range(2, 7)]
    activations = _ask(activations, image, names)
    maps = _maps(activations, names if levels else _names(activations, "objectness") or names)
    panels = [
        _Panel(name, f"Objectness on P{name[-1]}, up to {values.max():.2f}", values.max(axis=-1))
        for name, values in maps.items()
    ]
    return _show(panels, activations, image, overlay and image is not None, cols, cmap, ax)


def _ask(source: Any, image: Any, names: Sequence[str] | None) -> Activations:
    if isinstance(source, Mapping):
        return source
    if not hasattr(source, "activations") or image is None:
        raise ConfigError("Pass what model.activations(image) returns, or a model and an image.")
    return source.activations(image, names)


def _show(
    panels: Sequence[_Panel],
    activations: Activations,
    image: Any,
    overlay: bool,
    cols: int | None,
    cmap: str,
    ax: Any,
) -> list[Axes]:
    if overlay and image is None:
        raise ConfigError("overlay needs the image.")
    pixels = None if image is None else display_pixels(image)
    shape = max(p.values.shape[:2] for p in panels) if pixels is None else pixels.shape[:2]
    # A caller who gave one axes for each map left none for the image.
    leading = pixels is not None and not overlay and (ax is None or np.size(ax) > len(panels))
    count = len(panels) + leading
    with image_axes(ax, shape, count, cols=cols or (3 if count in (5, 6, 9) else 4)) as axes:
        if pixels is not None and leading:
            show_image(axes[0], pixels, "Image")
        for panel, (name, title, values) in zip(axes[leading:], panels, strict=True):
            if pixels is not None and overlay:
                show_image(panel, pixels.mean(axis=-1), cmap="gray")
            bottom, right = _coverage(name, activations) * shape
            style: dict[str, Any] = {"extent": (0, right, bottom, 0)}
            if values.ndim == 2:
                style |= {"cmap": cmap, "vmin": 0, "vmax": 1}
            if overlay:  # The image shows through most where the map is quiet.
                style["alpha"] = 0.4 + 0.5 * values if values.ndim == 2 else 0.65
            show_image(panel, values, title, shape, interpolation="nearest", **style)
    return axes


def _coverage(name: str, activations: Activations) -> np.ndarray:
    """How far a map reaches down and across, in images: a coarse level's last cells overhang."""
    levels = {key: int(found[2]) for key in activations if (found := _LEVEL.fullmatch(key))}
    if name not in levels:
        return np.ones(2)
    finest = min(levels, key=levels.__getitem__)
    cells, fine_cells = (np.array(np.shape(activations[key])[:2]) for key in (name, finest))
    stride = 2 ** (levels[name] - levels[finest])
    is_halved = (np.abs(cells - fine_cells / stride) <= 1).all()
    return cells * stride / fine_cells if is_halved else np.ones(2)


def _names(activations: Activations, kind: str) -> list[str]:
    return sorted(name for name in activations if re.fullmatch(rf"{kind}\d", name))


def _maps(activations: Activations, names: Sequence[str]) -> dict[str, np.ndarray]:
    if not names:
        raise ConfigError("There are no feature maps to show.")
    for name in names:
        if name not in activations:
            raise ConfigError(
                f"The activations hold {', '.join(activations) or 'nothing'}, but not {name}. "
                f"Ask for model.activations(image, {list(names)}), or pass the model itself."
            )
        if np.ndim(activations[name]) != 3:
            raise ConfigError(f"{name} has shape {np.shape(activations[name])}, not [h, w, C].")
    return {name: np.nan_to_num(np.asarray(activations[name], np.float32)) for name in names}


def _pictures(maps: Activations, view: str | int) -> dict[str, np.ndarray]:
    """Reduce [h, w, C] maps to pictures from 0 to 1, on a scale that they share."""
    reduced = _components(maps) if view == "pca" else {n: _reduce(m, view) for n, m in maps.items()}
    sample = np.concatenate([_sample(np.atleast_3d(values)) for values in reduced.values()])
    low, high = np.percentile(sample, [0.5, 99.5], axis=0)
    # A channel that fires on a few cells alone would vanish between the percentiles.
    high = np.where(high > low, high, max(values.max() for values in reduced.values()))
    span = np.maximum(high - low, 1e-12)
    return {name: ((values - low) / span).clip(0, 1) for name, values in reduced.items()}


def _reduce(features: np.ndarray, view: str | int) -> np.ndarray:
    if view == "mean":
        return features.mean(axis=-1)
    if view == "magnitude":
        return np.linalg.norm(features, axis=-1)
    if isinstance(view, str) or not 0 <= view < features.shape[-1]:
        raise ConfigError(
            f'show must be "mean", "magnitude", "pca" or channels from 0 to '
            f"{features.shape[-1] - 1}, not {view!r}."
        )
    return features[..., view]


def _components(maps: Activations) -> dict[str, np.ndarray]:
    """[h, w, 3] projections on the main axes of all the maps, each map weighing the same."""
    centred = {name: features - features.mean(axis=(0, 1)) for name, features in maps.items()}
    samples = [_sample(features).astype(np.float64) for features in centred.values()]
    _, vectors = np.linalg.eigh(sum(cells.T @ cells / len(cells) for cells in samples))
    axes = np.pad(vectors[:, ::-1], ((0, 0), (0, 2)))[:, :3]
    # An axis has no sign of its own. Let the rare side, which is usually the objects, be bright.
    axes *= np.where(((np.concatenate(samples) @ axes) ** 3).sum(axis=0) < 0, -1, 1)
    return {name: features @ axes.astype(np.float32) for name, features in centred.items()}


def _sample(features: np.ndarray) -> np.ndarray:
    """[cells, C], spread evenly over a map."""
    step = max(1, int((features.shape[0] * features.shape[1] / _SAMPLE_CELLS) ** 0.5))
    return features[::step, ::step].reshape(-1, features.shape[-1])

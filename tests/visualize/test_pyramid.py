from types import SimpleNamespace

import numpy as np
import pytest

from mrcnn_fpn import visualize
from mrcnn_fpn.errors import ConfigError

IMAGE = np.zeros((80, 96, 3), np.uint8)
SIDES = {2: (20, 24), 3: (10, 12), 4: (5, 6), 5: (3, 3), 6: (2, 2)}


@pytest.fixture
def maps():
    rng = np.random.default_rng(0)
    kinds = ("P", 8), ("lateral", 8), ("top_down", 8), ("objectness", 3)
    return {f"{k}{level}": rng.random((*SIDES[level], c)) for k, c in kinds for level in SIDES}


def shown(ax):
    return np.asarray(ax.images[-1].get_array())


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_levels_are_shown_as_channel_means_after_the_image(maps):
    axes = visualize.display_pyramid(maps, IMAGE)
    assert [ax.get_title()[:2] for ax in axes] == ["Im", "P2", "P3", "P4", "P5", "P6"]
    assert likeness(shown(axes[1]), maps["P2"].mean(axis=-1)) > 0.99


def test_chosen_channels_make_a_row_each(maps):
    axes = visualize.display_pyramid(maps, levels=["P2", "P3"], show=[5, 1])
    assert axes[3].get_title() == "P3, channel 1"
    assert likeness(shown(axes[3]), maps["P3"][..., 1]) > 0.99


def test_the_first_component_finds_a_planted_pattern(maps):
    pattern = np.zeros(SIDES[2])
    pattern[4:9, 10:16] = 1
    maps["P2"] += 5 * pattern[..., None] * [1, -1, 1, -1, 0, 0, 1, -1]
    first = visualize.display_pyramid(maps, show="pca")[0]
    assert likeness(shown(first)[..., 0], pattern) > 0.99


@pytest.mark.parametrize("show", ["mean", "magnitude", "pca", 0])
def test_a_flat_map_of_one_cell_can_be_shown(show):
    (ax,) = visualize.display_pyramid({"$layer_": np.zeros((1, 1, 1))}, show=show)
    assert np.isfinite(shown(ax)).all()


def test_a_coarse_levels_cells_keep_their_stride_over_the_image(maps):
    axes = visualize.display_pyramid(maps, IMAGE, overlay=True)
    assert tuple(axes[4].images[-1].get_extent()) == (0, 128, 128, 0)
    assert axes[4].get_xlim() == (0, 96)


def test_a_merge_shows_both_terms_and_their_sum(maps):
    lateral, top_down, merged, _ = map(shown, visualize.display_merge(maps, level=2, show=0))
    assert likeness(merged, lateral + top_down) > 0.99
    assert merged.mean() > lateral.mean() + 0.2


def test_a_model_is_asked_for_the_maps_that_are_needed(maps):
    model = SimpleNamespace(activations=lambda image, names: {name: maps[name] for name in names})
    assert visualize.display_merge(model, IMAGE, 4)[-1].get_title().startswith("P4")
    assert len(visualize.display_objectness(model, IMAGE)) == 5
    with pytest.raises(ConfigError, match="a model and an image"):
        visualize.display_pyramid(model)


def test_objectness_is_the_best_anchors_on_a_fixed_scale(maps):
    axes = visualize.display_objectness(maps, IMAGE)
    np.testing.assert_allclose(shown(axes[1]), maps["objectness3"].max(axis=-1), rtol=1e-6)
    assert axes[1].images[-1].get_clim() == (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": ["C9"]}, "not C9"),
        ({"show": 8}, "from 0 to 7"),
        ({"show": "median"}, "median"),
        ({"overlay": True}, "needs the image"),
    ],
)
def test_mistakes_are_named(maps, options, message):
    with pytest.raises(ConfigError, match=message):
        visualize.display_pyramid(maps, **options)

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

from mrcnn_fpn import visualize
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.visualize import draw_instances, fonts
from mrcnn_fpn.visualize.labels import place_labels
from mrcnn_fpn.visualize.scene import Scene
from tests.evaluation.scenes import NAMES, SHAPE, found, labels, square

BLACK = np.zeros((*SHAPE, 3), np.uint8)
BLACK.flags.writeable = False
RESULT = found((square(9), 1, 0.9), (square(27), 2, 0.8))


def test_a_mask_is_filled_and_outlined_and_nothing_else_changes():
    ring = np.ones((20, 20), bool)
    ring[8:12, 8:12] = False
    result = replace(found((square(9), 1, 0.9)), box_masks=[BoxMask(30, 30, ring)])
    picture = draw_instances(BLACK, result, colors=["red"], alpha=0.4, show_labels=False)
    np.testing.assert_array_equal(picture.any(axis=-1), result["masks"][..., 0])
    assert picture[30, 40].tolist() == picture[37, 39].tolist() == [255, 0, 0]
    assert picture[33, 33].tolist() == [102, 0, 0]


def test_an_object_with_no_mask_gets_its_box():
    result = replace(found(((30, 50, 60, 120), 1, 0.9)), box_masks=None)
    expected = np.zeros(SHAPE, bool)
    expected[30:60, 50:120] = True
    expected[31:59, 51:119] = False
    np.testing.assert_array_equal(
        draw_instances(BLACK, result, show_labels=False).any(-1), expected
    )


def test_matterports_arrays_draw_as_the_result_does():
    arrays = {key: RESULT[key] for key in ("rois", "masks", "class_ids", "scores")}
    np.testing.assert_array_equal(
        draw_instances(BLACK, arrays, NAMES), draw_instances(BLACK, RESULT)
    )


def test_nothing_found_leaves_the_image_as_it_is():
    image = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3), np.uint8)
    picture = draw_instances(image, found())
    np.testing.assert_array_equal(picture, image)
    assert not np.shares_memory(picture, image)


@pytest.mark.parametrize(
    ("dtype", "top", "bands"),
    [("u1", 255, ()), ("u2", 4095, ()), ("u1", 255, (4,)), ("f4", 1, (3,)), ("u2", 60000, (5,))],
)
def test_any_image_is_saved_at_its_own_size_and_left_unchanged(tmp_path, dtype, top, bands):
    image = (np.random.default_rng(0).random((*SHAPE, *bands)) * top).astype(dtype)
    before = image.copy()
    picture = visualize.save_instances(tmp_path / "é 猫.png", image, RESULT)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "é 猫.png")), picture)
    assert picture.shape == (*SHAPE, 3)
    assert 100 < picture[150:].mean() < 220
    np.testing.assert_array_equal(image, before)
    assert pyplot.get_fignums() == []


@pytest.mark.parametrize("shape", [(1, 1), (17, 3000), (300, 4)])
def test_tiny_and_thin_images_can_be_drawn(shape):
    result = found(((0, 0, 1, 1), 1, 0.9), shape=shape)
    picture = draw_instances(np.zeros(shape, np.uint8), result)
    assert picture.shape == (*shape, 3)
    assert picture[0, 0].any()


def test_a_class_keeps_its_colour_from_frame_to_frame():
    first = draw_instances(BLACK, RESULT, show_labels=False)
    second = draw_instances(BLACK, found((square(27), 2, 0.3)), show_labels=False)
    assert first[100, 100].tolist() == second[100, 100].tolist() != first[40, 40].tolist()
    assert len({visualize.class_color(i) for i in range(1300)}) == 1300


def test_colours_by_instance_by_name_and_from_a_short_list():
    result = found(*((square(i), 1, 0.9) for i in range(3)))

    def corners(colors):
        picture = draw_instances(BLACK, result, colors=colors, show_labels=False)
        return [tuple(picture[0, x].tolist()) for x in (0, 30, 60)]

    assert len(set(corners("instance"))) == 3
    assert corners({"cat": "#010203"}) == [(1, 2, 3)] * 3
    assert corners([(1, 0, 0), (0, 0, 200)]) == [(255, 0, 0), (0, 0, 200), (255, 0, 0)]


@pytest.mark.parametrize("count", [3, 30, 400])
@pytest.mark.parametrize("seed", range(3))
def test_labels_stay_inside_apart_and_few(count, seed):
    rng, shape = np.random.default_rng(seed), (600, 800)
    corners = np.vstack([(0, 0), (0, 780), (580, 780), rng.integers(0, 580, (count - 3, 2))])
    objects = [((y, x, y + 20, x + 20), rng.integers(1, 3), rng.random()) for y, x in corners]
    placed = place_labels(Scene.of(shape, found(*objects, shape=shape)), 12)
    boxes = [(p.top, p.left, p.top + p.height, p.left + p.width) for p in placed]
    assert all(y1 >= 0 and x1 >= 0 and y2 <= 600 and x2 <= 800 for y1, x1, y2, x2 in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert min(a[2], b[2]) <= max(a[0], b[0]) or min(a[3], b[3]) <= max(a[1], b[1])
    assert sum(p.height * p.width for p in placed) < 0.11 * 600 * 800
    if count == 3:
        assert len(placed) == 3
    if count == 400:
        assert sum(int(p.words[0].split(": ")[1]) for p in placed) == 400


@pytest.mark.parametrize("has_fonts", [True, False])
def test_names_in_other_scripts_stay_distinct(monkeypatch, has_fonts):
    if not has_fonts:
        monkeypatch.setattr(fonts, "_installed_fonts", list)
    pictures = []
    for name in "猫犬":
        fonts.typeset.cache_clear()
        fonts.text_image.cache_clear()
        pictures.append(draw_instances(BLACK, labels((square(0), 1)), ["BG", name]))
    fonts.typeset.cache_clear()
    assert (pictures[0] != pictures[1]).any()


@pytest.mark.parametrize(
    ("objects", "options", "message"),
    [
        (RESULT, {"class_names": ["cat", "dog"]}, "class 2.*only 2"),
        (RESULT, {"captions": ["one"]}, "2 boxes but 1 captions"),
        (RESULT, {"colors": "rainbow"}, "colors must be"),
        (RESULT, {"alpha": 30}, "alpha"),
        ([RESULT], {}, r"take its \[0\]"),
        (found(shape=(5, 5)), {}, "pixels"),
        ({**RESULT, "masks": RESULT["masks"].transpose(2, 0, 1)}, {}, "masks have shape"),
    ],
)
def test_mistakes_are_named(objects, options, message):
    with pytest.raises((ConfigError, DataError), match=message):
        draw_instances(BLACK, objects, **options)


def test_an_unknown_file_type_writes_nothing(tmp_path):
    with pytest.raises(ConfigError, match="xyz"):
        visualize.save_instances(tmp_path / "a.xyz", BLACK, RESULT)
    assert not list(tmp_path.iterdir())


def test_matterports_helpers_work_in_place():
    image = np.full((10, 10, 3), 100, np.uint8)
    assert visualize.apply_mask(image, np.eye(10), (1, 0, 0)) is image
    assert image[4, 4].tolist() == [177, 50, 50]
    assert visualize.draw_box(image, (-5, 2, 6, 7), 0) is image
    assert image[6, 4, 0] == image[0, 2, 0] == 0
    assert image[9, 2, 0] == image[0, 5, 0] == 100
    assert len(set(visualize.random_colors(7))) == 7


def test_scoring_and_drawing_import_no_framework_and_no_axes():
    code = (
        "import sys, mrcnn_fpn.evaluation; from mrcnn_fpn.visualize import draw_instances;"
        "print({'keras', 'tensorflow', 'jax', 'matplotlib.axes'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

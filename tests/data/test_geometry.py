import numpy as np
import pytest
import shapely
from pycocotools import mask as reference

from mrcnn_fpn.data.geometry import MAX_VERTICES, Ellipse, Polygon, Runs
from mrcnn_fpn.data.masks import expand_masks
from mrcnn_fpn.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SIZE = (37, 53)


def full(shape, size=SIZE):
    return expand_masks([shape.fill(size)], size)[..., 0]


def test_random_polygons_fill_as_in_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(300):
        points = rng.uniform(-20, 70, (rng.integers(3, 9), 2)).round(rng.integers(3))
        encoded = reference.frPyObjects([points.ravel().tolist()], *SIZE)[0]
        np.testing.assert_array_equal(full(Polygon(points)), reference.decode(encoded))


def test_random_masks_survive_compressed_run_lengths():
    rng = np.random.default_rng(0)
    for density in [0, 1, *rng.random(100) ** 4]:
        mask = np.asfortranarray(rng.random(rng.integers(1, 200, 2)) < density, np.uint8)
        runs = Runs(reference.encode(mask)["counts"].decode(), mask.shape)
        np.testing.assert_array_equal(full(runs, mask.shape), mask)


def test_random_ellipses_cover_the_pixel_centres_inside_them():
    rng = np.random.default_rng(0)
    y, x = np.indices(SIZE) + 0.5
    for cx, cy, rx, ry, angle in rng.uniform((-9, -9, 1, 1, -4), (60, 45, 30, 30, 4), (100, 5)):
        turned = ((x - cx) + 1j * (y - cy)) * np.exp(-1j * angle)
        inside = (turned.real / rx) ** 2 + (turned.imag / ry) ** 2 < 1
        np.testing.assert_array_equal(full(Ellipse(cx, cy, rx, ry, angle)), inside)


def test_a_vertex_far_outside_keeps_the_slope_of_its_edges():
    points = [[5, 5], [9e8, 3e8], [5, 30]]
    y, x = np.indices(SIZE) + 0.5
    inside = shapely.contains_xy(shapely.Polygon(points), x, y)
    assert (full(Polygon(points)) != inside).sum() < 0.03 * inside.sum()


def test_limits_on_vertices_and_outline():
    with pytest.raises(DataError, match="vertices is over the limit"):
        Polygon(np.zeros((MAX_VERTICES + 1, 2)))
    with pytest.raises(DataError, match="outline is longer"):
        Polygon(np.tile([[0, 0], [9000, 9000]], (500, 1))).fill((9000, 9000))

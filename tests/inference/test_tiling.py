import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import draw

from mrcnn_fpn.config import Config
from mrcnn_fpn.data import windows
from mrcnn_fpn.data.intensity import network_pixels
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference import tiling
from mrcnn_fpn.inference.tiles import plan_tiles
from mrcnn_fpn.inference.tiling import detect_image, watch_tiles
from tests.inference.fakes import CELL, OTHER, PatchModel, find_patches, objects_in, result_of

SMALL_TILES = {"IMAGE_SCALE": 1, "TILE_SIZE": 64}
PHOTOS = {"TRAINED_IMAGE_SIDES": (400, 640), "TRAINED_OBJECT_SIZES": (20, 200)}


def blobs(seed, shape=(170, 230)):
    """Winding patches of two classes, from specks to ones that span the image."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(1.5, 8))
    low, high = np.quantile(field, [rng.uniform(0.1, 0.4), rng.uniform(0.45, 0.8)])
    return np.select([field > high, field < low], [CELL, OTHER]).astype(np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_tiles_give_exactly_the_objects_of_one_pass(seed):
    image, config = blobs(seed), Config(IMAGE_SCALE=1, TILE_SIZE=64 + 5 * seed)
    result = detect_image(image, find_patches, config)
    assert objects_in(result) == objects_in(find_patches(image))
    assert result.shape == image.shape
    assert (np.diff(result.scores) <= 0).all()


def test_ring_around_many_tiles_is_one_object_and_keeps_what_it_encloses():
    image = np.zeros((300, 300), np.uint8)
    for radius, value in [(140, CELL), (130, 0), (5, CELL)]:
        image[draw.disk((150, 150), radius)] = value
    result = detect_image(image, find_patches, Config(**SMALL_TILES))
    assert objects_in(result) == objects_in(find_patches(image))
    assert result.count == 2


@pytest.mark.parametrize("with_masks", [True, False])
def test_objects_come_once_from_a_detector_that_is_unsure_of_edges_and_classes(with_masks):
    rng = np.random.default_rng(0)
    image = np.zeros((420, 420), np.uint8)
    for centre in np.mgrid[15:300:23, 15:410:23].reshape(2, -1).T:
        image[draw.disk(centre, rng.uniform(6, 10))] = CELL
    image[330:400, 30:390] = CELL

    def unsure(pixels, scale):
        exact = find_patches(pixels)
        shifts = rng.integers(-1, 2, (exact.count, 2)).tolist()
        masks = [
            BoxMask(mask.top + dy, mask.left + dx, mask.pixels)
            for mask, (dy, dx) in zip(exact.box_masks, shifts, strict=True)
        ]
        result = result_of(exact.shape, masks, rng.integers(1, 3, exact.count))
        return result if with_masks else replace(result, box_masks=None)

    result = detect_image(image, unsure, Config(IMAGE_SCALE=1, TILE_SIZE=100))
    truth = find_patches(image)
    assert result.count == truth.count
    assert np.abs(truth.boxes[:, None] - result.boxes).max(axis=2).min(axis=1).max() <= 1


def test_overlapping_objects_on_a_seam_stay_apart():
    image = np.zeros((40, 112), np.uint8)
    image[10:22, 50:62] = CELL

    def nested(pixels, scale):
        (outer,) = find_patches(pixels).box_masks
        inner = BoxMask(outer.top + 4, outer.left + 3, outer.pixels[:4, :4])
        return result_of(pixels.shape[:2], [outer, outer, inner], [1, 2, 1])

    result = detect_image(image, nested, Config(**SMALL_TILES))
    assert objects_in(result) == objects_in(nested(image, 1))


@pytest.mark.parametrize(
    ("shape", "settings", "scale"),
    [
        ((512, 512), {"IMAGE_SCALE": 2}, None),
        ((3000, 3000), {"IMAGE_SCALE": 2}, 2),
        ((3000, 3000), {"IMAGE_SCALE": 0.5}, None),
        ((3000, 3000), {"IMAGE_SCALE": 2, "TILING": False}, None),
        ((700, 700), {"IMAGE_SCALE": 2, "TILING": True}, 2),
        ((5000, 5000), {"IMAGE_RESIZE_MODE": "none"}, 1),
        ((4000, 6000), {}, None),
        ((4000, 6000), {"TILING": True}, 1),
        ((900, 1200), PHOTOS, None),
        ((1920, 2560), PHOTOS, 1024 / 640),
    ],
)
def test_tiling_is_chosen_where_one_pass_would_be_too_large_or_lose_sizes(shape, settings, scale):
    plan = plan_tiles(shape, Config(**settings))
    assert (plan and plan.scale) == scale


def test_tiles_cover_any_image_within_their_size_and_with_room_for_its_objects():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape, scale = tuple(rng.integers(1, 30000, 2).tolist()), rng.uniform(0.2, 3)
        config = Config(IMAGE_SCALE=scale, TILE_SIZE=1024, TRAINED_OBJECT_SIZES=(8, 100))
        if (plan := plan_tiles(shape, config)) is None:
            assert max(shape) * scale <= 1024
            continue
        sides = plan.windows[:, 2:] - plan.windows[:, :2]
        assert (sides == sides[0]).all()
        assert sides.max() * scale <= 1024
        for axis, length in enumerate(shape):
            starts = np.unique(plan.windows[:, axis])
            assert (starts[0], starts[-1] + sides[0, axis]) == (0, length)
            overlaps = (sides[0, axis] - np.diff(starts)) * scale
            assert ((overlaps > 100) & (overlaps < 150)).all()


def test_small_image_goes_to_the_network_once_and_uncopied():
    image, calls = np.zeros((50, 60, 3), np.uint8), []
    detect_image(image, lambda *given: calls.append(given), Config())
    ((pixels, scale),) = calls
    assert np.shares_memory(pixels, image)
    assert scale is None


def test_imported_weights_warn_of_an_image_that_shrinks_to_nothing():
    with pytest.warns(UserWarning, match="TILING=True"):
        detect_image(np.zeros((10, 20000), np.uint8), find_patches, Config())


@pytest.mark.parametrize(("large_score", "count"), [(0.95, 2), (0.5, 3)])
def test_large_photograph_keeps_its_large_object_unless_the_parts_are_surer(large_score, count):
    image = np.zeros((300, 400), np.uint8)
    image[20:28, 20:28] = image[150:158, 200:208] = image[170:178, 220:228] = CELL
    large = BoxMask(100, 150, np.ones((150, 150), bool))

    def detect(pixels, scale):
        if scale is None:
            return result_of(pixels.shape[:2], [large], scores=[large_score])
        return find_patches(pixels)

    sizes = {"TRAINED_IMAGE_SIDES": (100, 100), "TRAINED_OBJECT_SIZES": (5, 20), "TILE_SIZE": 128}
    result = detect_image(image, detect, Config(IMAGE_MIN_DIM=64, IMAGE_MAX_DIM=128, **sizes))
    assert result.count == count
    assert (large.box in [mask.box for mask in result.box_masks]) == (count == 2)


def test_cap_holds_for_the_whole_image_and_is_reported():
    image = blobs(3)
    everything = detect_image(image, find_patches, Config(**SMALL_TILES))
    with pytest.warns(UserWarning, match="DETECTION_MAX_INSTANCES"):
        result = detect_image(image, find_patches, Config(DETECTION_MAX_INSTANCES=5, **SMALL_TILES))
    assert objects_in(result) == objects_in(everything.select(slice(5)))


def test_blank_tiles_are_skipped_and_progress_is_reported():
    image, passes, progress = np.zeros((160, 160), np.uint8), [], []
    with watch_tiles(lambda *step: progress.append(step)):
        result = detect_image(
            image, lambda pixels, _: passes.append(1) or find_patches(pixels), Config(**SMALL_TILES)
        )
    assert (len(passes), progress) == (1, [(done, 9) for done in range(10)])
    assert (result["rois"].shape, result["masks"].shape) == ((0, 4), (160, 160, 0))


@pytest.mark.filterwarnings("ignore:.*outside INTENSITY_RANGE")
@pytest.mark.parametrize(
    ("dtype", "dark", "bright", "ranges"),
    [
        ("u2", 100, 60000, None),  # Alone, a dark tile would be refused as 12-bit data.
        ("f4", 1, 200, None),  # Alone, it would be taken for white on a scale of 0 to 1.
        ("u2", 40000, 2000, [(0, 0.05)] * 3),  # A saturated tile would be on another scale.
    ],
)
def test_every_tile_gets_the_intensities_of_the_whole_image(dtype, dark, bright, ranges):
    image = np.full((160, 160), bright, dtype)
    image[:64, :64] = dark
    config, seen = Config(INTENSITY_RANGE=ranges, **SMALL_TILES), []

    def detect(pixels, scale):
        seen.append(network_pixels(pixels, config))
        return result_of(pixels.shape[:2], [])

    detect_image(image, detect, config)
    whole = network_pixels(image, config)
    for tile, (y1, x1, y2, x2) in zip(seen, plan_tiles(image.shape, config).windows, strict=True):
        np.testing.assert_allclose(tile, whole[y1:y2, x1:x2], rtol=0.003)


def test_image_on_no_known_scale_is_refused_when_tiled_too():
    image = np.full((2000, 160), 100, np.float32)
    image[130, 80] = 300
    with pytest.raises(DataError, match="INTENSITY_RANGE"):
        PatchModel(**SMALL_TILES).detect([image])


def test_file_and_pillow_image_equal_the_array(tmp_path, monkeypatch):
    image, model = blobs(1), PatchModel(**SMALL_TILES)
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(32, 32), compression="zlib")
    monkeypatch.setattr(tiling, "open_image", lambda path: windows.open_image(path, min_pixels=0))
    monkeypatch.setattr(tifffile.TiffPageSeries, "asarray", None)  # Never decoded whole.
    for result in model.detect([tmp_path / "a.tif", Image.fromarray(image)]):
        assert objects_in(result) == objects_in(find_patches(image))


def test_result_of_a_large_image_is_compact_and_pickles():
    image = np.zeros((4000, 6000), np.uint8)
    for y, x in np.mgrid[100:4000:260, 100:6000:295].reshape(2, -1).T:
        image[y : y + 90, x : x + 90] = CELL

    def detect(pixels, scale):
        found = find_patches(pixels[::10, ::10])
        masks = [
            BoxMask(mask.top * 10, mask.left * 10, mask.pixels.repeat(10, 0).repeat(10, 1))
            for mask in found.box_masks
        ]
        return result_of(pixels.shape[:2], masks)

    tracemalloc.start()
    result = detect_image(image, detect, Config(IMAGE_SCALE=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.count == 300
    assert peak < 50e6
    copy = pickle.loads(pickle.dumps(result))
    assert objects_in(copy) == objects_in(result)
    assert (copy.shape, list(copy.class_names)) == (result.shape, list(result.class_names))
    np.testing.assert_array_equal(copy.scores, result.scores)

"""COCO, GeoJSON and label images: what is written is read back by another library."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from mrcnn_fpn import load_dataset
from mrcnn_fpn.data.georeference import read_georeference, read_pixel_size
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import ConfigError, MissingPackageError
from mrcnn_fpn.inference import writers
from mrcnn_fpn.inference.writers import labels, pictures
from tests.inference.fakes import result_of, ring_and_pair

# pycocotools' own `decode` warns under NumPy 2, and rasterio of its own arithmetic.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation", "ignore:Use `@`")


def noise(seed, count=30, shape=(40, 50)):
    rng = np.random.default_rng(seed)
    masks = []
    for _ in range(count):
        sides = rng.integers(2, 14, 2)
        pixels = rng.random(sides) < rng.uniform(0.3, 1)
        pixels[0, 0] = True
        masks.append(BoxMask.tight(pixels, *rng.integers(0, shape - sides + 1).tolist()))
    return result_of(shape, masks)


def covered(geometry, shape):
    y, x = np.indices(shape) + 0.5
    return shapely.contains_xy(geometry, x, y)


@pytest.mark.parametrize("seed", range(5))
def test_outlines_are_valid_and_hold_exactly_the_masks_pixels(seed):
    result = noise(seed)
    for outline, mask in zip(
        writers.outlines(result), np.moveaxis(result["masks"], 2, 0), strict=True
    ):
        assert outline.is_valid
        assert outline.area == mask.sum()
        np.testing.assert_array_equal(covered(outline, result.shape), mask)


@pytest.mark.parametrize("polygons", [False, True])
def test_coco_masks_reload_exactly_with_the_datasets_own_ids(tmp_path, polygons):
    results = {"a.png": ring_and_pair(), "猫.png": result_of((5, 7), []), "c.png": noise(0)}
    writers.write_coco(tmp_path / "out.json", results.items(), [-1, 0, 90], polygons=polygons)

    coco = COCO(tmp_path / "out.json")
    assert coco.dataset["categories"] == [{"id": 0, "name": "cell"}, {"id": 90, "name": "=1+1"}]
    ring, pair = coco.imgToAnns[1]
    assert (ring["category_id"], ring["bbox"], ring["area"]) == (0, [2, 1, 9, 9], 57)
    assert (pair["category_id"], pair["bbox"]) == (90, [22, 17, 8, 3])
    assert isinstance(ring["segmentation"], dict)
    assert isinstance(pair["segmentation"], list) == polygons
    for image in coco.dataset["images"]:
        masks = results[image["file_name"]]["masks"]
        assert len(coco.imgToAnns[image["id"]]) == masks.shape[2]
        for index, annotation in enumerate(coco.imgToAnns[image["id"]]):
            np.testing.assert_array_equal(coco.annToMask(annotation), masks[..., index])

    for name, result in results.items():
        Image.new("L", result.shape[::-1]).save(tmp_path / name)
    dataset = load_dataset(tmp_path / "out.json")
    assert dataset.num_images == 3
    first = [info["path"].endswith("a.png") for info in dataset.image_info].index(True)
    np.testing.assert_array_equal(dataset.load_mask(first)[0], results["a.png"]["masks"])


def test_run_lengths_do_not_wrap_past_four_billion_pixels(tmp_path):
    result = result_of((100_000, 100_000), [BoxMask(5, 90_000, np.ones((2, 1), bool))])
    writers.write_coco(tmp_path / "out.json", [("a.tif", result)])
    runs = json.loads((tmp_path / "out.json").read_text())["annotations"][0]["segmentation"]
    assert runs["counts"] == [9_000_000_005, 2, 999_999_993]


def test_run_lengths_of_a_large_image_are_read_by_pycocotools(tmp_path):
    result = result_of((23_000, 23_000), [BoxMask(5, 22_000, np.ones((2, 3), bool))])
    writers.write_coco(tmp_path / "out.json", [("a.tif", result)])
    runs = json.loads((tmp_path / "out.json").read_text())["annotations"][0]["segmentation"]
    assert coco_mask.toBbox(runs).tolist() == [22_000, 5, 3, 2]


def test_boxes_without_masks_are_written_as_boxes(tmp_path):
    result = replace(ring_and_pair(), box_masks=None)
    writers.write_coco(tmp_path / "a.json", [("a.png", result)], polygons=True)
    annotation = json.loads((tmp_path / "a.json").read_text())["annotations"][0]
    assert (annotation["area"], "segmentation" in annotation) == (81, False)
    assert writers.outlines(result)[1].bounds == (22, 17, 30, 20)
    with pytest.raises(ConfigError, match="needs masks"):
        writers.write_labels(tmp_path / "a.tif", result)


def test_geojson_in_pixels_has_qupaths_properties_with_holes_and_parts(tmp_path):
    result = ring_and_pair()
    writers.write_geojson(tmp_path / "a.geojson", result, measurements=writers.measure(result))
    document = json.loads((tmp_path / "a.geojson").read_text())
    assert "crs" not in document
    for index, feature in enumerate(document["features"]):
        geometry = shapely.geometry.shape(feature["geometry"])
        assert len(geometry.geoms) == 2
        np.testing.assert_array_equal(covered(geometry, result.shape), result["masks"][..., index])
    assert feature["properties"]["classification"] == {"name": "=1+1"}
    assert feature["properties"]["measurements"]["area"] == 18

    writers.write_geojson(tmp_path / "none.geojson", result.select([]))
    assert json.loads((tmp_path / "none.geojson").read_text())["features"] == []


def test_gdal_finds_the_footprints_where_the_survey_has_them(tmp_path, shared):
    rasterio, pyogrio = pytest.importorskip("rasterio"), pytest.importorskip("pyogrio")
    from rasterio.features import rasterize

    folder = shared / "data/exports/geojson_1"
    truth_info, _, truth, _ = pyogrio.raw.read(folder / "geotiff_labels.geojson")
    truth = shapely.from_wkb(truth)
    with rasterio.open(folder / "sample_geotiff.tif") as raster:
        grid = {"out_shape": raster.shape, "transform": raster.transform}
        result = result_of(raster.shape, [BoxMask.tight(rasterize([t], **grid)) for t in truth])
    place = read_georeference(folder / "sample_geotiff.tif")
    table = writers.measure(result, folder / "sample_geotiff.tif")
    writers.write_geojson(tmp_path / "a.geojson", result, place, table)
    writers.write_labels(tmp_path / "a.tif", result, place)

    info, _, written, _ = pyogrio.raw.read(tmp_path / "a.geojson")
    written = shapely.from_wkb(written)
    assert info["crs"] == truth_info["crs"] == "EPSG:32616"
    shared_area = shapely.area(shapely.intersection(truth, written)).sum()
    assert shared_area / shapely.area(shapely.union(truth, written)).sum() > 0.95
    centres = [shapely.get_coordinates(shapely.centroid(shapes)) for shapes in (truth, written)]
    assert np.abs((centres[0] - centres[1]).mean(axis=0)).max() < 0.03  # Pixels are 0.5 m.
    np.testing.assert_allclose(table["area_m2"], shapely.area(written))
    np.testing.assert_allclose(np.c_[table["map_x"], table["map_y"]], centres[1], atol=1e-6, rtol=0)
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert (raster.transform, raster.crs.to_epsg()) == (grid["transform"], 32616)


@pytest.mark.parametrize("name", ["world.rgb.tif", "float_raster_with_nodata.tif"])
def test_gdal_reads_degrees_and_systems_without_a_code(tmp_path, shared, name):
    rasterio, pyogrio = pytest.importorskip("rasterio"), pytest.importorskip("pyogrio")
    from rasterio.warp import transform_bounds

    path = shared / "data/awkward_images" / name
    with rasterio.open(path) as raster:
        result = result_of(raster.shape, [BoxMask(2, 3, np.ones((4, 5), bool))])
        expected = transform_bounds(raster.crs, 4326, *raster.window_bounds(((2, 6), (3, 8))))
    writers.write_geojson(tmp_path / "a.geojson", result, read_georeference(path))
    info, _, written, _ = pyogrio.raw.read(tmp_path / "a.geojson")
    found = transform_bounds(info["crs"], 4326, *shapely.from_wkb(written[0]).bounds)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_system_without_a_code_is_never_left_out_of_the_geojson(tmp_path, shared, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    place = read_georeference(shared / "data/awkward_images/rgb-byte-tenth.tif")
    with pytest.raises(MissingPackageError, match=r"\[geo\]"):
        writers.write_geojson(tmp_path / "a.geojson", ring_and_pair(), place)


def test_label_ids_do_not_wrap(tmp_path):
    dot = np.ones((1, 1), bool)
    result = result_of((280, 250), [BoxMask(*divmod(n, 250), dot) for n in range(70_000)])
    writers.write_labels(tmp_path / "a.tif", result, pixel_size=(0.25, 0.5))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif").ravel(), np.arange(1, 70_001))
    assert read_pixel_size(tmp_path / "a.tif") == pytest.approx((0.25, 0.5))


@pytest.mark.parametrize("tiled", [False, True])
def test_shared_pixels_go_to_the_better_object_and_hidden_ones_are_reported(
    tmp_path, monkeypatch, tiled
):
    if tiled:
        monkeypatch.setattr(labels, "_MOST_UNTILED_PIXELS", 0)
        monkeypatch.setattr(labels, "_TILE", 16)
    result = noise(1).select([*range(30), 0])
    masks = result["masks"]
    expected = (masks.argmax(axis=2) + 1) * masks.any(axis=2)
    with pytest.warns(UserWarning, match=f"lacks {32 - len(np.unique(expected))} object"):
        writers.write_labels(tmp_path / "a.tif", result)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), expected)
    np.testing.assert_array_equal(writers.label_image(result), expected)


def test_picture_of_a_huge_image_is_reduced_with_its_objects_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PICTURE_PIXELS", 200 * 200)
    result = result_of((600, 599), [BoxMask(301, 361, np.ones((120, 120), bool))])
    writers.write_picture(tmp_path / "a.png", result, np.zeros(result.shape, np.uint8))
    drawn = np.asarray(Image.open(tmp_path / "a.png")).any(axis=2)
    assert drawn.shape == (200, 200)
    assert drawn[101:141, 121:161].all()
    assert not drawn[145:].any()
    assert not drawn[:, :100].any()

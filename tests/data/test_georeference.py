import numpy as np
import pytest
import tifffile

from mrcnn_fpn.data.georeference import read_georeference, read_pixel_size
from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.errors import DataError

PIXELS = np.arange(24, dtype=np.uint8).reshape(4, 6)
UTM = {1024: 1, 1025: 1, 3072: 32616, 3076: 9001}
GRID = [(33550, "d", 3, (2, 3, 0), True), (33922, "d", 6, (0, 0, 0, 100, 900, 0), True)]


def geotiff(path, keys, tags):
    directory = [1, 1, 0, len(keys), *(n for k, v in keys.items() for n in (k, 0, 1, v))]
    tifffile.imwrite(path, PIXELS, extratags=[*tags, (34735, "H", len(directory), directory, True)])
    return read_georeference(path)


@pytest.mark.parametrize(("raster_type", "corner"), [(1, [100, 900]), (2, [99, 901.5])])
def test_tie_point_names_a_corner_or_a_centre(tmp_path, raster_type, corner):
    place = geotiff(tmp_path / "a.tif", {**UTM, 1025: raster_type}, GRID)
    points = np.array([[0, 0], [6, 4]])
    np.testing.assert_allclose(place.to_map(points), [corner, np.add(corner, [12, -12])])
    np.testing.assert_allclose(place.to_pixels(place.to_map(points)), points, atol=1e-9)
    assert place.crs_name() == "urn:ogc:def:crs:EPSG::32616"


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_pixel_keeps_its_place_when_the_image_is_turned_upright(tmp_path, orientation):
    place = geotiff(tmp_path / "a.tif", UTM, [*GRID, (274, "H", 1, orientation, True)])
    row, column = np.argwhere(read_image(tmp_path / "a.tif")[..., 0] == PIXELS[1, 4])[0]
    np.testing.assert_allclose(place.to_map(np.array([[column, row]]) + 0.5), [[109, 895.5]])


def test_control_points_are_used_only_where_an_even_grid_fits_them(tmp_path):
    ties = [0, 0, 0, 10, 50, 0, 6, 0, 0, 22, 50, 0, 0, 4, 0, 10, 42, 0, 6, 4, 0, 22, 42, 0]
    place = geotiff(tmp_path / "a.tif", UTM, [(33922, "d", 24, ties, True)])
    np.testing.assert_allclose(place.transform, [[2, 0, 10], [0, -2, 50]], atol=1e-9)
    ties[-3] = 40
    with pytest.raises(DataError, match="control points"):
        geotiff(tmp_path / "a.tif", UTM, [(33922, "d", 24, ties, True)])


# At 60° north a degree is 55,800 m of longitude and 111,412 m of latitude.
@pytest.mark.parametrize(
    ("keys", "north", "metres"),
    [
        (UTM, 0, (1, 1)),
        ({1024: 1, 3072: 2263, 3076: 9003}, 0, (0.3048006, 0.3048006)),
        ({1024: 2, 2048: 4326}, 60, (55800, 111412)),
        ({1024: 1, 3072: 3857, 3076: 9001}, 8399737.89, (55800 / 111319.5, 55706 / 111319.5)),
    ],
)
def test_ground_steps_are_true_metres(tmp_path, keys, north, metres):
    tags = [(33550, "d", 3, (1, 1, 0), True), (33922, "d", 6, (0, 0, 0, 0, north, 0), True)]
    steps = geotiff(tmp_path / "a.tif", keys, tags).ground_steps(np.zeros((1, 2)))
    np.testing.assert_allclose(np.abs(steps[0]), np.diag(metres), rtol=1e-4)


def test_real_files_agree_with_gdal(shared):
    rasterio = pytest.importorskip("rasterio")
    for name in ("RGBA.uint16", "world.rgb", "float_raster_with_nodata", "rgb-byte-tenth"):
        path = shared / f"data/awkward_images/{name}.tif"
        place = read_georeference(path)
        with rasterio.open(path) as raster:
            np.testing.assert_allclose(place.transform.ravel(), tuple(raster.transform)[:6])
            assert rasterio.CRS.from_user_input(place.crs_name()).to_proj4() in (
                raster.crs.to_proj4(),
                "+proj=longlat +datum=WGS84 +no_defs=True",
            )


OME = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"ome": True, "metadata": OME}, (0.25, 0.5)),
        ({"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}}, (0.25, 0.5)),
        ({"resolution": (40000, 20000), "resolutionunit": "CENTIMETER"}, (0.25, 0.5)),
        ({"resolution": (2540, 2540), "resolutionunit": "INCH"}, (10, 10)),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
        ({"resolution": (37.8, 37.8), "resolutionunit": "CENTIMETER"}, None),
        ({"imagej": True, "metadata": {"unit": "pixel"}}, None),
        ({"ome": True}, None),
        ({}, None),
    ],
)
def test_pixel_size_comes_from_a_calibration_and_not_from_a_print_default(tmp_path, options, size):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert read_pixel_size(tmp_path / "a.tif") == (size and pytest.approx(size))
    assert read_georeference(tmp_path / "a.tif") is None

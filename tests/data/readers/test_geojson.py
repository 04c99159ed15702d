import numpy as np
import pytest
import tifffile

from mrcnn_fpn.errors import DataError

UTM = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32631"}}


def feature(*rings, **properties):
    geometry = {"type": "Polygon", "coordinates": rings}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def collection(*features, **more):
    return {"type": "FeatureCollection", "features": features, **more}


def geotiff(files, name, east=500_000):
    """60 x 80 pixels of 2 m, whose foot is on the equator. 500,000 m east is at 3 degrees."""
    keys = [1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32631]
    tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, east, 120, 0))]
    pixels = np.zeros((60, 80), np.uint16)
    tifffile.imwrite(files.path(name), pixels, extratags=[*tags, (34735, "H", len(keys), keys)])


def test_qupath_holes_parts_and_conventions(files):
    files.image("slide.ome.tif")
    square = files.square

    def drawn(*rings, name=None):
        classification = {"classification": {"name": name, "color": [1, 2, 3]}} if name else {}
        return feature(*rings, objectType="annotation", **classification)

    parts = drawn(name="Stroma")
    parts["geometry"] = {
        "type": "MultiPolygon",
        "coordinates": [[square(n, 40, 5)] for n in (1, 9)],
    }
    features = [
        drawn(square(0, 0, 60)),
        drawn(square(1, 1, 30), square(10, 10, 10), name="Tumor"),
        parts,
        drawn(square(40, 40, 9), name="Ignore*"),
    ]
    dataset = files.load(files.text("slide.geojson", features))
    assert dataset.class_names == ["BG", "Stroma", "Tumor"]
    assert files.objects(dataset)[:2] == [
        ("Tumor", [1, 1, 31, 31], 800),
        ("Stroma", [40, 1, 45, 14], 50),
    ]
    assert dataset.load_instances(0).crowd.tolist() == [False, False, True, True]


@pytest.mark.parametrize("declared", [{"crs": UTM}, {}])
def test_one_layer_is_shared_among_the_tiles_that_it_covers(files, declared):
    for name, east in (("west.tif", 500_000), ("east.tif", 500_160), ("far.tif", 600_000)):
        geotiff(files, name, east)
    across = feature([[x, y, 7] for x, y in files.square(500_150, 80, 20)], species="oak")
    files.text("trees.geojson", collection(across, feature(files.square(1e5, 0, 9)), **declared))
    dataset = files.load()
    assert {name: files.objects(dataset, i) for i, name in enumerate(files.names(dataset))} == {
        "west": [("oak", [10, 75, 20, 80], 50)],
        "east": [("oak", [10, 0, 20, 5], 50)],
    }
    assert (dataset.problems.dropped, dataset.problems.left_out) == (1, 1)


def test_longitude_and_latitude_are_projected_to_the_image(files):
    pytest.importorskip("rasterio")
    geotiff(files, "a.tif")
    # On the central meridian at the equator, a degree is 111,275 m east and 110,530 m north.
    ring = np.array(files.square(20, 40, 40)) / (111_275, 110_530) + (3, 0)
    files.text("a.geojson", collection(feature(ring.tolist())))
    assert files.objects(files.load()) == [("object", [20, 10, 40, 30], 400)]


def test_pixels_over_a_geotiff_stay_pixels(files):
    geotiff(files, "a.tif")
    files.text("a.geojson", collection(feature(files.square(5, 6, 10))))
    assert files.objects(files.load()) == [("object", [6, 5, 16, 15], 100)]


def test_map_coordinates_need_a_geotiff_that_covers_them(files):
    files.image("a.png")
    files.text("a.geojson", collection(feature(files.square(700_000, 0, 9)), crs=UTM))
    with pytest.raises(DataError, match="its GeoTIFF is missing"):
        files.load()
    (files.root / "a.png").unlink()
    geotiff(files, "a.tif")
    with pytest.raises(DataError, match="none of the GeoTIFFs"):
        files.load()

import numpy as np
import pytest
import tifffile
from PIL import Image

from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.data.windows import TiffWindows, open_image
from mrcnn_fpn.errors import DataError

RGB, CHANNELS = {"photometric": "rgb"}, {"metadata": {"axes": "CYX"}}
LAYOUTS = {
    "tiles": ((150, 210, 3), "u1", {**RGB, "tile": (32, 48), "compression": "zlib"}),
    "raw tiles": ((128, 64), "u2", {"tile": (64, 64)}),
    "jpeg tiles": ((150, 210, 3), "u1", {**RGB, "tile": (64, 64), "compression": "jpeg"}),
    "strips": ((150, 210), "u2", {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
    "raw strips": ((150, 210, 3), "u2", {**RGB, "rowsperstrip": 7, "byteorder": ">"}),
    "planes": ((3, 150, 210), "u1", {**RGB, "planarconfig": "separate", "tile": (32, 32)}),
    "raw planes": ((3, 150, 210), "u1", {**RGB, "planarconfig": "separate", "rowsperstrip": 9}),
    "ome channels": ((5, 150, 210), "f4", {**CHANNELS, "ome": True, "tile": (32, 32)}),
    "imagej channels": ((2, 150, 210), "u2", {**CHANNELS, "imagej": True}),
    "white is zero": ((150, 210), "u1", {"photometric": "miniswhite", "tile": (32, 32)}),
    "no-data": ((150, 210), "f4", {"tile": (32, 32), "extratags": [(42113, "s", 0, "7", True)]}),
    "infrared": ((150, 210, 4), "u2", {**RGB, "tile": (32, 32)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_windows_equal_slices_of_the_whole_image(tmp_path, layout):
    shape, dtype, options = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    tifffile.imwrite(tmp_path / "a.tif", rng.integers(0, 200, shape).astype(dtype), **options)
    whole, image = read_image(tmp_path / "a.tif"), open_image(tmp_path / "a.tif", min_pixels=0)

    assert isinstance(image, TiffWindows)
    assert (image.shape, image.dtype) == (whole.shape, whole.dtype)
    np.testing.assert_array_equal(image[:, :], whole)
    for y1, y2, x1, x2 in rng.integers(0, 220, (30, 4)):
        np.testing.assert_array_equal(image[y1:y2, x1:x2], whole[y1:y2, x1:x2])


def test_alpha_is_dropped_from_a_window_that_is_wholly_clear(tmp_path):
    pixels = np.full((128, 128, 4), (10, 20, 30, 255), np.uint8)
    pixels[:64, :64] = 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(32, 32))
    assert open_image(tmp_path / "a.tif", min_pixels=0)[:32, :32].shape == (32, 32, 3)


def test_sparse_image_too_large_to_decode_whole_gives_its_windows(tmp_path):
    tiles = (np.full((1024, 1024), 9, np.uint8) if i in (0, 65) else None for i in range(4096))
    options = {"shape": (2**16, 2**16), "dtype": "u1", "tile": (1024, 1024), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    window = open_image(tmp_path / "a.tif")[1022:1026, 1023:1025]
    np.testing.assert_array_equal(window[..., 0], [[9, 0], [9, 0], [0, 9], [0, 9]])


def test_other_files_are_read_whole(tmp_path):
    pixels = np.arange(60, dtype=np.uint8).reshape(6, 10)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "turned.tif", pixels, extratags=[(274, "H", 1, 3, True)])
    np.testing.assert_array_equal(open_image(tmp_path / "a.png", 0)[..., 0], pixels)
    np.testing.assert_array_equal(open_image(tmp_path / "turned.tif", 0)[::-1, ::-1, 0], pixels)


@pytest.mark.parametrize("options", [{"tile": (32, 32), "compression": "zlib"}, {}])
def test_file_cut_short_is_an_error_that_names_it(tmp_path, options):
    path = tmp_path / "cut.tif"
    tifffile.imwrite(path, np.random.default_rng(0).integers(0, 255, (128, 128), "u1"), **options)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(DataError, match=r"cut\.tif"):
        open_image(path, min_pixels=0)[:, :]

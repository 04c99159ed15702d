import io
import re
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mrcnn_fpn.data.images import find_images, image_size, read_image, read_label_image
from mrcnn_fpn.errors import DataError


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)


def saved(picture, kind, **options):
    stream = io.BytesIO()
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(stream, kind, **options)
    return stream.getvalue()


def tiff(pixels, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", "RGB"), ("PNG", "RGB"), ("WEBP", "RGB"), ("TIFF", "RGB"), ("TIFF", "P")],
)
def test_every_orientation_is_read_upright(kind, mode, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(Image.fromarray(noise(20, 30, 3)).convert(mode), kind, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
    np.testing.assert_array_equal(read_image(data), upright)
    assert image_size(data) == ((30, 20) if orientation > 4 else (20, 30))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_does_not_spoil_a_good_image(kind):
    data = saved(noise(20, 30, 3), kind, exif=b"Exif\0\0not a directory of tags")
    assert read_image(data).shape == (20, 30, 3)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", mode) for mode in ("1", "L", "LA", "P", "RGBA")]
    + [("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGBA", "CMYK")]
    + [("JPEG", "CMYK"), ("JPEG", "L"), ("GIF", "P"), ("BMP", "P"), ("JPEG2000", "RGB")],
)
def test_colour_modes_equal_their_rgb_conversion(kind, mode):
    data = saved(Image.fromarray(noise(20, 30, 3)).convert(mode), kind)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    np.testing.assert_array_equal(np.broadcast_to(read_image(data), (20, 30, 3)), expected)


@pytest.mark.parametrize("bands", [1, 3])
def test_sixteen_bits_are_kept(bands):
    pixels = noise(20, 30, bands, dtype=np.uint16)
    for data in (imagecodecs.png_encode(pixels), tiff(pixels), tiff(pixels, byteorder=">")):
        np.testing.assert_array_equal(read_image(data), pixels, strict=True)


@pytest.mark.parametrize("bands", [2, 4, 5, 13])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_band_is_kept_however_it_was_stored(bands, dtype):
    pixels = noise(40, 48, bands, dtype=dtype)
    planes, grey = np.moveaxis(pixels, 2, 0), {"photometric": "minisblack"}
    for data in (
        tiff(pixels, photometric="rgb" if bands == 4 else None),
        tiff(pixels, **grey, planarconfig="contig", tile=(16, 16), compression="lzw"),
        tiff(planes, **grey, planarconfig="separate", metadata=None),
        tiff(planes, **grey, metadata={"axes": "CYX"}),
        tiff(planes, **grey, ome=True, metadata={"axes": "CYX"}),
        tiff(planes, imagej=True, metadata={"axes": "CYX"}),
    ):
        np.testing.assert_array_equal(read_image(data), pixels)
        assert image_size(data) == (40, 48)


def test_infrared_marked_as_alpha_survives_a_wide_white_margin():
    pixels = noise(40, 40, 4)
    pixels[2:] = 255
    np.testing.assert_array_equal(read_image(tiff(pixels, photometric="rgb")), pixels)


@pytest.mark.parametrize("metadata", [None, {}, {"axes": "ZYX"}])
def test_pages_that_might_not_be_bands_are_refused(metadata):
    with pytest.raises(DataError, match=r"5 pages.*bands"):
        read_image(tiff(noise(5, 40, 48), metadata=metadata))


@pytest.mark.parametrize(("step", "flag"), [(2, 1), (8, 0)])
def test_overviews_and_thumbnails_are_passed_over(step, flag):
    pixels, stream = noise(64, 80, 3), io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        writer.write(pixels, metadata=None)
        writer.write(pixels[::step, ::step], subfiletype=flag, metadata=None)
    np.testing.assert_array_equal(read_image(stream.getvalue()), pixels)


def test_declared_no_data_is_marked(caplog):
    def with_no_data(values, dtype, text):
        return tiff(np.array([values], dtype), extratags=[(42113, "s", 0, text)])

    heights = read_image(with_no_data([1.5, -3.4e38], "f4", "-3.4e+38"))
    np.testing.assert_array_equal(heights.ravel(), [1.5, np.nan])
    assert read_image(with_no_data([7, 65535], "u2", "65535")).ravel().tolist() == [7, 0]
    assert read_label_image(with_no_data([7, -1], "i2", "-1")).tolist() == [[7, 0]]
    assert not caplog.records


def sample_files():
    pixels = noise(48, 64, 3)
    return [
        *(saved(pixels, kind) for kind in ("JPEG", "PNG", "BMP", "WEBP", "GIF", "JPEG2000")),
        *(tiff(pixels, compression=how) for how in (None, "lzw", "zlib", "jpeg", "packbits")),
        tiff(pixels, tile=(16, 16)),
        tiff(np.moveaxis(pixels, 2, 0), imagej=True, metadata={"axes": "CYX"}),
        tiff(np.moveaxis(pixels, 2, 0), photometric="minisblack", metadata={"axes": "CYX"}),
        imagecodecs.png_encode(pixels.astype(np.uint16)),
    ]


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.9])
def test_a_file_cut_short_is_an_error_with_its_path(tmp_path, share):
    path = tmp_path / "猫 é.img"
    for data in sample_files():
        path.write_bytes(data[: int(len(data) * share)])
        with pytest.raises(DataError, match=re.escape(str(path))):
            read_image(path)


def test_a_missing_file_is_an_error_with_its_path(tmp_path):
    with pytest.raises(DataError, match=r"gone\.png: No such file"):
        read_image(tmp_path / "gone.png")


@pytest.mark.filterwarnings("ignore")
def test_mangled_files_give_an_image_or_a_clear_error(monkeypatch):
    monkeypatch.setattr("mrcnn_fpn.data.images.MAX_SAMPLES", 2**20)
    rng, refused = np.random.default_rng(0), 0
    for data in sample_files() * 12:
        mangled = np.frombuffer(data, np.uint8).copy()
        mangled[rng.integers(250, size=3)] = rng.integers(256, size=3)
        try:
            assert read_image(mangled.tobytes()).ndim == 3
        except DataError:
            refused += 1
    assert refused > 20


def test_a_vast_image_is_refused_from_its_header():
    data = bytearray(saved(noise(4, 4), "PNG"))
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(DataError, match=r"100000 x 100000.*limit"):
        read_image(bytes(data))


def test_label_images_keep_their_ids():
    ids = np.arange(300, dtype=np.uint16).reshape(15, 20)
    for data in (saved(ids, "PNG"), tiff(ids), tiff(ids.astype("f4"))):
        np.testing.assert_array_equal(read_label_image(data), ids)
    indexed = Image.fromarray(np.uint8([[0, 1, 2]]))
    indexed.putpalette([9, 9, 9, 255, 0, 0, 0, 255, 0])
    assert read_label_image(saved(indexed, "PNG")).tolist() == [[0, 1, 2]]
    colours = np.uint8([[[0, 0, 0], [255, 0, 1]]])
    assert read_label_image(saved(colours, "PNG")).tolist() == [[0, 0xFF0001]]
    with pytest.raises(DataError, match="JPEG"):
        read_label_image(saved(colours, "JPEG"))


def test_only_visible_image_files_are_found(tmp_path):
    for name in ("b.PNG", "a.tif", "._a.tif", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_images(tmp_path)] == ["a.tif", "b.PNG"]


def test_real_awkward_files_match_their_descriptions(shared):
    folder = shared / "data" / "awkward_images"
    rows = re.findall(r"^\| (\S+) \| (\d+)x(\d+) \|", (folder / "SOURCE.md").read_text(), re.M)
    assert len(rows) == 34
    upright = read_image(folder / "Portrait_1.jpg")[::9, ::9].astype(int)
    for name, width, height in rows:
        if name == "multipage.tiff":
            with pytest.raises(DataError, match="3 pages"):
                read_image(folder / name)
        elif name.startswith("Portrait"):
            assert np.abs(read_image(folder / name)[::9, ::9] - upright).mean() < 3
        else:
            assert read_image(folder / name).shape[:2] == (int(height), int(width))
    assert read_image(folder / "tiff_16bit_RGB.tiff").max() == 39661
    assert read_image(folder / "16bit.MM.cropped.tif").max() == 694

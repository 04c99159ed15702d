"""Reading image files: upright, at their own bit depth, with every band."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin

from mrcnn_fpn.data import tiff
from mrcnn_fpn.data.bands import as_bands, picture_pixels
from mrcnn_fpn.errors import DataError

ImageSource = str | os.PathLike[str] | bytes

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jp2 .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
# About 32,000 × 32,000, and four bands of that. Checked on the header, before any decoding.
MAX_PIXELS = 2**30
MAX_SAMPLES = 2**32
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "JPEG2000", "AVIF")
_PNG_BIT_DEPTH_OFFSET = 24


def read_image(source: ImageSource) -> np.ndarray:
    """Decode a file, or its bytes, to upright [H, W, C] pixels of the file's own dtype.

    C is 1 for grey, 3 for colour (palettes and CMYK are converted, alpha is dropped), and the
    number of bands otherwise. No-data pixels are NaN, or an integer type's least value.
    """
    with _opened(source) as file:
        return file.upright(file.intensities())


def image_size(source: ImageSource) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    with _opened(source) as file:
        height, width = file.shape[:2]
        return (width, height) if file.orientation in (5, 6, 7, 8) else (height, width)


def read_label_image(source: ImageSource) -> np.ndarray:
    """Decode an image of object ids to upright [H, W] integers, with 0 for the background.

    Palette indices are ids. A colour (R, G, B) becomes the id 0xRRGGBB, so black is background,
    as is anything transparent.
    """
    with _opened(source) as file:
        if isinstance(file.image, Image.Image) and file.image.format in ("JPEG", "MPO"):
            raise DataError("JPEG compression changes ids. Save label images as PNG or TIFF")
        return _ids(file.upright(file.samples()))


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The image files directly inside `folder`, sorted, without hidden ones."""
    return sorted(
        path
        for path in Path(folder).iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.name.startswith(".")
        and not path.is_dir()
    )


class _File:
    """An image file whose header has been read. `shape` is (height, width, bands) as stored."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.head = stream, stream.read(32)
        stream.seek(0)
        self.image: tiff.Tiff | Image.Image
        if self.head[:4] in tiff.SIGNATURES:
            self.image = tiff.Tiff(tifffile.TiffFile(stream, name="image"))
            self.shape, self.orientation = self.image.shape, self.image.orientation
        else:
            self.image = picture = self._open_picture()
            self.shape = (picture.height, picture.width, len(picture.getbands()))
            self.orientation = 1
            with suppress(SyntaxError):  # Viewers pass over EXIF data that they cannot parse.
                # The base method, because the PNG reader's own decodes the whole file.
                self.orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
        height, width, bands = self.shape
        if height * width > MAX_PIXELS or height * width * bands > MAX_SAMPLES:
            raise DataError(
                f"{width} x {height} pixels in {bands} band(s) is over the limit of "
                f"{MAX_PIXELS:,} pixels or {MAX_SAMPLES:,} values. Cut it into smaller images"
            )

    def _open_picture(self) -> Image.Image:
        # `Image.open` would apply Pillow's process-wide pixel limit, which aerial images pass.
        for name in _PILLOW_FORMATS:
            if name not in Image.OPEN:
                Image.init()
            factory, accepts = Image.OPEN.get(name, (None, None))
            if factory and accepts and accepts(self.head) is True:
                picture = factory(self.stream, "")
                # A phone's JPEG may carry previews and depth maps as further frames.
                if name != "JPEG" and getattr(picture, "is_animated", False):
                    raise DataError("it is an animation. Save each frame as its own file")
                return picture
        if not self.head:
            raise DataError("the file is empty")
        raise DataError(f"its content is none of TIFF, {', '.join(_PILLOW_FORMATS)}")

    @property
    def _is_deep_png(self) -> bool:
        """Pillow would cut 16-bit colour to 8 bits."""
        return self.head.startswith(b"\x89PNG") and self.head[_PNG_BIT_DEPTH_OFFSET] == 16

    def samples(self) -> np.ndarray:
        """Stored values, with alpha, and with indices in place of a palette's colours."""
        if isinstance(self.image, tiff.Tiff):
            return self.image.samples()
        if self._is_deep_png and self.shape[2] > 1:
            self.stream.seek(0)
            return imagecodecs.png_decode(self.stream.read())
        if self.image.format == "JPEG2000":
            self.stream.seek(0)
            return imagecodecs.jpeg2k_decode(self.stream.read())
        return np.asarray(self.image)

    def intensities(self) -> np.ndarray:
        if isinstance(self.image, tiff.Tiff):
            if self.image.is_plain:
                return self.image.intensities()
            self.image.require_whole()
            self.stream.seek(0)
            self.orientation = 1  # Pillow turns a TIFF upright as it decodes.
            return picture_pixels(TiffImagePlugin.TiffImageFile(self.stream))
        if self._is_deep_png:
            pixels = np.atleast_3d(self.samples())
            return pixels[..., : 3 if pixels.shape[2] > 2 else 1]
        return self.samples() if self.image.format == "JPEG2000" else picture_pixels(self.image)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Stored pixels as a viewer shows them: [H, W, C], contiguous and writable."""
        pixels = as_bands(pixels)
        if self.orientation in (5, 6, 7, 8):
            pixels = pixels.transpose(1, 0, 2)
        if self.orientation in (2, 3, 6, 7):
            pixels = pixels[:, ::-1]
        if self.orientation in (3, 4, 7, 8):
            pixels = pixels[::-1]
        return np.require(pixels, requirements=["C", "W"])


@contextmanager
def _opened(source: ImageSource) -> Iterator[_File]:
    """Open `source`. Whatever fails while it is open is reported with the file's name."""
    name = "the embedded image" if isinstance(source, bytes) else os.fspath(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream:
            yield _File(stream)
    except MemoryError:
        raise
    except Exception as error:  # Each decoder has its own ways to fail on a damaged file.
        reason = getattr(error, "strerror", None) or str(error)
        if not isinstance(error, DataError) and not getattr(error, "strerror", None):
            reason = f"the file is damaged or cut short ({reason})"
        raise DataError(f"Cannot read {name}: {reason}.") from error


def _ids(samples: np.ndarray) -> np.ndarray:
    """[H, W, C] stored values of a label image to [H, W] ids."""
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, nan=0)
        if (samples != np.round(samples)).any():
            raise DataError("a label image must hold whole numbers, and this one has fractions")
        samples = samples.astype(np.int64)
    if samples.dtype.kind == "i":
        samples = np.where(samples == np.iinfo(samples.dtype).min, 0, samples)  # No-data.
    if samples.shape[2] in (2, 4):
        samples, alpha = samples[..., :-1], samples[..., -1:]
        if not samples.any() and not alpha.all():
            return (alpha[..., 0] > alpha.max() // 2).astype(np.uint8)  # Black drawn on clear.
        samples = samples * (alpha > 0)
    if samples.shape[2] == 1 or (samples == samples[..., :1]).all():
        if samples.min() < 0:
            raise DataError(f"ids must be 0 (background) or more; found {samples.min()}")
        return np.ascontiguousarray(samples[..., 0])
    if samples.shape[2] != 3:
        raise DataError(f"a label image has one band or RGB colours, not {samples.shape[2]} bands")
    bits = 8 if samples.dtype == np.uint8 else 16
    ids = samples @ np.array([1 << 2 * bits, 1 << bits, 1], np.int32 if bits == 8 else np.int64)
    if ids.all():
        raise DataError("no colour is black or transparent, so the background is unknown")
    return ids

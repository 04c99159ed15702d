"""TIFF files as microscopes and satellites write them: which axes are bands, and what is data."""

import logging

import numpy as np
import tifffile

from mrcnn_fpn.data.bands import ends_in_alpha
from mrcnn_fpn.errors import DataError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, _NO_DATA = 274, 42113
# An array saved as (H, W, C) with no further description has at most this many bands.
_MOST_UNNAMED_BANDS = 32
_KIND = tifffile.PHOTOMETRIC
# Further images with at most this share of the first one's pixels are its previews.
_PREVIEW_SHARE = 1 / 16

# tifffile complains of no-data values that the pixel type cannot hold exactly. `samples` copes.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class Tiff:
    """The one image in an open TIFF file. `shape` is (height, width, bands) as stored."""

    def __init__(self, file: tifffile.TiffFile) -> None:
        whole = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        if not whole:
            raise DataError("the file holds no image")
        areas = [series.keyframe.imagelength * series.keyframe.imagewidth for series in whole]
        if max(areas[1:], default=0) > areas[0] * _PREVIEW_SHARE:
            raise _ambiguous(sum(len(series) for series in whole))
        self.series = whole[0]
        self.page = self.series.keyframe
        self.orientation = int(self.page.tags.valueof(_ORIENTATION, 1))
        self._order = self._axis_order()
        sides = [self.series.shape[axis] for axis in self._order]
        self.shape = (sides[0], sides[1], int(np.prod(sides[2:])))

    @property
    def is_plain(self) -> bool:
        """Whether the samples are intensities, as opposed to inks, indices or single bits."""
        if self.page.bitspersample > 8:
            return self.page.photometric != _KIND.SEPARATED
        if self.page.photometric == _KIND.YCBCR:
            return self.page.compression == tifffile.COMPRESSION.JPEG
        if self.page.photometric == _KIND.PALETTE:
            return self.shape[2] > 1  # A display table on a stack of channels.
        return self.page.bitspersample == 8 and self.page.photometric <= _KIND.RGB

    def require_whole(self) -> None:
        """Refuse a file that is cut short. Some decoders would fill in the rest with zeros."""
        described = (self.page.parent.imagej_metadata or {}).get("images", 1)
        if self.series.kind != "imagej" and described > 1:
            raise DataError(f"it describes {described} planes, but is cut short or was altered")
        for page in self.series:
            if page is None or page.parent is None:
                raise DataError("some of its channels are missing or lie in other files")
            ends = np.add(page.dataoffsets, page.databytecounts)
            if ends.max() > page.parent.filehandle.size:
                raise DataError("the file is cut short")

    def samples(self) -> np.ndarray:
        """[H, W, C] stored values. No-data becomes NaN, or an integer type's least value."""
        self.require_whole()
        pixels = self.series.asarray().transpose(self._order).reshape(self.shape)
        declared = self.page.tags.valueof(_NO_DATA)
        if declared:
            no_data = float(declared.replace(",", "."))
            if pixels.dtype.kind == "f":
                # The tag is decimal text, often with too few digits to name the value exactly.
                pixels[np.isclose(pixels, np.float64(no_data), rtol=1e-6, atol=0)] = np.nan
            elif pixels.dtype.kind in "iu":
                pixels[(pixels == no_data).all(axis=-1)] = np.iinfo(pixels.dtype).min
        return pixels

    def intensities(self) -> np.ndarray:
        """`samples` without an alpha band, and with black as the lowest value."""
        pixels = self.samples()
        # Writers mark any fourth band as alpha by default, near infrared included.
        if any(self.page.extrasamples[-1:]) and ends_in_alpha(pixels):
            pixels = pixels[..., :-1]
        if self.page.photometric == _KIND.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (2**self.page.bitspersample - 1) - pixels
        return pixels

    def _axis_order(self) -> list[int]:
        axes, shape = self.series.axes, self.series.shape
        is_bare_array = self.series.kind == "shaped" and axes == "QYX"
        if is_bare_array and shape[2] <= _MOST_UNNAMED_BANDS and shape[2] < min(shape[:2]):
            return [0, 1, 2]
        others = [index for index, axis in enumerate(axes) if axis not in "YX"]
        planes = int(np.prod([shape[index] for index in others if axes[index] not in "SC"]))
        if planes > 1:
            raise _ambiguous(planes)
        return [axes.index("Y"), axes.index("X"), *others]


def _ambiguous(pages: int) -> DataError:
    return DataError(
        f"it has {pages} pages and does not mark them as channels, so they could be separate "
        "images or the bands of one. Save each image as its own file, or the bands as channels "
        "(in Python: tifffile.imwrite(path, array, metadata={'axes': 'CYX'}))"
    )

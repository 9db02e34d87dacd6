"""Decodes an image file to its true pixels.

Pillow reads samples of up to 8 bits. Of deeper ones it may drop the low byte, or miss that white
is zero, so those go to libpng and to tifffile.
"""

import io
import logging
import warnings
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ketflow.checks import require_extra
from ketflow.errors import InputError

MAX_PIXELS = 64_000_000

_FORMATS = ("PNG", "JPEG", "TIFF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_COLOURS: dict[int, int] = {
    tifffile.PHOTOMETRIC.MINISWHITE: 1,
    tifffile.PHOTOMETRIC.MINISBLACK: 1,
    tifffile.PHOTOMETRIC.RGB: 3,
}
_BUILT_IN_COMPRESSIONS = {
    tifffile.COMPRESSION[name] for name in ("NONE", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS")
}
_PNG_DEPTH_AT = 24
_SHRINK_MARGIN = 8

# The readers' warnings name no file. An image that they cannot decode is reported by name instead.
warnings.filterwarnings("ignore", module=r"PIL\.")
for _reader in ("imagecodecs", "tifffile"):
    logging.getLogger(_reader).disabled = True


class Decoded(NamedTuple):
    """(height, width, 1 or 3) pixels, the right way up, and their opacity if they have one."""

    pixels: NDArray[Any]
    alpha: NDArray[Any] | None = None


def decode(content: bytes, goal: tuple[int, int], max_value: float | None) -> Decoded:
    """`goal` is the (height, width) that the pixels will be resized to, or zeros."""
    try:
        if content.startswith(_TIFF_STARTS) and (deep := _deep_tiff(content, max_value)):
            return deep
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        check_size(image.height, image.width)
        if image.format == "PNG" and content[_PNG_DEPTH_AT] == 16:
            samples = np.atleast_3d(_deep_png(content, image))
            return _split(_upright(samples, image.getexif().get(ExifTags.Base.Orientation, 1)))
        return _shallow(image, goal)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("it is not a PNG, JPEG or TIFF image that can be read") from None
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise InputError(f"it is damaged: {error}") from None


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"it is {width}x{height}, more than the limit of {MAX_PIXELS:,} pixels")


def _shallow(image: Image.Image, goal: tuple[int, int]) -> Decoded:
    ImageOps.exif_transpose(image, in_place=True)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    image = image.convert(mode + "A" if image.has_transparency_data else mode)
    # A photograph is first shrunk in 8 bits, since doing it in floats takes ten times as long.
    width, height = _SHRINK_MARGIN * goal[1], _SHRINK_MARGIN * goal[0]
    if 0 < 2 * width <= image.width and 2 * height <= image.height:
        image = image.resize((width, height), Image.Resampling.BOX)
    return _split(np.atleast_3d(np.asarray(image)))


def _deep_png(content: bytes, image: Image.Image) -> NDArray[Any]:
    if image.mode == "I;16" and not image.has_transparency_data:  # which Pillow reads whole
        return np.asarray(image)
    require_extra("imagecodecs", "codecs", "a 16-bit PNG with colour or transparency")
    from imagecodecs import png_decode

    return png_decode(content)


def _deep_tiff(content: bytes, max_value: float | None) -> Decoded | None:
    """None for a TIFF that Pillow reads rightly: of 8 bits or fewer, or in inks."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.imagedepth > 1 or len(file.pages) > 1:
            raise InputError("it has several pages; save each as a file")
        kind = page.tags.valueof("PhotometricInterpretation", tifffile.PHOTOMETRIC.MINISBLACK)
        colours = _TIFF_COLOURS.get(kind)
        if colours is None or np.max(page.bitspersample) <= 8:
            return None
        check_size(page.imagelength, page.imagewidth)
        check_size(page.tilelength, page.tilewidth)
        if page.samplesperpixel > colours + 1:
            raise InputError(f"it has {page.samplesperpixel} channels; save it as a .npy array")
        if _needs_codecs(page):
            is_gray = kind == tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel == 1
            # Pillow reads these whole. It would scramble big-endian floats.
            if is_gray and f"{file.byteorder}{page.dtype}" in ("<uint16", ">uint16", "<float32"):
                image = Image.open(io.BytesIO(content), formats=["TIFF"])
                return Decoded(np.atleast_3d(np.asarray(image, page.dtype)))
            require_extra("imagecodecs", "codecs", "this compression of a TIFF of over 8 bits")
        stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        # Channels lie either in planes, on the first axis, or on the last.
        samples = _upright(np.concatenate(stored, axis=2), page.tags.valueof("Orientation", 1))
    if samples.dtype.kind not in "uif" or samples.shape[2] < colours:
        raise InputError(f"its pixels, {samples.shape[2]} of {samples.dtype}, are not intensities")
    pixels, alpha = _split(samples)
    top = 1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    if kind == tifffile.PHOTOMETRIC.MINISWHITE:
        # 12 bits in 16 may run to black at 4,095, or at 65,535 as the standard has it.
        pixels = (max_value if max_value and pixels.max() <= max_value else top) - pixels
    if alpha is None or page.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,):
        return Decoded(pixels)
    if page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):  # multiplied into the colours
        pixels = (pixels / np.where(alpha, alpha / top, 1)).clip(max=top).astype(samples.dtype)
    return Decoded(pixels, alpha / top)


def _needs_codecs(page: tifffile.TiffPage) -> bool:
    return (
        page.compression not in _BUILT_IN_COMPRESSIONS
        or page.predictor > tifffile.PREDICTOR.HORIZONTAL
        or page.bitspersample not in (16, 32, 64)
    )


def _split(samples: NDArray[Any]) -> Decoded:
    if samples.shape[2] in (2, 4):
        return Decoded(samples[..., :-1], samples[..., -1:])
    return Decoded(samples)


def _upright(samples: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo one of EXIF's eight orientations."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples[:, ::-1] if orientation in (2, 3, 6, 7) else samples

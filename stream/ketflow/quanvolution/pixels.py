"""From arrays as users hold them to intensities in [0, 1], and on to quantized codes."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ketflow.arrays import Floats
from ketflow.errors import InputError

Codes: TypeAlias = np.ndarray[Any, np.dtype[np.uint32]]
"""A pixel's level; without quantization, the bits of its float32 intensity."""

# Resizing and colour conversion can overshoot the range by a rounding error.
_RANGE_TOLERANCE = 1e-5
# 153 / 255 is exactly on a boundary of 50 levels, and float32 may round it to just below.
_ROUNDING_ALLOWANCE = 1 + 2.0**-23
# The share of their type's range that 12-bit pixels take in 16 bits, and that 0/1 masks take in 8.
_TWELVE_BITS = 1 / 16
_ONE_BIT = 1 / 255
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


def as_pixels(images: ArrayLike) -> NDArray[Any]:
    # A table's column of images has the type object.
    if isinstance(images, list | tuple) or str(getattr(images, "dtype", "")) == "object":
        images = [_true_colour(image) for image in images]  # type: ignore[union-attr]
        _check_one_white(images)
    try:
        pixels = np.asarray(_true_colour(images))
    except ValueError:
        raise InputError("the images differ in size or in channels; make them alike") from None
    if pixels.dtype.kind not in "buif":
        raise InputError(
            f"pixels must be real numbers, not {pixels.dtype}; "
            "pass an array, or a list of arrays or of Pillow images"
        )
    return pixels


def narrow_range(images: Iterable[NDArray[Any]], levels: int | None) -> str | None:
    """If the pixels of all these images take only a sliver of their type's range, say so.

    A sliver is one of the levels, or 12 bits of 16. It stops at the first image that shows more.
    """
    low, high, found = np.inf, 0.0, None
    level = min(max(1 / levels if levels else 0, _ONE_BIT), _TWELVE_BITS)
    for image in images:
        white = _white(image.dtype)
        low, high = min(low, float(image.min()) / white), max(high, float(image.max()) / white)
        # Pixels that are all equal differ only from black.
        extent = high - low or high
        is_narrow = extent <= (_TWELVE_BITS if white == 65_535 else level) + _RANGE_TOLERANCE
        if high > low and not is_narrow:
            return None
        found = None
        if is_narrow and extent > 0:
            found = (
                f"these {image.dtype.name} pixels all lie from {low * white:g} to "
                f"{high * white:g}, where white is {white:g}, so the features would hardly differ"
            )
    return found


def intensities(pixels: NDArray[Any], max_value: float | None = None) -> Floats:
    """Scale pixels to [0, 1]. White comes from the type, never from the values at hand.

    >>> intensities(np.array([0, 51, 255], np.uint8))
    array([0. , 0.2, 1. ], dtype=float32)
    """
    white = max_value or _white(pixels.dtype)
    low, high = float(pixels.min(initial=0)), float(pixels.max(initial=0))
    if not np.isfinite(high - low):
        raise InputError("some pixels are NaN or infinite")
    if low < -_RANGE_TOLERANCE * white or high > (1 + _RANGE_TOLERANCE) * white:
        raise InputError(
            f"{pixels.dtype} pixels must lie from 0 to {white:g}, but one is "
            f"{low if low < 0 else high:g}; rescale them, or set max_value to the value of white"
        )
    scaled: Floats = np.asarray(np.divide(pixels, white, dtype=np.float32))
    return scaled.clip(0, 1, out=scaled)


def quantize(values: Floats, levels: int | None) -> Codes:
    """Each intensity's level, min(N - 1, floor(x N)).

    >>> dequantize(quantize(np.float32([0.0, 0.3, 0.5, 1.0]), 3), 3)
    array([0. , 0. , 0.5, 1. ], dtype=float32)
    """
    if levels is None:
        return values.view(np.uint32)
    codes = np.asarray(values * np.float64(levels * _ROUNDING_ALLOWANCE)).astype(np.uint32)
    return np.minimum(codes, levels - 1, out=codes)


def dequantize(codes: Codes, levels: int | None) -> Floats:
    if levels is None:
        return codes.view(np.float32)
    return codes.astype(np.float32) / np.float32(levels - 1)


def _true_colour(image: Any) -> Any:
    """NumPy would take a Pillow image's palette indices, or its CMYK values, for intensities."""
    if not isinstance(image, Image.Image):
        return image
    if image.mode in ("P", "PA", "CMYK", "YCbCr", "HSV"):
        return image.convert("RGB")
    # Pillow turns a white-is-zero TIFF around only if it has 8 bits or fewer.
    is_negative = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
    if is_negative and image.mode.startswith(("I;16", "F")):
        stored = np.asarray(image)
        return _white(stored.dtype) - stored
    return image


def _check_one_white(images: list[Any]) -> None:
    """Stacked, they would all take the widest type, and with it that type's white."""
    types = {
        np.asarray(each).dtype for each in images if isinstance(each, np.ndarray | Image.Image)
    }
    if len({_white(dtype) for dtype in types}) > 1:
        names = " and ".join(sorted(map(str, types)))
        raise InputError(f"the images mix {names}, whose whites differ; convert them to one type")


def _white(dtype: np.dtype[Any]) -> float:
    if dtype.kind in "bf":
        return 1
    # Wider integers are nearly always 8-bit pixels that passed through a list or a table.
    return 65_535 if (dtype.kind, dtype.itemsize) == ("u", 2) else 255

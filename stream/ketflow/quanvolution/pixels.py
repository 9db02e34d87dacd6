"""From arrays as users hold them to intensities in [0, 1], and on to quantized codes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ketflow.arrays import Floats
from ketflow.errors import InputError

Codes: TypeAlias = np.ndarray[Any, np.dtype[np.uint32]]
"""A pixel's level; without quantization, the bits of its float32 intensity."""

MAX_CHANNELS = 16

# Resizing and colour conversion can overshoot the range by a rounding error.
_RANGE_TOLERANCE = 1e-5
# 153 / 255 is exactly on a boundary of 50 levels, and float32 may put it a hair below.
_ROUNDING_ALLOWANCE = 1 + 2.0**-23


def as_pixels(images: ArrayLike) -> NDArray[Any]:
    if isinstance(images, list | tuple):
        images = [_true_colour(image) for image in images]
    try:
        pixels = np.asarray(images)
    except ValueError:
        raise InputError("the images differ in size; resize them to one size") from None
    if pixels.dtype.kind not in "buif":
        raise InputError(f"pixels must be real numbers, not {pixels.dtype}")
    return pixels


def as_stack(images: ArrayLike) -> NDArray[Any]:
    """View a batch of images as (images, height, width, channels)."""
    stack = as_pixels(images)
    if stack.ndim not in (3, 4) or 0 in stack.shape[1:]:
        raise InputError(
            "images must be shaped (N, height, width) or (N, height, width, channels), "
            f"with N = 1 for one image; got {stack.shape}"
        )
    if stack.ndim == 4 and stack.shape[3] > MAX_CHANNELS:
        raise InputError(
            f"images shaped {stack.shape} have {stack.shape[3]} channels, over the limit of "
            f"{MAX_CHANNELS}; channels go on the last axis"
        )
    return stack if stack.ndim == 4 else stack[..., None]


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
    scaled: Floats = np.divide(pixels, white, dtype=np.float32)
    return scaled.clip(0, 1, out=scaled)


def quantize(values: Floats, levels: int | None) -> Codes:
    """Each intensity's level, min(N - 1, floor(x N)).

    >>> dequantize(quantize(np.float32([0.0, 0.3, 0.5, 1.0]), 3), 3)
    array([0. , 0. , 0.5, 1. ], dtype=float32)
    """
    if levels is None:
        return values.view(np.uint32)
    codes = (values * np.float64(levels * _ROUNDING_ALLOWANCE)).astype(np.uint32)
    return np.minimum(codes, levels - 1, out=codes)


def dequantize(codes: Codes, levels: int | None) -> Floats:
    if levels is None:
        return codes.view(np.float32)
    return codes.astype(np.float32) / np.float32(levels - 1)


def _true_colour(image: Any) -> Any:
    """NumPy would take a Pillow image's palette indices, or its inks, for intensities."""
    if isinstance(image, Image.Image) and image.mode in ("P", "PA", "CMYK", "YCbCr", "HSV"):
        return image.convert("RGB")
    return image


def _white(dtype: np.dtype[Any]) -> float:
    if dtype.kind in "bf":
        return 1
    # Wider integers are nearly always 8-bit pixels that passed through a list or a table.
    return 65_535 if (dtype.kind, dtype.itemsize) == ("u", 2) else 255

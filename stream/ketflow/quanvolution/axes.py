"""Which axis of a batch holds the channels: the last in images, the second in feature maps."""

import math
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ketflow.arrays import Floats
from ketflow.checks import one_of
from ketflow.errors import InputError
from ketflow.quanvolution.pixels import as_pixels

Channels = Literal["first", "last"]

MAX_CHANNELS = 16
"""Unless their axis is known: a longer last axis is more likely a row of pixels."""


class _MapMemory(np.ndarray[Any, np.dtype[np.float32]]):
    """Owns the memory of a layer's output, by which the next layer knows it."""


def empty_maps(shape: tuple[int, ...]) -> Floats:
    """A plain (N, maps, rows, columns) array, which `as_stack` knows, as it does views of it."""
    return _MapMemory(shape, np.float32).view(np.ndarray)


def unflattened(rows: NDArray[Any]) -> NDArray[Any]:
    """The maps that these rows were flattened from, or else the rows."""
    owner = _owner(rows)
    if owner is None or rows.shape[1:] != (math.prod(owner.shape[1:]),):
        return rows
    return rows.reshape(len(rows), *owner.shape[1:])


def as_stack(images: ArrayLike, channels: Channels | None = None) -> NDArray[Any]:
    """View a batch as (images, height, width, channels).

    Without `channels`, a layer's maps have them first, and anything else has them last or, if
    its shape leaves a doubt, is refused.
    """
    stack = as_pixels(images)
    shape = stack.shape
    if channels is not None:
        one_of("channels", channels, get_args(Channels))
    if stack.ndim not in (3, 4) or 0 in shape[1:]:
        raise InputError(
            "images must be shaped (N, height, width) or (N, height, width, channels), "
            f"with N = 1 for one image; got {shape}"
        )
    if stack.ndim == 3:
        if shape[2] in (3, 4) and min(shape[:2]) >= 8:
            raise InputError(
                f"an array shaped {shape} looks like one colour image: pass image[None], or "
                f"images[..., None] if these are gray images {shape[2]} pixels wide"
            )
        return stack[..., None]
    channels = channels or _axis_of_maps(stack)
    if channels is None:
        _check_channels_last(stack)
    return np.moveaxis(stack, 1, 3) if channels == "first" else stack


def _owner(array: NDArray[Any]) -> _MapMemory | None:
    base = array.base
    while type(base) is np.ndarray:
        base = base.base
    return base if isinstance(base, _MapMemory) else None


def _axis_of_maps(stack: NDArray[Any]) -> Channels | None:
    """In a view of a layer's output, the axis that steps from one map to another."""
    if (owner := _owner(stack)) is None:
        return None
    one_map, (_, second, _, last) = owner.strides[1], map(abs, stack.strides)
    if (stack.shape[3] - 1) * last >= one_map:
        return "last"
    return "first" if last and second >= one_map else None


def _check_channels_last(stack: NDArray[Any]) -> None:
    shape = _, height, width, depth = stack.shape
    advice = (
        "channels go on the last axis, unless channels='first' (--channels first) is set; "
        "'last' takes them as they are"
    )
    if depth > MAX_CHANNELS:
        raise InputError(f"images shaped {shape} would have {depth} channels; {advice}")
    like_maps = depth >= min(height, width) if depth > 4 else height > width == depth > 1
    if (like_maps and stack.dtype.kind == "f") or (height in (1, 3) and min(width, depth) > 4):
        raise InputError(f"images shaped {shape} seem to have their channels first; {advice}")

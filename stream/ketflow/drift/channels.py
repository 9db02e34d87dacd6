"""Where each column's channels lie in the monitor's arrays, and how those follow the columns.

A channel is one SWAP-test distance of a cell. A column's first channel says whether the cell is
missing, and the others describe its value.
"""

from functools import lru_cache
from typing import Any, TypeVar, cast

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.table import Columns

NUMBER_CHANNELS = 3
CATEGORY_CHANNELS = 7

Array = TypeVar("Array", bound=np.ndarray[Any, Any])


@lru_cache(maxsize=8)
def channel_starts(columns: Columns) -> Ints:
    """Column `c` has the channels from `starts[c]` up to `starts[c + 1]`."""
    widths = [CATEGORY_CHANNELS if column.is_category else NUMBER_CHANNELS for column in columns]
    return np.cumsum([0, *widths], dtype=np.int64)


def trace_back(old: Columns, new: Columns) -> tuple[Ints, Ints]:
    """The old position of each new column, and of each new channel; -1 where there is none."""
    position = {column: index for index, column in enumerate(old)}
    columns = np.array([position.get(column, -1) for column in new], np.int64)
    starts = channel_starts(new)
    widths = np.diff(starts)
    moved_by = np.repeat(channel_starts(old)[columns] - starts[:-1], widths)
    return columns, np.where(np.repeat(columns, widths) < 0, -1, np.arange(starts[-1]) + moved_by)


def grow(array: Array, axis: int, size: int, fill: float) -> Array:
    shape = [*array.shape]
    shape[axis] = size - shape[axis]
    return cast(Array, np.concatenate([array, np.full(shape, fill, array.dtype)], axis))


def pick(array: Array, sources: Ints, fill: float = 0.0) -> Array:
    """Rearrange the last axis by the result of `trace_back`."""
    return cast(Array, grow(array, -1, array.shape[-1] + 1, fill).take(sources, axis=-1))

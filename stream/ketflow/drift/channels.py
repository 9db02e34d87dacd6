"""Where each column's channels lie in the monitor's arrays.

A channel is one SWAP-test distance of a cell. A column has two *parts*: its first channel says
whether the cell is missing, and the others describe its value. A time has only the first.
"""

from typing import Any, TypeVar, cast

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.columns import Columns, Kind

NUMBER_CHANNELS = 3
N_CHANNELS = {Kind.NUMBER: NUMBER_CHANNELS, Kind.CATEGORY: 7, Kind.WORD: 7, Kind.TIME: 1}
MISSING, VALUE = range(2)
COUNT, TOTAL, SQUARES = range(3)
"""The moments of a channel's distances."""

Array = TypeVar("Array", bound=np.ndarray[Any, Any])


def channel_starts(columns: Columns) -> Ints:
    """Column `c` has the channels from `starts[c]` up to `starts[c + 1]`."""
    return np.cumsum([0, *(N_CHANNELS[column.kind] for column in columns)], dtype=np.int64)


def channel_parts(starts: Ints) -> Ints:
    """Each channel's part, as an index into a flattened array of (columns, parts)."""
    parts = np.repeat(2 * np.arange(len(starts) - 1) + VALUE, np.diff(starts))
    parts[starts[:-1]] -= VALUE
    return parts


def old_positions(old: Columns, new: Columns) -> tuple[Ints, Ints]:
    """The old position of each new column, and of each new channel; -1 where there is none."""
    position = {column: index for index, column in enumerate(old)}
    columns = np.array([position.get(column, -1) for column in new], np.int64)
    starts = channel_starts(new)
    widths = np.diff(starts)
    moved_by = np.repeat(channel_starts(old)[columns] - starts[:-1], widths)
    return columns, np.where(np.repeat(columns, widths) < 0, -1, np.arange(starts[-1]) + moved_by)


def grow(array: Array, axis: int, size: int, fill: float = 0.0) -> Array:
    shape = [*array.shape]
    shape[axis] = size - shape[axis]
    return cast(Array, np.concatenate([array, np.full(shape, fill, array.dtype)], axis))


def pick(array: Array, positions: Ints, fill: float = 0.0, axis: int = -1) -> Array:
    """Rearrange an axis by a result of `old_positions`."""
    return cast(Array, grow(array, axis, array.shape[axis] + 1, fill).take(positions, axis))

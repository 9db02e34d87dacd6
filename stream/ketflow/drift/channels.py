"""Where each column's channels lie in the monitor's arrays.

A channel is one SWAP-test distance of a cell. A column has two *parts*: its first channel says
whether the cell is missing, and the others describe its value.
"""

from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.columns import Columns

NUMBER_CHANNELS = 3
CATEGORY_CHANNELS = 7
MISSING, VALUE = range(2)

Array = TypeVar("Array", bound=np.ndarray[Any, Any])


class ChannelLayout(NamedTuple):
    starts: Ints
    """Column `c` has the channels from `starts[c]` up to `starts[c + 1]`."""
    value_starts: Ints
    part_starts: Ints
    part_widths: Ints

    def largest_by_part(self, by_channel: Array) -> Array:
        """The result is (columns, parts)."""
        return cast(Array, np.maximum.reduceat(by_channel, self.part_starts).reshape(-1, 2))

    def by_channel(self, by_part: Array) -> Array:
        return cast(Array, by_part.repeat(self.part_widths))


@lru_cache(maxsize=8)
def channel_layout(columns: Columns) -> ChannelLayout:
    sizes = (CATEGORY_CHANNELS if column.is_category else NUMBER_CHANNELS for column in columns)
    widths = np.array([(1, size - 1) for size in sizes], np.int64).ravel()
    starts = np.cumsum([0, *widths], dtype=np.int64)
    return ChannelLayout(starts[::2].copy(), starts[1::2], starts[:-1], widths)


def old_positions(old: Columns, new: Columns) -> tuple[Ints, Ints]:
    """The old position of each new column, and of each new channel; -1 where there is none."""
    position = {column: index for index, column in enumerate(old)}
    columns = np.array([position.get(column, -1) for column in new], np.int64)
    starts = channel_layout(new).starts
    widths = np.diff(starts)
    moved_by = np.repeat(channel_layout(old).starts[columns] - starts[:-1], widths)
    return columns, np.where(np.repeat(columns, widths) < 0, -1, np.arange(starts[-1]) + moved_by)


def grow(array: Array, axis: int, size: int, fill: float = 0.0) -> Array:
    shape = [*array.shape]
    shape[axis] = size - shape[axis]
    return cast(Array, np.concatenate([array, np.full(shape, fill, array.dtype)], axis))


def pick(array: Array, positions: Ints, fill: float = 0.0, axis: int = -1) -> Array:
    """Rearrange an axis by a result of `old_positions`."""
    return cast(Array, grow(array, axis, array.shape[axis] + 1, fill).take(positions, axis))

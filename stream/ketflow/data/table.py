"""Rows as one array of numbers, the form that learning and drift detection share."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.saved.container import require

MAX_FEATURES = 8192
SPARSE = 4
"""Rows are sparse when one table of them would have this many cells for each that they fill."""


class Column(NamedTuple):
    """A feature that holds both numbers and text has one column of each kind."""

    name: str
    is_category: bool


Columns = tuple[Column, ...]


@dataclass
class Table:
    """Values are (rows, columns). NaN is missing, and a category is a hash of its text."""

    columns: Columns
    values: Doubles

    def __post_init__(self) -> None:
        require(self.values.shape[1:] == (len(self.columns),), "a table needs a value per column")

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Table":
        return Table(self.columns, self.values[rows])

    def take(self, rows: Ints | Bools) -> "Table":
        return Table(self.columns, self.values[rows])

    def select(self, columns: Columns) -> Doubles:
        """The values under these columns, missing where the table has no such column."""
        if columns == self.columns:
            return self.values
        if not self.columns:
            return np.full((len(self), len(columns)), np.nan)
        sources, absent = _sources(self.columns, columns)
        values = self.values.take(sources, axis=1)
        if len(absent):
            values[:, absent] = np.nan
        return values


def empty_table(n_rows: int = 0) -> Table:
    return Table((), np.empty((n_rows, 0)))


def interleave(first: list[Table], second: list[Table], from_first: Bools) -> list[Table]:
    """The rows of both lists in turn, as `from_first` says of each place."""
    merged, lists = [], (iter(first), iter(second))
    one = other = empty_table()
    while len(from_first):
        one, other = one or next(lists[0], one), other or next(lists[1], other)
        # Up to the place that needs a row from either list's next table.
        picks = from_first[: len(one) + len(other)]
        if np.count_nonzero(picks) != len(one):
            picks = picks[(picks.cumsum() <= len(one)) & ((~picks).cumsum() <= len(other))]
        merged.append(_merge(one, other, picks))
        n_rows = len(merged[-1])
        n_first = np.count_nonzero(picks[:n_rows])
        one, other, from_first = one[n_first:], other[n_rows - n_first :], from_first[n_rows:]
    return merged


def _merge(one: Table, other: Table, picks: Bools) -> Table:
    """The picked rows in one table or, if that would be sparse, their first run from one side."""
    n_first, columns = np.count_nonzero(picks), one.columns
    one, other = one[:n_first], other[: len(picks) - n_first]
    if other.columns != columns:
        union = {*columns, *other.columns}
        if len(union) * len(picks) > SPARSE * (one.values.size + other.values.size):
            n_rows = int((picks != picks[0]).argmax()) or len(picks)
            return (one if picks[0] else other)[:n_rows]
        columns = tuple(sorted(union))
    values = np.empty((len(picks), len(columns)))
    values[picks], values[~picks] = one.select(columns), other.select(columns)
    return Table(columns, values)


@lru_cache(maxsize=16)
def _sources(have: Columns, want: Columns) -> tuple[Ints, Ints]:
    position = {column: index for index, column in enumerate(have)}
    sources = np.array([position.get(column, -1) for column in want], np.int64)
    return sources, np.flatnonzero(sources < 0)

"""Rows as one array of numbers, the form that learning and drift detection share."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.saved.container import require

MAX_FEATURES = 8192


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


@lru_cache(maxsize=16)
def _sources(have: Columns, want: Columns) -> tuple[Ints, Ints]:
    position = {column: index for index, column in enumerate(have)}
    sources = np.array([position.get(column, -1) for column in want], np.int64)
    return sources, np.flatnonzero(sources < 0)

"""Chosen columns of some rows as one array, for the methods that work column by column."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.data.columns import Columns
from ketflow.saved.container import require


@dataclass
class DenseTable:
    """Values are (rows, columns), and NaN is missing."""

    columns: Columns = ()
    values: Doubles = field(default_factory=lambda: np.empty((0, 0)))

    def __post_init__(self) -> None:
        require(self.values.shape[1:] == (len(self.columns),), "a table needs a value per column")

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "DenseTable":
        return DenseTable(self.columns, self.values[rows])

    def take(self, rows: Ints | Bools) -> "DenseTable":
        return DenseTable(self.columns, self.values[rows])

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


@lru_cache(maxsize=16)
def _sources(have: Columns, want: Columns) -> tuple[Ints, Ints]:
    position = {column: index for index, column in enumerate(have)}
    sources = np.array([position.get(column, -1) for column in want], np.int64)
    return sources, np.flatnonzero(sources < 0)

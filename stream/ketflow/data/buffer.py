"""Collects rows into a block whose content does not depend on how they were chunked."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.data.table import MAX_FEATURES, Table, empty_table
from ketflow.saved.container import require


@dataclass
class RowBuffer:
    """Up to `capacity` rows. Features past the first `MAX_FEATURES` in a block are left out."""

    capacity: int
    n_rows: int = 0
    table: Table = field(default_factory=empty_table)

    def __post_init__(self) -> None:
        if not self.table.columns:
            self.table = empty_table(self.capacity)
        require(0 <= self.n_rows <= self.capacity == len(self.table), "a block is out of shape")

    @property
    def room(self) -> int:
        return self.capacity - self.n_rows

    def append(self, rows: Table) -> None:
        """Add rows, which must fit in `room`."""
        if rows.columns != self.table.columns:
            self._admit_columns(rows)
        end = self.n_rows + len(rows)
        self.table.values[self.n_rows : end] = rows.select(self.table.columns)
        self.n_rows = end

    def take(self) -> Table:
        """Empty the buffer and return its rows, under the sorted columns that hold a value."""
        block = self.table[: self.n_rows]
        self.n_rows, self.table = 0, empty_table(self.capacity)
        return block

    def _admit_columns(self, rows: Table) -> None:
        known = set(self.table.columns)
        if known.issuperset(rows.columns):
            return
        present = ~np.isnan(rows.values)
        first_row, has_value = present.argmax(axis=0).tolist(), present.sum(axis=0).tolist()
        arrivals = sorted(
            (row, column)
            for row, column, used in zip(first_row, rows.columns, has_value, strict=True)
            if used and column not in known
        )
        admitted = [column for _, column in arrivals[: MAX_FEATURES - len(known)]]
        if admitted:
            columns = tuple(sorted([*known, *admitted]))
            values = np.zeros((self.capacity, len(columns)))
            values[: self.n_rows] = self.table[: self.n_rows].select(columns)
            self.table = Table(columns, values)

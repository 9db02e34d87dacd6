"""Rows that come and go, without copying those that stay."""

from typing import Self

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.table import Table, empty_table
from ketflow.saved.rows import SavedTable


class RowStore:
    """New cells go after the old. When there is no room, only those still in use are moved."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = empty_table() if table is None else table
        self.n_cells, self._end = int(self.table.widths.sum()), len(self.table.keys)

    def __len__(self) -> int:
        return len(self.table)

    def append(self, rows: Table) -> None:
        new = rows.compact()
        if self._end + len(new.keys) > len(self.table.keys):
            self._make_room(len(new.keys))
        old, cells = self.table, slice(self._end, self._end + len(new.keys))
        old.keys[cells], old.values[cells] = new.keys, new.values
        self._end, self.n_cells = cells.stop, self.n_cells + len(new.keys)
        names = old.names
        if not rows.names.keys() <= names.keys():
            names = {**names, **rows.used_names()}
        spans = np.concatenate([old.spans, new.spans + cells.start])
        self.table = Table(names, spans, old.keys, old.values)

    def keep(self, rows: Ints) -> None:
        self.table = self.table.take(rows)
        self.n_cells = int(self.table.widths.sum())

    def to_record(self) -> SavedTable:
        return self.table.to_record()

    @classmethod
    def from_record(cls, saved: object) -> Self:
        return cls(Table.from_record(saved))

    def _make_room(self, n_cells: int) -> None:
        used, size = self.table.compact(), 2 * (self.n_cells + n_cells)
        keys, values, self._end = np.empty(size, np.int64), np.empty(size), self.n_cells
        keys[: self._end], values[: self._end] = used.keys, used.values
        self.table = Table(used.used_names(), used.spans, keys, values)

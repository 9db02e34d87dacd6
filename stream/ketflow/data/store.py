"""Rows that come and go, without copying those that stay."""

from typing import Self

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.table import Table, empty_table
from ketflow.saved.rows import SavedTable

_SPARE_SHARE = 0.5


class RowStore:
    """New cells go after the old. When there is no room, only those still in use are moved."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = empty_table() if table is None else table
        self._n_cells = len(self.table.keys)

    def __len__(self) -> int:
        return len(self.table)

    def add(self, rows: Table, kept: Ints) -> None:
        """Append the rows, then keep those at these positions."""
        new = rows.compact()
        if self._n_cells + len(new.keys) > len(self.table.keys):
            self._make_room(len(new.keys))
        old, cells = self.table, slice(self._n_cells, self._n_cells + len(new.keys))
        old.keys[cells], old.values[cells], self._n_cells = new.keys, new.values, cells.stop
        names = old.names
        if not rows.names.keys() <= names.keys():
            names = {**names, **rows.used_names()}
        spans = np.concatenate([old.spans, new.spans + cells.start]).take(kept, axis=0)
        self.table = Table(names, spans, old.keys, old.values)

    def to_record(self) -> SavedTable:
        return self.table.to_record()

    @classmethod
    def from_record(cls, saved: object) -> Self:
        return cls(Table.from_record(saved))

    def _make_room(self, n_cells: int) -> None:
        used = self.table.compact()
        self._n_cells = len(used.keys)
        size = int((self._n_cells + n_cells) * (1 + _SPARE_SHARE))
        keys, values = np.empty(size, np.int64), np.empty(size)
        keys[: self._n_cells], values[: self._n_cells] = used.keys, used.values
        self.table = Table(used.used_names(), used.spans, keys, values)

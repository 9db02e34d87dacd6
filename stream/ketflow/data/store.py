"""Rows that come and go, without copying those that stay."""

from typing import Self

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.columns import MAX_FEATURES
from ketflow.data.table import Table, empty_table
from ketflow.saved.rows import SavedTable


class RowStore:
    """New cells go after the old. When there is no room, only those still in use are moved."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = empty_table() if table is None else table
        self.n_cells, self._end = self.table.n_cells, len(self.table.keys)
        self._spare: tuple[Table, Table] | None = None
        """The rows that were last copied to the spare room, and that copy."""

    def __len__(self) -> int:
        return len(self.table)

    def append(self, rows: Table) -> None:
        new, n_cells, self._spare = self._written(rows), rows.n_cells, None
        spans = np.concatenate([self.table.spans, new.spans])
        self.table = Table(new.names, spans, new.keys, new.values)
        self._end, self.n_cells = self._end + n_cells, self.n_cells + n_cells

    def after(self, rows: Table, chosen: Ints) -> Table:
        """`rows` and then the chosen ones, which are not copied. Good until other rows come."""
        new = self._written(rows)
        spans = np.concatenate([new.spans, self.table.spans.take(chosen, axis=0)])
        return Table(new.names, spans, new.keys, new.values)

    def keep(self, rows: Ints) -> None:
        self.table = self.table.take(rows)
        self.n_cells = self.table.n_cells

    def to_record(self) -> SavedTable:
        return self.table.to_record()

    @classmethod
    def from_record(cls, saved: object) -> Self:
        return cls(Table.from_record(saved))

    def _written(self, rows: Table) -> Table:
        """The rows, copied to the spare room."""
        if self._spare and self._spare[0] is rows:
            return self._spare[1]
        if self._end + (n_cells := rows.n_cells) > len(self.table.keys):
            self._make_room(n_cells)
        old = self.table
        is_known = rows.names.keys() <= old.names.keys()
        names = old.names if is_known else {**old.names, **rows.used_names()}
        spans = rows.copy_cells(old.keys, old.values, self._end)
        self._spare = rows, Table(names, spans, old.keys, old.values)
        return self._spare[1]

    def _make_room(self, n_cells: int) -> None:
        old, size = self.table, 2 * (self.n_cells + n_cells)
        keys, values, self._end = np.empty(size, np.int64), np.empty(size), self.n_cells
        # Names that no row has any more go too, once there are enough of them to matter.
        names = old.used_names() if len(old.names) > MAX_FEATURES else old.names
        self.table = Table(names, old.copy_cells(keys, values, 0), keys, values)

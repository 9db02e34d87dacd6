"""Collects rows into a block whose content does not depend on how they were chunked."""

from typing import Self

from ketflow.data.table import Table, concatenate
from ketflow.saved.container import recast, require
from ketflow.saved.rows import SavedBuffer


class RowBuffer:
    """Up to `capacity` rows."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.n_rows = capacity, 0
        self._parts: list[Table] = []

    @property
    def room(self) -> int:
        return self.capacity - self.n_rows

    @property
    def table(self) -> Table:
        self._parts = [concatenate(self._parts)]
        return self._parts[0]

    def append(self, rows: Table) -> None:
        """Add rows, which must fit in `room`."""
        self._parts.append(rows)
        self.n_rows += len(rows.spans)

    def take(self) -> Table:
        """Empty the buffer and return its rows."""
        block, self.n_rows, self._parts = concatenate(self._parts), 0, []
        return block

    def to_record(self) -> SavedBuffer:
        return SavedBuffer(self.capacity, self.table.to_record())

    @classmethod
    def from_record(cls, saved: object) -> Self:
        record = recast(saved, SavedBuffer)
        buffer = cls(record.capacity)
        buffer.append(Table.from_record(record.table))
        require(buffer.room >= 0, "a block is out of shape")
        return buffer

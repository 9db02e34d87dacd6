"""Sparse rows, the form that learning and drift detection share. Cost follows the cells present."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints, ShortInts
from ketflow.compiled.index import build_index, empty_index, probe
from ketflow.compiled.jit import kernel
from ketflow.data.columns import Column, Columns, Kind, keys_of
from ketflow.hashing import KIND_MASK, field_key
from ketflow.saved.container import recast, require
from ketflow.saved.rows import SavedTable

_KINDS = list(Kind)


class Census(NamedTuple):
    """The columns that hold a cell, in the order that they first appear."""

    keys: Ints
    n_cells: Ints
    n_nonzero: Ints


class Table:
    """Row `i` is the cells from `spans[i, 0]` up to `spans[i, 1]`, in the order of their names.

    A cell is a column's key and a finite value, and a missing value has no cell. `names` gives the
    name for a `field_key`. Cells are never changed, so slices and selections share them.
    """

    encoded: tuple[object, Any] = None, None
    """An encoder and what it made of these rows, which are often predicted and then learned."""

    def __init__(self, names: Mapping[int, str], spans: Ints, keys: Ints, values: Doubles) -> None:
        self.names, self.spans, self.keys, self.values = names, spans, keys, values

    @classmethod
    def of_columns(cls, columns: Columns, values: Doubles) -> Self:
        """The inverse of `select`."""
        return cls.of_matrix(_names_of(columns), keys_of(columns), values)

    @classmethod
    def of_matrix(
        cls, names: Mapping[int, str], keys: Ints, values: Doubles, order: Ints | None = None
    ) -> Self:
        """Values are (rows, keys), once their columns are in `order`. Only finite ones count."""
        order = np.arange(len(keys)) if order is None else order
        return cls(names, *_from_columns(keys, np.array(values.T, np.float64, order="C"), order))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice) -> "Table":
        return Table(self.names, self.spans[rows], self.keys, self.values)

    def take(self, rows: Ints | Bools) -> "Table":
        spans = self.spans[rows] if rows.dtype == bool else self.spans.take(rows, axis=0)
        return Table(self.names, spans, self.keys, self.values)

    @property
    def arrays(self) -> tuple[Ints, Ints, Doubles]:
        """For kernels."""
        return self.spans, self.keys, self.values

    @property
    def widths(self) -> Ints:
        """The number of cells in each row."""
        return self.spans[:, 1] - self.spans[:, 0]

    @property
    def n_cells(self) -> int:
        return count_cells(self.spans)

    def compact(self) -> "Table":
        """The same rows, with only their own cells, one after another."""
        return _packed([self], self.names)

    def copy_cells(self, keys: Ints, values: Doubles, start: int) -> Ints:
        """Write the rows' cells one after another from `start`, and return their spans there."""
        return _copy_cells(self.spans, self.keys, self.values, keys, values, start)

    @cached_property
    def census(self) -> Census:
        return Census(*_count(self.spans, self.keys, self.values, len(self.names) * len(Kind)))

    def column(self, key: int) -> Column:
        return Column(self.names[key & ~KIND_MASK], _KINDS[key & KIND_MASK])

    @cached_property
    def columns(self) -> Columns:
        """Those that hold a cell, sorted."""
        return tuple(sorted(map(self.column, self.census.keys.tolist())))

    def used_names(self) -> dict[int, str]:
        """`names` without those that only other rows have."""
        return {key: self.names[key] for key in (self.census.keys & ~KIND_MASK).tolist()}

    def select(self, columns: Columns) -> Doubles:
        """(rows, columns), with NaN where there is no cell. Of several cells, the last."""
        wanted = keys_of(columns)
        index = build_index(wanted, len(wanted))
        return to_matrix(self.spans, self.keys, self.values, wanted, index)

    def to_record(self) -> SavedTable:
        rows, keys = self.compact(), self.census.keys
        positions = _positions(rows.keys, keys, build_index(keys, len(keys)))
        columns = [(name, int(kind)) for name, kind in map(self.column, keys.tolist())]
        return SavedTable(columns, self.widths, positions, rows.values)

    @classmethod
    def from_record(cls, saved: object) -> Self:
        record = recast(saved, SavedTable)
        columns = tuple(Column(name, Kind(kind)) for name, kind in record.columns)
        widths, positions, values = record.widths, record.positions, record.values
        require(
            widths.ndim == 1
            and ((widths >= 0) & (widths <= values.size)).all()
            and positions.shape == values.shape == (widths.sum(),)
            and ((positions >= 0) & (positions < len(columns))).all()
            and np.isfinite(values).all(),
            "a table is out of shape",
        )
        return cls(_names_of(columns), spans_of(widths), keys_of(columns)[positions], values)


@kernel
def spans_of(widths: Ints) -> Ints:
    """Of rows whose cells lie one after another."""
    spans, end = np.empty((len(widths), 2), np.int64), 0
    for row, width in enumerate(widths):
        spans[row, 0], spans[row, 1], end = end, end + width, end + width
    return spans


@kernel
def count_cells(spans: Ints) -> int:
    total = 0
    for row in range(len(spans)):
        total += spans[row, 1] - spans[row, 0]
    return total


def empty_table(n_rows: int = 0) -> Table:
    return Table({}, np.zeros((n_rows, 2), np.int64), np.empty(0, np.int64), np.empty(0))


def concatenate(tables: Sequence[Table]) -> Table:
    if len(tables) < 2:
        return tables[0] if tables else empty_table()
    distinct = list({id(table.names): table.names for table in tables}.values())
    names = distinct[0]
    if len(distinct) > 1:
        names = {key: name for each in distinct for key, name in each.items()}
    return _packed(tables, names)


def _names_of(columns: Columns) -> dict[int, str]:
    return {field_key(column.name): column.name for column in columns}


def _packed(tables: Sequence[Table], names: Mapping[int, str]) -> Table:
    spans = np.concatenate([table.spans for table in tables])
    widths, keys = spans[:, 1] - spans[:, 0], [table.keys for table in tables]
    if {len(table.spans) for table in tables} == {1} and list(map(len, keys)) == widths.tolist():
        # Rows that were read one by one.
        values = np.concatenate([table.values for table in tables])
        return Table(names, spans_of(widths), np.concatenate(keys), values)
    size, row = widths.sum(), 0
    packed = Table(names, spans_of(widths), np.empty(size, np.int64), np.empty(size))
    for table in filter(len, tables):
        table.copy_cells(packed.keys, packed.values, packed.spans[row, 0])
        row += len(table)
    return packed


@kernel
def _from_columns(columns: Ints, matrix: Doubles, order: Ints) -> tuple[Ints, Ints, Doubles]:
    spans, n = np.empty((matrix.shape[1], 2), np.int64), np.uint64(0)
    keys, values = np.empty(matrix.size, np.int64), np.empty(matrix.size)
    for row in range(len(spans)):
        spans[row, 0] = n
        for at in range(len(columns)):
            value = matrix[np.uint64(order[at]), row]
            keys[n], values[n] = columns[at], value
            n += np.uint64(np.isfinite(value))
        spans[row, 1] = n
    return spans, keys[:n], values[:n]


@kernel
def to_matrix(spans: Ints, keys: Ints, values: Doubles, wanted: Ints, index: Ints) -> Doubles:
    out = np.full((len(spans), len(wanted)), np.nan)
    for row in range(len(spans)):
        at = -1
        for cell in range(spans[row, 0], spans[row, 1]):
            at += 1  # most often the next column, which saves a search
            if at == len(wanted) or wanted[at] != keys[cell]:
                at = index[probe(index, wanted, keys[cell])]
            if at >= 0:
                out[row, at] = values[cell]
    return out


@kernel
def _copy_cells(
    spans: Ints, keys: Ints, values: Doubles, to_keys: Ints, to_values: Doubles, end: int
) -> Ints:
    moved = np.empty_like(spans)
    for row in range(len(spans)):
        # Unsigned, so that the compiler need not allow for negative indices.
        source, target = np.uint64(spans[row, 0]), np.uint64(end)
        for at in range(np.uint64(spans[row, 1] - spans[row, 0])):
            to_keys[target + at], to_values[target + at] = keys[source + at], values[source + at]
        moved[row, 0] = end
        end = moved[row, 1] = end + spans[row, 1] - spans[row, 0]
    return moved


@kernel
def _count(spans: Ints, keys: Ints, values: Doubles, limit: int) -> tuple[Ints, Ints, Ints]:
    limit = min(limit, count_cells(spans))
    index, n = empty_index(limit), 0
    found, counts = np.empty(limit, np.int64), np.zeros((2, limit), np.int64)
    for row in range(len(spans)):
        at = -1
        for cell in range(spans[row, 0], spans[row, 1]):
            at += 1
            if at == n or found[at] != keys[cell]:
                place = probe(index, found, keys[cell])
                if index[place] < 0:
                    index[place], found[n], n = n, keys[cell], n + 1
                at = index[place]
            counts[0, at] += 1
            counts[1, at] += values[cell] != 0
    return found[:n], counts[0, :n], counts[1, :n]


@kernel
def _positions(keys: Ints, columns: Ints, index: Ints) -> ShortInts:
    out = np.empty(len(keys), np.int32)
    for cell in range(len(keys)):
        out[cell] = index[probe(index, columns, keys[cell])]
    return out

"""Dictionaries and data frames become tables. Both give the same table for the same rows."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, starmap
from operator import itemgetter
from struct import Struct
from struct import error as StructError
from typing import Any, TypeAlias

import numpy as np

from ketflow.arrays import Doubles
from ketflow.data.frames import Frame, frame_kind
from ketflow.data.table import MAX_FEATURES, SPARSE, Column, Columns, Table, empty_table
from ketflow.data.values import read_cell
from ketflow.errors import InputError

Row = Mapping[Any, Any]
RowsLike: TypeAlias = Frame | Sequence[Row] | Table | Sequence[Table]

_ROWS_PER_TABLE = 1024
_ROWS_PER_SPARSE_TABLE = 32
_CELLS_PER_TABLE = 1 << 15


def read_row(row: Row) -> Table:
    """One row as a table."""
    if type(row) is not dict and not isinstance(row, Mapping):
        raise InputError(f"a row is a dict of features, not a {type(row).__name__}")
    if len(row) > 1:
        columns, cells_of, pack = _numeric_layout(tuple(row))
        cells = cells_of(row)
        try:
            values = np.ndarray((1, len(cells)), np.float64, bytearray(pack(*cells)))
        except (StructError, OverflowError):
            pass  # text or None among the cells
        else:
            is_finite = math.isfinite(math.hypot(*cells))  # for one row, quicker than numpy
            return Table(columns, values if is_finite else _drop_infinities(values))
    found = _read_cells(row)
    order = sorted(found)
    return Table(_as_columns(tuple(order)), np.array([[found[column] for column in order]]))


def read_rows(rows: RowsLike) -> list[Table]:
    """The rows in order, as tables with sorted columns. Bad input raises before any is used."""
    if isinstance(rows, Table):
        return [rows]
    if not isinstance(rows, Sequence):
        return [_read_frame(rows)]
    items: Sequence[Any] = rows
    kinds = set(map(type, items))
    if kinds == {Table}:
        return list(items)
    for kind in kinds:
        if not issubclass(kind, Mapping):
            raise InputError(f"a row is a dict of features, not a {kind.__name__}")
    starts = range(0, len(items), _ROWS_PER_TABLE)
    return [table for at in starts for table in _read_mappings(items[at : at + _ROWS_PER_TABLE])]


class TableBuilder:
    """Packs rows into tables as they come, since a cell in a dict takes twenty times the room."""

    def __init__(self) -> None:
        self._tables: list[Table] = []
        self._rows: list[Row] = []
        self._n_cells = 0

    def append(self, row: Row) -> None:
        self._rows.append(row)
        self._n_cells += len(row)
        if self._n_cells >= _CELLS_PER_TABLE:
            self.tables()

    def tables(self) -> list[Table]:
        self._tables += read_rows(self._rows)
        self._rows, self._n_cells = [], 0
        return self._tables


def _read_mappings(rows: Sequence[Row]) -> Iterator[Table]:
    if len(rows) == 1:
        yield read_row(rows[0])
        return
    if (table := _read_uniform(rows)) is not None:
        yield table
        return
    keys = set().union(*rows)
    is_sparse = len(keys) * len(rows) > SPARSE * sum(map(len, rows))
    if len(keys) > MAX_FEATURES or (is_sparse and len(rows) > _ROWS_PER_SPARSE_TABLE):
        # Rows with few keys in common would make one table grow with the square of their count.
        yield from _read_mappings(rows[: len(rows) // 2])
        yield from _read_mappings(rows[len(rows) // 2 :])
    elif is_sparse:
        yield _read_sparse(rows)
    else:
        found: dict[Column, Doubles] = {}
        for key in keys:
            found |= _read_column(_name(key), [row.get(key, math.nan) for row in rows])
        yield _assemble(found, len(rows))


def _read_uniform(rows: Sequence[Row]) -> Table | None:
    """The usual case, quickly: plain dictionaries of numbers that all have the same keys."""
    width = len(rows[0])
    if width < 2 or set(map(len, rows)) != {width} or set(map(type, rows)) != {dict}:
        return None
    columns, cells_of, pack = _numeric_layout(tuple(rows[0]))
    try:
        cells = bytearray().join(starmap(pack, map(cells_of, rows)))
    except (KeyError, StructError, OverflowError):
        return None
    return Table(columns, _drop_infinities(np.frombuffer(cells).reshape(len(rows), width)))


def _read_sparse(rows: Sequence[Row]) -> Table:
    found = [_read_cells(row) for row in rows]
    position = {pair: at for at, pair in enumerate(sorted(set().union(*found)))}
    values = np.full((len(rows), len(position)), np.nan)
    for out, cells in zip(values, found, strict=True):
        out[[position[pair] for pair in cells]] = list(cells.values())
    return Table(tuple(map(Column._make, position)), values)


def _read_cells(row: Row) -> dict[tuple[str, bool], float]:
    _check_width(len(row))
    found = {}
    for key, value in row.items():
        if type(value) is float and math.isfinite(value):
            found[_name(key), False] = value
        elif not math.isnan((cell := read_cell(key, value))[0]):
            found[_name(key), cell[1]] = cell[0]
    return found


def _read_frame(frame: Any) -> Table:
    kind = frame_kind(frame)
    if not kind or not hasattr(frame, "columns"):
        raise InputError(
            f"rows are a pandas or polars frame or a list of dicts, not a {type(frame).__name__}"
        )
    names = tuple(frame.columns.tolist() if kind == "pandas" else frame.columns)
    columns, order = _sorted_columns(names)
    # polars would turn dates into numbers here; pandas gives objects unless all are numbers.
    if kind == "pandas" or all(map(_is_plain_number, set(frame.dtypes))):
        values = frame.to_numpy()
        if values.dtype.kind in "fiu":
            picked = np.ascontiguousarray(values.T[order].T, np.float64)
            return Table(columns, _drop_infinities(picked))
    found: dict[Column, Doubles] = {}
    for series in (each for _, each in frame.items()) if kind == "pandas" else frame:
        name = _name(series.name)
        if kind == "pandas" or _is_plain_number(series.dtype):
            cells = series.to_numpy()
            if cells.dtype.kind in "fiub":
                found[Column(name, False)] = cells.astype(np.float64)
                continue
        found |= _read_column(name, series.to_list())
    return _assemble(found, len(frame))


def _is_plain_number(polars_type: Any) -> bool:
    return polars_type.is_numeric() and not str(polars_type).endswith("128")  # numpy has no such


def _read_column(name: str, cells: list[Any]) -> dict[Column, Doubles]:
    try:
        return {Column(name, False): np.frombuffer(array("d", cells))}
    except (TypeError, OverflowError):
        numbers, kinds = zip(*(read_cell(name, cell) for cell in cells), strict=True)
    values, is_category = np.array(numbers), np.array(kinds)
    split = {
        Column(name, False): np.where(is_category, np.nan, values),
        Column(name, True): np.where(is_category, values, np.nan),
    }
    return {column: part for column, part in split.items() if not np.isnan(part).all()}


def _assemble(found: dict[Column, Doubles], n_rows: int) -> Table:
    if not found:
        return empty_table(n_rows)
    columns = tuple(sorted(found))
    return Table(columns, _drop_infinities(np.column_stack([found[each] for each in columns])))


def _name(key: Hashable) -> str:
    """The key as text that can be saved, which half of a surrogate pair cannot."""
    name = str(key)
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def _drop_infinities(values: Doubles) -> Doubles:
    values[np.isinf(values)] = np.nan
    return values


def _check_width(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(f"a row has {n_features} features; the limit is {MAX_FEATURES}")


@lru_cache(maxsize=32)
def _sorted_columns(keys: tuple[Hashable, ...]) -> tuple[Columns, list[int]]:
    _check_width(len(keys))
    order = sorted(range(len(keys)), key=lambda index: _name(keys[index]))
    for before, after in pairwise(_name(keys[index]) for index in order):
        if before == after:
            raise InputError(f"two features are called {before!r}")
    return tuple(Column(_name(keys[index]), False) for index in order), order


@lru_cache(maxsize=32)
def _numeric_layout(
    keys: tuple[Hashable, ...],
) -> tuple[Columns, Callable[[Row], Any], Callable[..., bytes]]:
    columns, order = _sorted_columns(keys)
    return columns, itemgetter(*(keys[index] for index in order)), Struct(f"{len(keys)}d").pack


@lru_cache(maxsize=32)
def _as_columns(pairs: tuple[tuple[str, bool], ...]) -> Columns:
    return tuple(Column(*pair) for pair in pairs)

"""Dictionaries and data frames become tables. Both give the same table for the same rows."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ketflow.arrays import Doubles
from ketflow.data.table import MAX_FEATURES, Column, Columns, Table, empty_table
from ketflow.data.values import read_cell
from ketflow.errors import InputError

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame

Row = Mapping[Any, Any]
Rows: TypeAlias = "IntoDataFrame | Sequence[Row] | Table"

_ROWS_PER_TABLE = 1024


def read_row(row: Row) -> Table:
    """One row as a table."""
    if len(row) > 1:
        columns, cells_of = _numeric_layout(tuple(row))
        try:
            cells = array("d", cells_of(row))
        except (TypeError, OverflowError):
            pass  # text or None among the cells
        else:
            if math.isfinite(sum(cells)):
                return Table(columns, np.ndarray((1, len(cells)), np.float64, cells))
    found = {}
    for key, value in row.items():
        number, is_category = read_cell(key, value)
        if not math.isnan(number):
            found[str(key), is_category] = number
    order = sorted(found)
    return Table(_as_columns(tuple(order)), np.array([[found[column] for column in order]]))


def read_rows(rows: Rows) -> list[Table]:
    """The rows in order, as tables with sorted columns. Bad input raises before any is used."""
    if isinstance(rows, Table):
        return [rows]
    if not isinstance(rows, Sequence):
        return [_read_frame(rows)]
    starts = range(0, len(rows), _ROWS_PER_TABLE)
    return [table for at in starts for table in _read_mappings(rows[at : at + _ROWS_PER_TABLE])]


def _read_mappings(rows: Sequence[Row]) -> Iterator[Table]:
    if len(rows) == 1:
        yield read_row(rows[0])
        return
    keys = set().union(*rows)
    if len(keys) > MAX_FEATURES:
        # Rows with few keys in common would make one table grow with the square of their count.
        yield from _read_mappings(rows[: len(rows) // 2])
        yield from _read_mappings(rows[len(rows) // 2 :])
        return
    if len(keys) == len(rows[0]) > 1:
        columns, cells_of = _numeric_layout(tuple(rows[0]))
        try:
            cells = array("d", list(chain.from_iterable(map(cells_of, rows))))
        except (KeyError, TypeError, OverflowError):
            pass  # rows differ in their keys, or hold text or None
        else:
            yield Table(columns, _drop_infinities(np.frombuffer(cells).reshape(len(rows), -1)))
            return
    found: dict[Column, Doubles] = {}
    for key in keys:
        found |= _read_column(str(key), [row.get(key, math.nan) for row in rows])
    yield _assemble(found, len(rows))


def _read_frame(native: "IntoDataFrame") -> Table:
    import narwhals as nw

    try:
        frame = nw.from_native(native, eager_only=True)
    except TypeError:
        raise InputError(
            f"rows are a pandas or polars frame or a list of dicts, not a {type(native).__name__}"
        ) from None
    _check_width(len(frame.columns))
    schema = frame.schema
    if schema and all(dtype.is_float() or dtype.is_integer() for dtype in schema.values()):
        values = frame.to_numpy()
        if values.dtype != object:  # nullable pandas columns with gaps come out as objects
            columns, order = _sorted_columns(tuple(schema))
            picked = np.ascontiguousarray(values.take(order, axis=1), np.float64)
            return Table(columns, _drop_infinities(picked))
    found: dict[Column, Doubles] = {}
    for series in frame.iter_columns():
        name = str(series.name)
        if series.dtype.is_float() or series.dtype.is_integer():
            found[Column(name, False)] = series.cast(nw.Float64).to_numpy()
        else:
            found |= _read_column(name, series.to_list())
    return _assemble(found, len(frame))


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


def _drop_infinities(values: Doubles) -> Doubles:
    values[np.isinf(values)] = np.nan
    return values


def _check_width(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(f"a row has {n_features} features; the limit is {MAX_FEATURES}")


@lru_cache(maxsize=32)
def _sorted_columns(keys: tuple[Hashable, ...]) -> tuple[Columns, list[int]]:
    _check_width(len(keys))
    order = sorted(range(len(keys)), key=lambda index: str(keys[index]))
    return tuple(Column(str(keys[index]), False) for index in order), order


@lru_cache(maxsize=32)
def _numeric_layout(keys: tuple[Hashable, ...]) -> tuple[Columns, Callable[[Row], Any]]:
    columns, order = _sorted_columns(keys)
    return columns, itemgetter(*(keys[index] for index in order))


@lru_cache(maxsize=32)
def _as_columns(pairs: tuple[tuple[str, bool], ...]) -> Columns:
    return tuple(Column(*pair) for pair in pairs)

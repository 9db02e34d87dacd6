"""Dictionaries and data frames become tables. Both give the same table for the same rows."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import chain, pairwise, repeat, starmap
from operator import is_, itemgetter
from struct import Struct
from struct import error as StructError
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.cells import Nested, pack_numbers, pack_values, unpack
from ketflow.data.columns import MAX_FEATURES, name_order, plain_name
from ketflow.data.frames import Frame, frame_kind, frame_rows
from ketflow.data.nesting import PLAIN_NUMBERS, flatten
from ketflow.data.table import Table, empty_table
from ketflow.errors import InputError
from ketflow.hashing import field_key

Row = Mapping[Any, Any]
RowsLike: TypeAlias = Frame | Sequence[Row] | Table | Sequence[Table]

_ZEROS = ("0", "0.0", "False")
# In nanoseconds these pass for numbers, so the quick ways must not be given them.
_NUMPY_TIMES = frozenset({np.datetime64, np.timedelta64})
_NOT_NUMBERS = _NUMPY_TIMES | {str, type(None)}
_IMMUTABLE = PLAIN_NUMBERS | {str, datetime, np.float64, np.float32, np.int64}
_ROWS_PER_TABLE = 1024


class _Layout(NamedTuple):
    """What rows with the same keys share. Everything is in the order of the names."""

    labels: list[Hashable]
    """The user's own keys."""
    order: Ints
    names: dict[int, str]
    fields: Ints
    values_of: Callable[[Row], Any]
    numbers: Struct
    whole_row: Ints


_last_row: tuple[tuple[Hashable, ...], Any, tuple[Any, ...], Table] = (), None, (), empty_table()
"""Its keys, its layout, its values and its table."""


def read_row(row: Row) -> Table:
    """One row as a table. The last is kept, since a row is often predicted and then learned."""
    global _last_row
    if type(row) is not dict and not isinstance(row, Mapping):
        raise InputError(f"a row is a dict of features, not a {type(row).__name__}")
    keys, values = tuple(row), tuple(row.values())
    last_keys, layout, last_values, table = _last_row
    if keys != last_keys or not keys or type(keys[0]) is not type(last_keys[0]):
        layout = _layout(keys)
    elif all(map(is_, values, last_values)):
        return table
    kinds = set(map(type, values))
    try:
        table = _read_values(layout, values, kinds)
    except Nested:
        return read_row(flatten(row))
    if kinds <= _IMMUTABLE:
        _last_row = keys, layout, values, table
    return table


def _read_values(layout: _Layout, values: Sequence[Any], kinds: set[type]) -> Table:
    """They are in the row's own order."""
    if kinds.isdisjoint(_NOT_NUMBERS):
        try:
            numbers = np.frombuffer(layout.numbers.pack(*values)).take(layout.order)
        except (StructError, OverflowError):
            pass
        else:
            if math.isfinite(math.hypot(*values)):  # For one row, this is quicker than numpy.
                return Table(layout.names, layout.whole_row, layout.fields, numbers)
    ordered = list(map(values.__getitem__, layout.order.tolist()))
    packed = np.frombuffer(pack_values(ordered, layout.labels))
    return Table(layout.names, *unpack(packed, layout.fields, layout.whole_row[0, 1:], False))


def read_rows(rows: RowsLike) -> list[Table]:
    """The rows in order, as tables. Bad input raises before any is used."""
    if isinstance(rows, Table):
        return [rows]
    if not isinstance(rows, Sequence):
        try:
            return [_read_frame(rows)]
        except Nested:
            return read_rows(frame_rows(rows))
    items: Sequence[Any] = rows
    kinds = set(map(type, items))
    if kinds == {Table}:
        return list(items)
    for kind in kinds:
        if not issubclass(kind, Mapping):
            raise InputError(f"a row is a dict of features, not a {kind.__name__}")
    starts = range(0, len(items), _ROWS_PER_TABLE)
    return [_read_mappings(items[at : at + _ROWS_PER_TABLE], kinds == {dict}) for at in starts]


def _read_mappings(rows: Sequence[Row], are_plain: bool) -> Table:
    try:
        return _read_flat(rows, are_plain)
    except Nested:
        return _read_flat(list(map(flatten, rows)), True)


def _read_flat(rows: Sequence[Row], are_plain: bool) -> Table:
    """Only a plain dict is sure to raise `KeyError` for a key that it lacks."""
    if len(rows) == 1:
        return read_row(rows[0])
    if are_plain and set(map(len, rows)) == {len(rows[0])}:
        layout = _layout(tuple(rows[0]))
        with suppress(KeyError):
            return _read_uniform(list(map(layout.values_of, rows)), layout)
    return _read_ragged(rows)


def _read_uniform(rows: Sequence[Sequence[Any]], layout: _Layout) -> Table:
    """The usual case, quickly: the values of rows with the same keys."""
    if _NUMPY_TIMES.isdisjoint(map(type, rows[0])):
        with suppress(StructError, OverflowError):  # text or None among the values
            cells = bytearray().join(starmap(layout.numbers.pack, rows))
            matrix = np.frombuffer(cells).reshape(len(rows), len(layout.fields))
            return Table.of_matrix(layout.names, layout.fields, matrix)
    return _by_column(layout, map(_pack_column, layout.labels, zip(*rows, strict=True)), len(rows))


def _read_ragged(rows: Sequence[Row]) -> Table:
    """Their names are sorted once, since each row may have a layout of its own."""
    counts, keys = np.fromiter(map(len, rows), np.int64), list(chain.from_iterable(rows))
    distinct = set(keys)
    if not all(type(key) is str and key.isascii() for key in distinct):
        distinct = set(keys := list(map(plain_name, keys)))
    ranks = {name: rank for rank, name in enumerate(sorted(distinct, key=name_order))}
    columns = np.fromiter(map(ranks.__getitem__, keys), np.int64, len(keys))
    row_of = np.arange(len(rows)).repeat(counts)
    order = (places := row_of * len(ranks) + columns).argsort(kind="stable")
    for bad in (*np.flatnonzero(counts > MAX_FEATURES), *row_of[1:][np.diff(places[order]) == 0]):
        _layout(tuple(rows[bad]))  # which names the cause
    values = np.fromiter(chain.from_iterable(row.values() for row in rows), object, len(keys))
    packed = np.frombuffer(_pack(values[order].tolist(), map(keys.__getitem__, order)))
    fields = np.fromiter(map(field_key, ranks), np.int64)
    names = dict(zip(fields.tolist(), ranks, strict=True))
    return Table(names, *unpack(packed, fields[columns[order]], counts, False))


def _read_frame(frame: Any) -> Table:
    kind = frame_kind(frame)
    if not kind or not hasattr(frame, "columns"):
        raise InputError(
            f"rows are a pandas or polars frame or a list of dicts, not a {type(frame).__name__}"
        )
    layout = _layout(tuple(frame.columns.tolist() if kind == "pandas" else frame.columns))
    if kind == "pandas":
        return _read_pandas(frame, layout)
    if all(map(_is_plain_number, set(frame.dtypes))) and frame.width:
        return Table.of_matrix(layout.names, layout.fields, frame.to_numpy(), layout.order)
    columns = frame.get_columns()
    packed = (
        pack_numbers(series.to_numpy())
        if _is_plain_number(series.dtype)
        else _pack_column(series.name, _polars_values(series))
        for series in map(columns.__getitem__, layout.order.tolist())
    )
    return _by_column(layout, packed, len(frame))


def _read_pandas(frame: Any, layout: _Layout) -> Table:
    # One call for the whole frame: taking out each column costs more than reading its cells.
    values = frame.to_numpy()
    if values.dtype.kind != "f" or not values.all():
        values = _as_stored(frame, values)
    if values.dtype.kind != "O":
        return Table.of_matrix(layout.names, layout.fields, values, layout.order)
    columns = values.T[layout.order].tolist()
    return _by_column(layout, map(_pack_column, layout.labels, columns), len(frame))


def _as_stored(frame: Any, values: Any) -> Any:
    """What `to_numpy` gave, mended where it has cast times, gaps or a sparse column's zeros."""
    types = frame.dtypes.tolist()
    if values.dtype.kind in "fiubO" and all(map(isinstance, types, repeat(np.dtype))):
        return values
    is_sparse = np.array([str(getattr(each, "fill_value", "")) in _ZEROS for each in types], bool)
    # A cast to whole numbers would make a value of what is missing.
    if values.dtype.kind not in "fiubO" or (values.dtype.kind in "iub" and not is_sparse.all()):
        values = frame.astype(object).to_numpy()
    if is_sparse.any():
        # A sparse column's zeros are absent, as they are from the dictionaries of BagOfWords.
        values = values.astype(object if values.dtype.kind == "O" else np.float64)
        values[:, is_sparse] = np.where(values[:, is_sparse] == 0, np.nan, values[:, is_sparse])
    return values


def _polars_values(series: Any) -> list[Any]:
    try:
        return list(series.to_list())
    except (ValueError, OverflowError) as error:  # such as a year past 9999
        raise InputError(f"feature {series.name!r} holds a value out of range: {error}") from None


def _is_plain_number(polars_type: Any) -> bool:
    """Of a type that numpy has too."""
    return (polars_type.is_integer() or polars_type.is_float()) and "128" not in str(polars_type)


def _pack_column(name: Hashable, values: Sequence[Any]) -> bytes:
    return _pack(values, repeat(name))


def _pack(values: Sequence[Any], names: Iterable[Hashable]) -> bytes:
    kinds = set(map(type, values))
    with suppress(TypeError, OverflowError, ValueError):
        if type(None) in kinds and kinds <= PLAIN_NUMBERS:
            return pack_numbers(np.array(values, np.float64))
        if _NUMPY_TIMES.isdisjoint(kinds):
            return pack_numbers(np.frombuffer(array("d", values)))
    return pack_values(values, names)


def _by_column(layout: _Layout, columns: Iterator[bytes], n_rows: int) -> Table:
    packed, counts = np.frombuffer(b"".join(columns)), np.full(n_rows, len(layout.fields))
    return Table(layout.names, *unpack(packed, layout.fields, counts, True))


def _layout(keys: tuple[Hashable, ...]) -> _Layout:
    # 1, 1.0 and True are one key to a cache, but three names.
    return _typed_layout(keys, type(keys[0]) if keys else str)


@lru_cache(maxsize=64)
def _typed_layout(keys: tuple[Hashable, ...], _: type) -> _Layout:
    if len(keys) > MAX_FEATURES:
        raise InputError(f"a row has {len(keys)} features; the limit is {MAX_FEATURES}")
    spelled = list(map(plain_name, keys))
    order = sorted(range(len(keys)), key=lambda at: name_order(spelled[at]))
    for before, after in pairwise(order):
        if spelled[before] == spelled[after]:
            raise InputError(f"two features are called {spelled[before]!r}")
    labels = [keys[at] for at in order]
    names = {field_key(spelled[at]): spelled[at] for at in order}
    values_of = itemgetter(*labels) if len(keys) > 1 else lambda row: [row[key] for key in keys]
    fields, numbers = np.array(list(names), np.int64), Struct(f"{len(keys)}d")
    whole_row = np.array([[0, len(keys)]])
    return _Layout(labels, np.array(order, np.int64), names, fields, values_of, numbers, whole_row)

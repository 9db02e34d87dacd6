"""Parquet files, whose columns already have types."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from ketflow.errors import InputError
from ketflow_services.classifier.events import Features
from ketflow_services.classifier.names import quoted
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.ids_and_labels import IdLabelReader
from ketflow_services.files.nested_columns import Leaf, NestedColumns, scalar_type, unreadable
from ketflow_services.files.notes import NEARLY_A_NUMBER, Notes
from ketflow_services.files.numbers import count_wordy
from ketflow_services.files.read_options import ReadOptions

_CELLS_PER_BATCH = 2**18
_CELLS_PER_READ = 2**23
_SAMPLE_ROWS = 1024
_PANDAS_INDEX = "__index_level_0__"


def read_parquet(path: Path, options: ReadOptions, notes: Notes) -> Iterator[TableBatch]:
    try:
        yield from _read(pl.scan_parquet(path.resolve(), glob=False), options, notes)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"the Parquet file is damaged or cut short ({reason})") from None


def _read(table: pl.LazyFrame, options: ReadOptions, notes: Notes) -> Iterator[TableBatch]:
    columns = NestedColumns(table.collect_schema(), options, notes)
    roles, leaves = columns.roles, columns.leaves
    features = {at: name for at, name in roles.features.items() if name != _PANDAS_INDEX}
    wanted = {str(at): _as_feature(leaves[at], columns) for at in features}
    wanted |= {str(at): _plain(leaves[at]) for at in (roles.label, roles.id) if at is not None}
    has_lists = any(leaves[at].dtype.is_nested() for at in features)
    n_rows = table.select(pl.len()).collect().item()
    table, width = table.select(**wanted), len(wanted)
    if has_lists and n_rows:
        sample = table.head(_SAMPLE_ROWS).collect()
        width = max(width, int(sample.estimated_size()) // 8 // len(sample))
    reader = IdLabelReader(options, notes, is_typed=True)
    feature_names = list(roles.features.values())
    types = {feature_names[at]: kind for at, kind in roles.types.items()}
    first = 0
    for frame in _frames(table, n_rows, width):
        values = frame[:, : len(features)]
        values.columns = list(features.values())
        if not first:
            undeclared = [each for each in values if types.get(each.name, "number") == "number"]
            _note_numbers_in_text(undeclared, notes)
        rows, fault = _flattened(values, columns, first) if has_lists else (values, None)
        frame = frame[: len(rows)] if fault else frame
        ids, labels = (None if at is None else frame[str(at)] for at in (roles.id, roles.label))
        numbers, first = range(first + 1, first + len(frame) + 1), first + len(frame)
        yield from reader.batch(rows, ids, labels, numbers, done=first / n_rows, types=types)
        if fault:
            raise fault


def _flattened(
    frame: pl.DataFrame, columns: NestedColumns, first: int
) -> tuple[Features, InputError | None]:
    """The rows before the first bad one, and what is wrong with that."""
    rows = []
    for row in frame.iter_rows(named=True):
        try:
            rows.append(columns.flatten(row))
        except InputError as error:
            return rows, InputError(f"row {first + len(rows) + 1}: {error}")
    return rows, None


def _note_numbers_in_text(features: list[pl.Series], notes: Notes) -> None:
    """Text stays as the file typed it, but a conversion from CSV may have left numbers in it."""
    for text in (each for each in features if each.dtype == pl.String):
        if 2 * count_wordy(text) > text.count():
            continue
        is_plain = text.str.strip_chars().cast(pl.Float64, strict=False).is_not_null()
        for cell in text.filter(text.str.contains(NEARLY_A_NUMBER) & ~is_plain).head(1):
            message = f"column {quoted(text.name)} is text, so {quoted(cell)} is read as a category"
            notes.add(text.name, message)


def _frames(table: pl.LazyFrame, n_rows: int, width: int) -> Iterator[pl.DataFrame]:
    """Slices keep memory bounded however slowly the rows are taken."""
    step, size = max(1, _CELLS_PER_READ // width), max(1, _CELLS_PER_BATCH // width)
    for start in range(0, n_rows, step):
        yield from table.slice(start, step).collect().iter_slices(size)


def _plain(leaf: Leaf) -> pl.Expr:
    """The column as booleans, numbers or text."""
    path, values, dtype = leaf
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise unreadable(path, dtype)
    if dtype == pl.Duration:
        return values.dt.total_seconds(fractional=True)
    if dtype == pl.Time:  # as Python writes it, since a time of day is also a category
        return values.dt.to_string("%T%.6f").str.strip_suffix(".000000")
    return values.cast(scalar_type(dtype))


def _as_feature(leaf: Leaf, columns: NestedColumns) -> pl.Expr:
    if leaf.dtype.is_nested():
        return leaf.values.cast(columns.plain_type(leaf.path, leaf.dtype))
    # A Float32 written as JSON would come back as another double.
    is_number = leaf.dtype.is_numeric() or leaf.dtype == pl.Boolean
    return _plain(leaf).cast(pl.Float64) if is_number else _plain(leaf)

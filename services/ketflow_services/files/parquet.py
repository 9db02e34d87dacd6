"""Parquet files, whose columns already have types."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from ketflow.errors import InputError
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.columns import assign_roles
from ketflow_services.files.ids_and_labels import IdLabelReader
from ketflow_services.files.notes import NEARLY_A_NUMBER, Notes, quoted
from ketflow_services.files.numbers import count_wordy
from ketflow_services.files.read_options import ReadOptions

_CELLS_PER_BATCH = 2**18
_CELLS_PER_READ = 2**23
_PANDAS_INDEX = "__index_level_0__"


def read_parquet(path: Path, options: ReadOptions, notes: Notes) -> Iterator[TableBatch]:
    try:
        yield from _read(pl.scan_parquet(path.resolve(), glob=False), options, notes)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"the Parquet file is damaged or cut short ({reason})") from None


def _read(table: pl.LazyFrame, options: ReadOptions, notes: Notes) -> Iterator[TableBatch]:
    schema = table.collect_schema()
    names, types = schema.names(), schema.dtypes()
    roles = assign_roles(names, options, notes)
    features = {at: name for at, name in roles.features.items() if name != _PANDAS_INDEX}
    columns = [_as_feature(_plain(at, names[at], types[at]), types[at]) for at in features]
    extras = [_plain(at, names[at], types[at]) for at in (roles.label, roles.id) if at is not None]
    n_rows = table.select(pl.len()).collect().item()
    reader = IdLabelReader(options, notes, is_typed=True)
    feature_names = list(roles.features.values())
    declared = [feature_names[at] for at, kind in roles.types.items() if kind != "number"]
    first = 0
    for frame in _frames(table.select(*columns, *extras), n_rows, len(columns) + len(extras)):
        rows = range(first + 1, first + len(frame) + 1)
        ids, labels = (None if at is None else frame[names[at]] for at in (roles.id, roles.label))
        row_ids, row_labels, error = reader.read(ids, labels, rows)
        values = frame[:, : len(features)]
        values.columns = list(features.values())
        if not first:
            _note_numbers_in_text([each for each in values if each.name not in declared], notes)
        first += len(frame)
        if row_ids:
            batch = TableBatch(values, row_ids, row_labels, rows, first / n_rows)
            yield batch.slice(0, len(row_ids))
        if error:
            raise error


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
    step = _CELLS_PER_READ // width
    for start in range(0, n_rows, step):
        yield from table.slice(start, step).collect().iter_slices(_CELLS_PER_BATCH // width)


def _plain(at: int, name: str, dtype: pl.DataType) -> pl.Expr:
    """The column as booleans, numbers or text."""
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"column {quoted(name)} holds {dtype.base_type()} values, not numbers, booleans or "
            "text; --ignore it"
        )
    if dtype == pl.Duration:
        return pl.nth(at).dt.total_seconds(fractional=True)
    if dtype == pl.Time:  # as Python writes it, since a time of day is also a category
        return pl.nth(at).dt.to_string("%T%.6f").str.strip_suffix(".000000")
    if isinstance(dtype, pl.Decimal):
        # Databases export whole numbers so, and a long id does not fit in a double.
        return pl.nth(at).cast(pl.Float64 if dtype.scale else pl.Int128)
    return pl.nth(at) if dtype.is_numeric() or dtype == pl.Boolean else pl.nth(at).cast(pl.String)


def _as_feature(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    # A Float32 written as JSON would come back as another double.
    is_number = dtype.is_numeric() or dtype == pl.Boolean
    return column.cast(pl.Float64) if is_number else column

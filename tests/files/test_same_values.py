"""A value gives the same cells in a dictionary, a frame, an event, a CSV file and Parquet."""

import csv
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow.data.columns import Kind
from ketflow.data.fields import Fields
from ketflow.data.rows import read_rows
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches

ROME = ZoneInfo("Europe/Rome")
MOMENTS = st.datetimes(datetime(1970, 1, 1), datetime(2090, 1, 1))
WORDS = st.sampled_from(["Udine", "new york", "007", "12", "NA", "退款 ok", 'say "hi", twice'])
COLUMNS = {
    "date": (MOMENTS.map(datetime.date), pl.Date),
    "time of day": (st.times(), pl.Time),
    "microseconds": (MOMENTS, pl.Datetime("us")),
    "nanoseconds": (MOMENTS, pl.Datetime("ns")),
    "utc": (MOMENTS.map(lambda at: at.replace(tzinfo=UTC)), pl.Datetime("us", "UTC")),
    "zone": (
        MOMENTS.map(lambda at: at.replace(tzinfo=UTC).astimezone(ROME)),
        pl.Datetime("us", "Europe/Rome"),
    ),
    "text": (WORDS, pl.String),
    "categorical": (WORDS, pl.Categorical),
    "whole": (st.integers(-(2**63), 2**63 - 1), pl.Int64),
    "unsigned": (st.integers(2**53, 2**64 - 1), pl.UInt64),
    "huge": (st.integers(2**64, 10**30), pl.Decimal(38, 0)),
    "decimal": (st.decimals(-(10**9), 10**9, places=4), pl.Decimal(20, 4)),
    "boolean": (st.booleans(), pl.Boolean),
}


def cells(rows, fields):
    """Each row's cells. A time's own text is an alias, which only a migrated model can know."""
    found = []
    for table in map(Fields(fields).apply, read_rows(rows)):
        for start, stop in table.spans:
            pairs = zip(table.keys[start:stop].tolist(), table.values[start:stop], strict=True)
            row = [(table.column(key).kind, value) for key, value in pairs]
            is_time = any(kind == Kind.TIME for kind, _ in row)
            found.append([cell for cell in row if not (is_time and cell[0] == Kind.ALIAS)])
    return found


@pytest.mark.parametrize("column", COLUMNS)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.data())
def test_every_form_gives_the_same_cells(tmp_path_factory, column, data):
    strategy, dtype = COLUMNS[column]
    values = data.draw(st.lists(strategy | st.none(), min_size=2, max_size=5))
    # A declared category is the text as written, and each form has its own for a timestamp.
    declared = [{"x": "time"}] + [{"x": "category"}] * (dtype != pl.Datetime)
    fields = data.draw(st.sampled_from([{}, *declared]))
    folder, rows = tmp_path_factory.getbasetemp(), [{"x": value} for value in values]
    frame = pl.DataFrame(rows, {"x": dtype})
    frame.write_parquet(folder / "same.parquet")
    with (folder / "same.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("x", "label"), *((value, "a") for value in values)])

    forms = {
        "polars": frame,
        "pandas": pd.DataFrame(rows, dtype=object if dtype.is_numeric() else None),
        "events": msgspec.json.decode(msgspec.json.encode(rows)),
    }
    for name in ("same.csv", "same.parquet"):
        (batch,) = read_batches(folder / name, ReadOptions(fields=fields))
        forms[name] = batch.features
        forms[f"{name}, sent"] = [msgspec.json.decode(each)["features"] for each in batch.events()]
    expected = cells(rows, fields)
    assert {name: cells(form, fields) for name, form in forms.items()} == dict.fromkeys(
        forms, expected
    )

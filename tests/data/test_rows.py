"""Rows mean the same as dictionaries, pandas frames and polars frames."""

import datetime
import math
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ketflow.data import buffer
from ketflow.data.buffer import RowBuffer
from ketflow.data.rows import read_row, read_rows
from ketflow.data.table import interleave
from ketflow.data.values import read_cell
from ketflow.errors import InputError


def cells_of(tables):
    return [
        {column: value for column, value in zip(table.columns, row, strict=True) if value == value}
        for table in tables
        for row in table.values.tolist()
    ]


@given(
    st.lists(
        st.dictionaries(
            st.text("abcdefgh", max_size=2),
            st.one_of(st.none(), st.floats(), st.integers(), st.booleans(), st.text(max_size=3)),
        ),
        max_size=40,
    )
)
def test_a_batch_reads_as_its_rows_do(rows):
    assert cells_of(read_rows(rows)) == cells_of(map(read_row, rows))


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        [0.5, math.inf, None],
        [True, False, None],
        [True, False, True],
        ["Udine", None, "12.5"],
        [Decimal("1.5"), None, Decimal("2.5")],
        [datetime.date(2024, 1, 2), None, datetime.date(2024, 1, 3)],
    ],
)
@pytest.mark.parametrize(
    "make", [pd.DataFrame, lambda rows: pd.DataFrame(rows).convert_dtypes(), pl.DataFrame]
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_a_frame_reads_as_its_rows_do(column, make):
    rows = [{"z": cell, "a": 1.5} for cell in column]
    assert cells_of(read_rows(make(rows))) == cells_of(map(read_row, rows))


def test_reading_leaves_the_frame_alone():
    frame = pd.DataFrame({"a": [math.inf, 1.0]})
    read_rows(frame)
    assert frame["a"][0] == math.inf


def test_numeric_text_is_a_number_but_a_code_is_not():
    assert read_cell("x", " 1e3 ") == (1000.0, False)
    assert read_cell("x", "00100")[1]


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match="two features are called 'a'"):
        read_rows(pd.DataFrame(np.zeros((1, 2)), columns=["a", "a"]))


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_block_keeps_its_first_features_whatever_the_chunks(size, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_FEATURES", 4)
    rows, block = [{f"f{99 - at}": 1, "kept": at} for at in range(20)], RowBuffer(20)
    for at in range(0, 20, size):
        for table in read_rows(rows[at : at + size]):
            block.append(table)
    assert [column.name for column in block.take().columns] == ["f97", "f98", "f99", "kept"]


def test_a_counter_lacks_the_keys_that_it_does_not_hold():
    rows = [Counter("abc"), Counter("ab")]
    assert cells_of(read_rows(rows)) == cells_of(map(read_row, rows))


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(["a", "b", "cdefghijklmnopq"])), max_size=30),
    st.integers(1, 9),
)
def test_interleaved_tables_hold_the_rows_in_their_first_order(places, size):
    rows = [dict.fromkeys([*names, "all"], at) for at, (_, names) in enumerate(places)]
    from_first = np.array([side for side, _ in places], bool)
    sides = ([rows[at] for at in np.flatnonzero(mask)] for mask in (from_first, ~from_first))
    first, second = (
        [table for at in range(0, len(side), size) for table in read_rows(side[at : at + size])]
        for side in sides
    )
    merged = [
        {column.name: cell for column, cell in zip(table.columns, cells, strict=True) if cell >= 0}
        for table in interleave(first, second, from_first)
        for cells in table.values
    ]
    assert merged == rows


@pytest.mark.parametrize("place", [0, 2500, 5000])
def test_one_wide_row_does_not_widen_those_that_it_is_interleaved_with(place):
    narrow, wide = read_rows([{"a": 1, "b": 2}] * 5000), read_rows([dict.fromkeys(range(4000), 1)])
    merged = interleave(narrow, wide, np.arange(5001) != place)
    widths = [width for table in merged for width in (~np.isnan(table.values)).sum(axis=1)]
    assert widths == [2] * place + [4000] + [2] * (5000 - place)
    assert sum(table.values.size for table in merged) < 4 * sum(widths)

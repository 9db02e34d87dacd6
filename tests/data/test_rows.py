"""Rows mean the same as dictionaries, pandas frames and polars frames."""

import datetime
import math
from collections import Counter, deque
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ketflow.data.buffer import RowBuffer
from ketflow.data.fields import Fields
from ketflow.data.rows import read_row, read_rows
from ketflow.errors import InputError

NOON = datetime.datetime(2026, 1, 2, 12, tzinfo=datetime.UTC)


def cells_of(tables):
    return [
        [(table.column(key), value) for key, value in zip(keys.tolist(), values, strict=True)]
        for table in tables
        for keys, values in ((table.keys[a:b], table.values[a:b]) for a, b in table.spans)
    ]


def kinds_of(value, declared=None):
    row = Fields({"x": declared} if declared else {}).apply(read_row({"x": value}))
    return " ".join(column.kind.name.lower() for column, _ in cells_of([row])[0])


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
        [datetime.datetime(2024, 1, 2, 3, 4, 5), None, datetime.datetime(2024, 1, 3)],
        [datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC), None, None],
        [datetime.time(3, 4), None, datetime.time(23, 59, 59)],
        [datetime.timedelta(1), None, datetime.timedelta(seconds=1.5)],
        ["Please refund me", "2024-01-02", "007"],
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


@pytest.mark.parametrize(
    ("value", "declared", "kinds"),
    [
        (" 1e3 ", None, "number"),
        ("00100", None, "category digits"),
        ("00100", "number", "number"),
        ("udine", None, "category"),
        ("Udine", None, "category alias"),
        ("Udine", "text", "category word"),
        ("Udine", "number", ""),
        ("to be or not to be", None, "category word word word word"),
        ("to be or not to be", "category", "category"),
        (5411, "category", "category"),
        ("2026-01-31", None, "alias time"),
        ("2026-01-31", "category", "category"),
        ("14:30", "time", "clock"),
        ("03/04/2026", "time", "day_first month_first"),
        ("soon", "time", ""),
        (1e300, "time", ""),
    ],
)
def test_the_cells_of_a_value(value, declared, kinds):
    assert kinds_of(value, declared) == kinds


def test_a_declared_time_is_the_same_in_any_spelling():
    spellings = [
        ("time", "2026-04-03T10:00Z"),
        ("time", 1_775_210_400),
        ("time", 1_775_210_400_000),
        ("time:dmy", "03/04/2026 10:00"),
        ("time:mdy", "4/3/26 10:00 AM"),
    ]
    rows = [Fields({"at": kind}).apply(read_row({"at": value})) for kind, value in spellings]
    assert {row.values.item() for row in rows} == {1_775_210_400}


@pytest.mark.parametrize("others", [{}, {"c": 0}, {"c": 0.0}, {"c": "sms"}])
def test_a_sparse_frame_lacks_its_zeros(others):
    frame = pd.DataFrame({"a": [0, 2], "b": [1, 0]}).astype(pd.SparseDtype(int, 0))
    rows = [{"b": 1} | others, {"a": 2} | others]
    assert cells_of(read_rows(frame.assign(**others))) == cells_of(read_rows(rows))


@pytest.mark.parametrize(
    ("value", "change"),
    [
        (np.array(1.0), lambda row: row["a"].fill(2)),
        (["x"], lambda row: row["a"].append("y")),
        (NOON, lambda row: row.update(a=NOON.astimezone(datetime.timezone.max))),
        (1.0, lambda row: row.update(b=row.pop("a"))),
    ],
)
def test_a_row_that_is_changed_in_place_is_read_again(value, change):
    row = {"a": value}
    before = cells_of([read_row(row)])
    change(row)
    assert cells_of([read_row(row)]) != before


def test_a_gap_in_a_categorical_of_whole_numbers_is_missing():
    frame = pd.DataFrame({"a": [1, 2], "b": pd.Categorical([1, None])})
    assert cells_of(read_rows(frame)) == cells_of(read_rows([{"a": 1, "b": 1}, {"a": 2}]))


@pytest.mark.parametrize("others", [[], [{"a": 1, "b": 2}], [{"c": 1}]])
def test_numpy_times_in_nanoseconds_are_not_plain_numbers(others):
    row = {"a": np.datetime64("2026-01-31T10:00", "ns"), "b": np.timedelta64(5 * 10**9, "ns")}
    assert [value for _, value in cells_of(read_rows([row, *others]))[0][1:]] == [1_769_853_600, 5]


def test_equal_keys_of_other_types_have_their_own_names():
    assert [read_row({key: 1}).columns[0].name for key in (1.0, 1)] == ["1.0", "1"]


@pytest.mark.parametrize("value", [bytearray(1), deque([1])])
@pytest.mark.parametrize("others", [[], [{"a": 1, "z": 2}], [{"c": 1}]])
def test_a_value_of_no_known_shape_is_refused_by_its_name(value, others):
    with pytest.raises(InputError, match="feature 'z' holds a"):
        read_rows([{"a": 1, "z": value}, *others])


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match="two features are called 'a'"):
        read_rows(pd.DataFrame(np.zeros((1, 2)), columns=["a", "a"]))


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_block_is_the_same_whatever_the_chunks(size):
    rows, block = [{f"f{99 - at}": 1, "kept": at} for at in range(20)], RowBuffer(20)
    for at in range(0, 20, size):
        block.append(*read_rows(rows[at : at + size]))
    assert cells_of([block.take()]) == cells_of(map(read_row, rows))


def test_a_counter_lacks_the_keys_that_it_does_not_hold():
    rows = [Counter("abc"), Counter("ab")]
    assert cells_of(read_rows(rows)) == cells_of(map(read_row, rows))


@given(
    st.lists(
        st.dictionaries(st.sampled_from([1, True, 2.5, "a", "B", "é", "\ud800"]), st.integers(0, 9))
    )
)
def test_rows_with_keys_of_their_own_read_as_each_does_alone(rows):
    rows = [{"z": 1} | row for row in rows] + [{}]
    each_named = [{str(key): value for key, value in row.items()} for row in rows]
    assert cells_of(read_rows(rows)) == cells_of(map(read_row, each_named))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({1: 0, "1": 0}, "called '1'"),
        (dict.fromkeys(range(8193), 1), "8193"),
        ({"b": bytearray()}, "'b'"),
    ],
)
def test_a_bad_row_among_rows_with_other_keys_is_named(row, cause):
    with pytest.raises(InputError, match=cause):
        read_rows([{"1": 1}, {"z": 1, "a": 2, "c": 3}, row, {}])


def test_rows_with_no_key_in_common_take_room_only_for_their_cells():
    tables = read_rows([{f"word{at}": 1, f"other{at}": 2} for at in range(20_000)])
    assert sum(table.values.size for table in tables) == 40_000

"""Dates whose day and month are both in digits, and columns whose type is declared."""

import gzip
import os
import threading
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow.data.times import read_time
from ketflow.errors import InputError
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches

MARCH, APRIL = datetime(2026, 3, 4), datetime(2026, 4, 3)
EITHER = (APRIL, MARCH)


def table(*cells):
    return "at,label\n" + "".join(f"{cell},a\n" for cell in cells)


def times(rows, name="at"):
    return [read_time(row["features"][name]) for row in rows]


def through_a_pipe(folder, text, chunk_bytes=2**20):
    pipe = folder / "pipe"
    pipe.unlink(missing_ok=True)
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_text, args=[text])
    writer.start()
    batches = list(read_batches(pipe, ReadOptions(), chunk_bytes=chunk_bytes))
    writer.join()
    return [read_time(cell) for batch in batches for cell in batch.features["at"]]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 10**6), max_size=8),
    st.sampled_from(["%d/%m/%Y %H:%M", "%-m/%-d/%Y %-I:%M %p", "%d-%m-%Y %H:%M", "%m/%d/%y %H:%M"]),
    st.integers(1, 60),
)
def test_any_settled_spelling_gives_the_true_times(tmp_path_factory, minutes, spelling, size):
    truths = [MARCH + timedelta(minutes=each) for each in minutes] + [datetime(2026, 1, 31)]
    text, folder = (
        table(*(each.strftime(spelling) for each in truths)),
        tmp_path_factory.getbasetemp(),
    )
    (folder / "dates.csv").write_text(text)
    batches = read_batches(folder / "dates.csv", ReadOptions(), chunk_bytes=size)
    from_file = [read_time(cell) for batch in batches for cell in batch.features["at"]]
    assert from_file == through_a_pipe(folder, text, size) == [(each,) for each in truths]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_is_searched_to_its_end(read, pack):
    rows = read(pack(table(*["03/04/2026"] * 3000, "03/13/2026").encode()), chunk_bytes=5000)
    assert set(times(rows[:-1])) == {(MARCH,)}


@pytest.mark.parametrize("chunk_bytes", [700, 2**20])
@pytest.mark.parametrize(("n_rows", "expected"), [(1000, (APRIL,)), (1001, EITHER)])
def test_a_pipe_waits_for_a_thousand_rows(tmp_path, n_rows, expected, chunk_bytes):
    text = table(*["03/04/2026"] * n_rows, "13/04/2026", "03/04/2026")
    found = through_a_pipe(tmp_path, text, chunk_bytes)
    assert (len(found), found[0], found[-1]) == (n_rows + 2, expected, expected)


@pytest.mark.parametrize("other", ["04/04/2026", "31/02/2026", "20-11-45", "31/01/2026 was late"])
def test_only_a_real_date_settles_the_order(read, tmp_path, other):
    text = table("03/04/2026", other)
    assert times(read(text))[0] == through_a_pipe(tmp_path, text)[0] == EITHER


def test_one_column_settles_another_unless_it_is_declared(read):
    text = "at,born\n03/04/2026,31/01/1990\n"
    assert times(read(text)) == [(APRIL,)]
    assert times(read(text, fields={"BORN": "time:dmy"})) == [EITHER]
    assert times(read(text, fields={"at": "time:mdy"})) == [(MARCH,)]
    assert read(text, fields={"at": "category"})[0]["features"]["at"] == "03/04/2026"


def test_both_orders_are_refused_with_the_cells_and_the_fix(read):
    text = "at,due\n31/01/2026,\n,01/31/2026\n"
    message = r"'31/01/2026' \(line 2.*day first, but '01/31/2026' \(line 3.*--field NAME=time:dmy"
    with pytest.raises(InputError, match=message):
        read(text)
    assert len(read(text, fields={"due": "time:mdy"})) == 2


def test_rows_before_a_fault_are_read_although_the_search_met_it(tmp_path):
    (tmp_path / "bad.csv").write_text(table("03/04/2026") + "1,2,3\n")
    batches = read_batches(tmp_path / "bad.csv", ReadOptions())
    assert len(next(batches)) == 1
    with pytest.raises(InputError, match="line 3 has 3 cells"):
        next(batches)


def test_a_declared_category_is_kept_as_written_without_a_note(read, caplog):
    cells = ["1,234", "12 kg", "007", "high"]
    rows = read(table(*(f'"{cell}"' for cell in cells)), fields={"at": "category"})
    assert [row["features"]["at"] for row in rows] == cells
    assert not caplog.messages


def test_text_in_a_declared_number_is_noted_as_missing(read, caplog):
    read(table("5", "007", "high"), fields={"at": "number"})
    (note,) = caplog.messages
    assert "'high' (line 4, column 'at') is text among numbers, and counts as missing" in note


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"when": "time"}, "--field 'when' is not a feature; the features are 'at', 'ab', 'AB'"),
        ({"label": "text"}, "--field 'label' is not a feature"),
        ({"Ab": "text"}, "could be any of 'ab', 'AB'"),
        ({"at": "time", "AT": "text"}, "two types to column 'at'"),
    ],
)
def test_a_field_must_name_one_feature(read, fields, message):
    with pytest.raises(InputError, match=message):
        read("at,ab,AB,label\n1,2,3,a\n", fields=fields)

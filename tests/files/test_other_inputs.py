"""Parquet, JSON Lines and pipes."""

import datetime
import gzip
import io
import json
import os
import select
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from ketflow.errors import InputError
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from tests.support.command import KETFLOW


def parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_keeps_its_types(read, pack):
    frame = pl.DataFrame(
        {
            "ID": [7, None],
            "single": pl.Series([0.1, float("nan")], dtype=pl.Float32),
            "price": [Decimal("1.25"), None],
            "^flag.*$": [True, False],
            "day": [datetime.date(2024, 1, 31), None],
            "wait": [datetime.timedelta(milliseconds=1500), None],
            "city": pl.Series(["Udine", None], dtype=pl.Categorical),
            "tags": [["a"], []],
            "label": ["1", ""],
        }
    )
    first, second = read(pack(parquet(frame)), name="[any] name", ignore=("tags",))
    features = {"single": frame["single"][0], "price": 1.25, "^flag.*$": 1, "day": "2024-01-31"}
    assert first == {"id": 7, "features": features | {"wait": 1.5, "city": "Udine"}, "label": "1"}
    assert (second["id"], second["label"]) == (1, None)
    assert set(second["features"].values()) == {None, 0}


def test_parquet_rows_stay_in_order_across_batches(tmp_path):
    pl.DataFrame({f"c{n}": range(9000) for n in range(1000)}).write_parquet(tmp_path / "wide")
    batches = list(read_batches(tmp_path / "wide", ReadOptions()))
    assert len(batches) > 1
    assert [x for batch in batches for x in batch.features["c999"]] == list(range(9000))
    assert [x for batch in batches for x in batch.ids] == list(range(9000))
    assert batches[-1].done == 1


def test_numbers_left_as_text_in_parquet_are_noted(read, caplog):
    read(parquet(pl.DataFrame({"plain": ["1.5", None], "price": ["7", "12,5"]})))
    (note,) = caplog.messages
    assert "column 'price' is text, so '12,5' is read as a category" in note


def test_long_decimal_ids_in_parquet_stay_exact(read):
    ids = [10**20, 10**20 + 1]
    frame = pl.DataFrame({"id": map(Decimal, ids), "x": [1, 2], "label": [Decimal(1), None]})
    assert [(row["id"], row["label"]) for row in read(parquet(frame))] == [
        (ids[0], 1),
        (ids[1], None),
    ]


def test_numbers_left_as_text_in_events_are_noted(read, caplog):
    event = {"id": "1,5", "zip": "00100", "day": "2024-01-31", "plain": "1.5", "price": "12,5"}
    read(json.dumps(event))
    (note,) = caplog.messages
    assert "'12,5' in 'price' is text, and is read as a category" in note


def test_bad_parquet_is_refused(read):
    data = parquet(pl.DataFrame({"x": [1], "blob": [b"a"]}))
    with pytest.raises(InputError, match=r"column 'blob' holds Binary values.*--ignore"):
        read(data)
    with pytest.raises(InputError, match="damaged or cut short"):
        read(data[:-20])


def test_json_lines_pass_through_with_their_line_numbers(tmp_path):
    path = tmp_path / "events"
    path.write_bytes(b'\xef\xbb\xbf\r\n{"x": 1}\r\n \r\nbroken \xff\r\n{"x": NaN}')
    batches = list(read_batches(path, ReadOptions(), chunk_bytes=4))
    found = [pair for batch in batches for pair in zip(batch.lines, batch.events(), strict=True)]
    assert found == [(2, b'{"x": 1}'), (4, b"broken \xff"), (5, b'{"x": NaN}')]


def test_a_label_that_no_event_has_lists_the_fields(read):
    with pytest.raises(InputError, match=r"--label 'y' is in no event.*'x', 'class'"):
        read('{"x": 1, "class": "a"}\n', label="y")


def test_an_ignored_name_that_no_event_has_is_noted(read, caplog):
    read('{"leak": 1, "x": 2}\n', ignore=("leek", "x"))
    (note,) = caplog.messages
    assert "--ignore 'leek' is in no event" in note


@pytest.mark.parametrize("text", ['[{"x": 1}]', '[\n  {"x": 1}\n]', '{\n  "x": 1\n}'])
def test_a_json_document_is_refused(read, text):
    with pytest.raises(InputError, match="not JSON Lines"):
        read(text)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path, cause in ((tmp_path / "absent.csv", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(InputError, match=f"{path.name}: {cause}"):
            next(read_batches(path, ReadOptions()))


@pytest.mark.parametrize(
    ("start", "row"),
    [(b"x,label\n", b"1.234,a\n"), (b"a;b;c\r\n", b"1;2,5;3\r\n"), (b"", b'{"x": 1}\n')],
)
def test_a_live_pipe_yields_each_row_while_it_is_still_open(tmp_path, start, row):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDWR), "wb", buffering=0) as writer:  # noqa: PTH123
        writer.write(start)
        batches = read_batches(pipe, ReadOptions())
        for _ in range(3):
            writer.write(row)
            assert len(next(batches)) == 1
        batches.close()


def test_a_pipe_is_read_without_select_which_windows_has_only_for_sockets(monkeypatch):
    monkeypatch.delattr(select, "select")
    n_rows = 400_000  # more than is read ahead
    writer = [sys.executable, "-c", f"print('x,label\\n' + '12345,a\\n' * {n_rows})"]
    with subprocess.Popen(writer, stdout=subprocess.PIPE) as process:
        monkeypatch.setattr(sys, "stdin", process.stdout)
        assert sum(map(len, read_batches(Path("-"), ReadOptions()))) == n_rows


def test_a_command_that_fails_exits_while_its_pipe_is_still_open():
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*KETFLOW, "run", "-"], **pipes) as process:
        process.stdin.write(b"x,x,label\n")
        assert process.wait(60) == 1
        assert len(process.stderr.readlines()) == 1

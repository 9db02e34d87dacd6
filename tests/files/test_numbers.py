"""Numbers that could be misread, and results that must not depend on where a file is cut."""

import csv
import io
import json
import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow.data.values import MISSING, TRUTHS, read_number
from ketflow.errors import InputError
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches


def table(cells, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "label"), *((c, "a") for c in cells)])
    return text.getvalue()


def meaning(cell):
    number = read_number(cell)
    return cell if number is None else None if math.isnan(number) else number


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize(
    ("cells", "separator", "decimal", "expected"),
    [
        (["1.234", "7"], ",", None, [1.234, 7]),
        (["1,234", "7", "0.5"], ",", None, [1234, 7, 0.5]),
        (["1,234", "7", "0,5"], ",", None, [1.234, 7, 0.5]),
        (["1,234", "1,234,567"], ",", None, [1234, 1234567]),
        (["1.234", "7", "0,5"], ";", None, [1234, 7, 0.5]),
        (["1.234", "7", "0.5"], ";", None, [1.234, 7, 0.5]),
        (["1,234"], ",", "point", [1234]),
        (["1,234", "1.234", "1.5"], ";", "comma", [1.234, 1234, 1.5]),
        (["1.5", "1,2"], ",", "point", [1.5, "1,2"]),
        (["12,34,567.5", "1'234.5", "5-", "\uff11\uff12"], ",", None, [1234567.5, 1234.5, -5, 12]),
        (["1,5e-3", ",5"], ";", None, [0.0015, 0.5]),
        (["", "12 %", "7.5%", "3"], ",", None, [None, 12, 7.5, 3]),
        (["1 kg", "900 g"], ",", None, [1, "900 g"]),
        (["0.5", "192.168.100.200"], ",", None, [0.5, "192.168.100.200"]),
        (["10²", "(5)", "-(5)", "--5"], ",", None, ["10²", -5, "-(5)", "--5"]),
        (["1.234e+00", "2"], ";", None, [1.234, 2]),
        (["00100", "007.5", "0", "1e999", "True"], ",", None, ["00100", 7.5, 0, None, 1]),
    ],
)
def test_numbers(read, cells, separator, decimal, expected, chunk_bytes):
    rows = read(table(cells, separator), decimal=decimal, chunk_bytes=chunk_bytes)
    assert [meaning(row["features"]["x"]) for row in rows] == expected


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["7", "1,234", "8"], ",", r"'1,234' \(line 3, column 'x'\) may be thousands or decimals"),
        (["1.234"], ";", "'1.234' .* may be thousands or decimals"),
        (["1,234", *["7"] * 1000, "0.5"], ",", "'1,234' .* may be thousands or decimals"),
        (["1.234", "0,5"], ",", "'1.234' .* has a decimal point, but '0,5'"),
        (["0,5", "0.5"], ";", "'0,5' .* has a decimal comma, but '0.5'"),
    ],
)
def test_doubt_is_refused_with_the_value_and_the_fix(read, cells, separator, message):
    with pytest.raises(InputError, match=f"{message}.*--decimal point or --decimal comma"):
        read(table(cells, separator))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5", "about 7"], "'about 7' (line 3, column 'x') is text among numbers"),
        (["USD 1,250.50"], "'USD 1,250.50' (line 2, column 'x') is not a plain number"),
        (["12kg"], "'12kg' (line 2, column 'x') is not a plain number"),
        (["1 kg", "900 g"], "'900 g' (line 3, column 'x') is not in the column's unit, 'kg'"),
        (["10", "09"], "'09' (line 3, column 'x') has a leading zero"),
        (["metres", "5"], "'metres' (line 2, column 'x') is text among numbers"),
        (["5", "6", "2026-01-31"], "is text among numbers, and is read as a time"),
        (["5", "1..5"], "'1..5' (line 3, column 'x') is text among numbers"),
    ],
)
def test_no_number_becomes_a_category_silently(read, caplog, cells, message):
    read(table(cells * 3), chunk_bytes=5)
    assert len(caplog.records) == 1
    assert message in caplog.text


def test_a_column_of_words_gets_no_note_for_the_few_cells_that_look_like_numbers(
    read, caplog, tmp_path
):
    cells = ["call me back", "see you at 5", "645", "UA", "9E"]
    read(table(cells))
    pl.DataFrame({"x": cells}).write_parquet(tmp_path / "typed")
    read((tmp_path / "typed").read_bytes())
    assert not caplog.messages


@given(
    st.lists(
        st.sampled_from(sorted(MISSING | TRUTHS.keys())).flatmap(
            lambda word: st.sampled_from([word, word.upper(), f" {word.title()} "])
        )
        | st.from_regex(r"[+-]?[01]{0,3}\.?[01]{0,2}([eE][+-]?[0-9]{1,3})?", fullmatch=True)
        | st.text("abfin_", max_size=4),
        min_size=1,
    )
)
def test_text_means_the_same_in_a_cell_as_in_a_dictionary(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "same.csv"
    path.write_text(table(cells))
    (batch,) = read_batches(path, ReadOptions())
    assert list(map(meaning, batch.features["x"])) == list(map(meaning, cells))


def outcome(path, chunk_bytes):
    rows = []
    try:
        for batch in read_batches(path, ReadOptions(), chunk_bytes=chunk_bytes):
            features = [list(map(meaning, row)) for row in batch.features.rows()]
            rows += zip(batch.lines, batch.ids, features, batch.labels, strict=True)
    except InputError as error:
        return rows, str(error)
    return rows, None


CELLS = ["1", "2.5", "1.234", '"1,234"', '"2,5"', "3 kg", '"4,5 g"', "$6", "07", "", " ", "NA", "a"]
CELLS += ['"b\nc"', '""', '"d""e"', 'f"g', ' "h"', '"i" ', '"', "x", "é", "1,2", "\ufeff1", "\t"]


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.integers(2, 25),
)
def test_rows_and_errors_do_not_depend_on_chunks(tmp_path_factory, rows, separator, end, size):
    path = tmp_path_factory.getbasetemp() / "chunks.csv"
    path.write_bytes(end.join(map(separator.join, [["x", "y", "label"], *rows])).encode())
    assert outcome(path, 1) == outcome(path, size) == outcome(path, 2**20)


@given(st.binary(max_size=40) | st.text(',;"\n\r\t{1a. ', max_size=40).map(str.encode))
def test_any_bytes_give_rows_or_a_clear_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "bytes.csv"
    path.write_bytes(data)
    try:
        batches = list(read_batches(path, ReadOptions()))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert all(len(batch.events()) == len(batch) > 0 for batch in batches)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_floats_reach_events_exactly(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text("x,mixed,label\n0,text,a\n" + "".join(f"{v!r},{v!r},a\n" for v in values))
    (batch,) = read_batches(path, ReadOptions())
    for name in ("x", "mixed"):
        assert [meaning(json.loads(e)["features"][name]) for e in batch.events()[1:]] == values

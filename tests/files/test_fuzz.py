"""A damaged file gives rows or a clear error, and the same ones however it is cut into chunks."""

import datetime
import os
import random

import polars as pl
import pytest

from ketflow.errors import InputError
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.files.batches import LineBatch
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from tests.files.test_arff import ODD, arff
from tests.files.test_excel import SHEET, edited, workbook
from tests.files.test_nested_parquet import vector

N_CASES = int(os.environ.get("FUZZ_CASES", "120"))
PIECES = [
    *(bytes([each]) for each in b"'\"\\{},:%#?@ \t\n\r\0\xff-.09e<>/;|"),
    *(b"nan", b"1e999", b"9" * 25, b"@data\n", b"qid:", b"\\ud800", "é\u2028\x85\x1c".encode()),
]
WIDE = {f"w{at}": "real" for at in range(257)} | {"s": "string", "c": "{1,2,3}", "y": "{a,b}"}
WIDE_HEAD = arff(WIDE, []).encode()
BOOK = workbook(merged=["C2:C3"], Data=[["x", "t", "label"], [1.5, "=A2", True], [None, "b"]])
SAMPLES = {
    "arff": (ODD.encode(), bytes),
    "sparse.arff": (b"{1 2, 257 'x y', 258 2, 259 b},{2}\n{}\n{3 ?}\n", WIDE_HEAD.__add__),
    "narrow.svm": (b"# c\n+1 qid:1 1:0.5 3:2 # c\n-1 2:1e3\n0\n", bytes),
    "wide.svm": (b"1 5:1 900000:2\n-1 7:1e3\n", bytes),
    "no header": (b'1.5  2 "a b" yes\n3 ? c no\n', bytes),
    "no header, commas": (b'1.5,2,"a b",yes\n3,?,c,no\n', bytes),
    "no header, tabs": (b'1.5\t"a b\tyes\t\n3\t\t"c"\tno\n', bytes),
    "zip": (BOOK, bytes),
}


def damaged(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        piece = chance.choice([b"", chance.choice(PIECES), chance.choice(PIECES)])
        data = data[:at] + piece + data[at + chance.choice([0, 1, 1, 4]) :]
    return data


def outcome(path, options, chunk_bytes=2**20):
    events, labels = [], []
    try:
        for batch in read_batches(path, options, chunk_bytes=chunk_bytes):
            if isinstance(batch, LineBatch):
                continue
            assert len(batch.events()) == len(batch)
            for table in EventBatch.of_frame(batch.features, batch.ids, batch.labels).rows:
                events += [
                    (table.keys[a:b].tolist(), table.values[a:b].tolist()) for a, b in table.spans
                ]
            labels += batch.labels
    except InputError as error:
        assert "\n" not in str(error)
        assert "Parquet file is damaged" not in str(error)  # No test here damages one.
        return (events, labels), True
    return (events, labels), False


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(tmp_path, name):
    (sample, finish), chance = SAMPLES[name], random.Random(0)
    path, options, refused = tmp_path / name, ReadOptions(header="header" not in name), set()
    for case in range(N_CASES):
        path.write_bytes(finish(damaged(sample, chance)))
        refused.add((found := outcome(path, options))[1])
        if case % 4 == 0:
            assert outcome(path, options, 40) == found
    assert True in refused and (False in refused or name == "zip")


@pytest.mark.parametrize("part", [SHEET, "xl/workbook.xml", "xl/styles.xml"])
def test_damaged_parts_of_a_workbook(tmp_path, part):
    chance, path, refused = random.Random(0), tmp_path / "book", set()
    for _ in range(N_CASES):
        path.write_bytes(edited(BOOK, part, lambda xml: damaged(xml, chance)))
        refused.add(outcome(path, ReadOptions())[1])
    assert refused == {False, True}


NAMES = ["a", "b", "a.b", "0", "", "*", "^a$", "label", "id", "features"]
SPARK = {"type": pl.Int8, "size": pl.Int32, "indices": pl.List(pl.Int32)}
SCALARS = [
    (pl.Float64, [0.5, 2.0, float("nan"), float("inf")]),
    (pl.Int64, [0, -1, 2**63 - 1]),
    (pl.String, ["", "a b", "1,5"]),
    (pl.Boolean, [True]),
    (pl.Date, [datetime.date(2026, 1, 31)]),
    (pl.Binary, [b"\xff"]),
    (
        pl.Struct(SPARK | {"values": pl.List(pl.Float64)}),
        [vector(3, [1], [0.5]), vector(None, None, [1.0]), vector(1, [4], [])],
    ),
]


def nested_type(chance, depth=0):
    """A type, and a function that draws a value of it."""
    kind = chance.choice(["scalar", "list", "struct", "map"][: 1 if depth == 3 else 4])
    if kind == "scalar":
        dtype, values = chance.choice(SCALARS)
        return dtype, lambda: chance.choice([None, *values])
    if kind == "struct":
        fields = {name: nested_type(chance, depth + 1) for name in chance.sample(NAMES, 2)}
        dtype = pl.Struct({name: field[0] for name, field in fields.items()})
        return dtype, lambda: {name: field[1]() for name, field in fields.items()}
    inner, draw = nested_type(chance, depth + 1)
    if kind == "list":
        return pl.List(inner), lambda: [draw() for _ in range(chance.randrange(3))]
    return pl.Map(pl.String, inner), lambda: {name: draw() for name in chance.sample(NAMES, 2)}


def test_nested_parquet_of_any_shape_under_any_paths(tmp_path):
    chance, path, refused = random.Random(0), tmp_path / "table", set()
    for _ in range(N_CASES):
        columns = {name: nested_type(chance) for name in chance.sample(NAMES, 2)}
        data = {
            name: pl.Series([draw(), None, draw()], dtype=dtype)
            for name, (dtype, draw) in columns.items()
        }
        pl.DataFrame(data).write_parquet(path)
        place = chance.choice(list(columns)) + chance.choice(["", f".{chance.choice(NAMES)}"])
        choices = [{"label": place}, {"id": place}, {"features": place}, {"ignore": (place,)}]
        for options in ({}, chance.choice(choices)):
            refused.add(outcome(path, ReadOptions(**options))[1])
    assert refused == {False, True}

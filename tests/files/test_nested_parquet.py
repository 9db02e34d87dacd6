"""Nested Parquet gives the predictions of the same rows as JSON Lines."""

import datetime
import json
import random
from decimal import Decimal

import polars as pl
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from tests.files.test_other_inputs import parquet
from tests.support.command import ketflow

TYPES = {
    "attrs": pl.Map(pl.String, pl.String),
    "scores": pl.Map(pl.String, pl.Float64),
    "point": pl.Array(pl.Float64, 2),
}
LISTS = ("attrs", "scores", "point", "pay.tags", "items", "days")


@pytest.fixture(scope="module")
def rows():
    chance, found = random.Random(0), []
    for at in range(330):
        amount, status = round(chance.gauss(0, 1), 3), chance.choice(["ok", "bad"])
        card = chance.choice([None, {"id": chance.randrange(4), "label": chance.choice("pq")}])
        tags = chance.choice([None, [], ["web", status], ["gift"]])
        items = [{"sku": chance.choice("abc"), "kg": chance.random()} for _ in range(at % 3)]
        found.append(
            {
                "id": at,
                "meta": {
                    "key": f"k{at}",
                    "status": status,
                    "w": 1 + at % 3,
                    "at": 10**9 + at * 9999,
                },
                "pay": {"amount": amount + (status == "ok"), "card": card, "tags": tags},
                "items": items,
                "point": [amount, 0.5],
                "days": [datetime.date(2026, 1, 1 + at % 2)],
                "attrs": {"state": status, chance.choice("xy"): chance.choice("uv")},
                "scores": {chance.choice("xy"): amount},
                "label": status,
            }
        )
    return found


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ignore": LISTS},
        {"label": "meta.status", "id": "meta.key", "time": "meta.at", "weight": "meta.w"},
        {"label": "meta.status", "ignore": ("meta", "pay.card", "items.kg", "point.1", "attrs.x")},
        {"field": {"pay.card.id": "category", "point.0": "category", "scores.x": "category"}},
        {"label": "attrs.state"},
        {"features": "pay", "weight": "meta.w", "ignore": ("pay.tags", "card.id", "items")},
        {"features": "pay.card", "time": "meta.at", "field": {"pay.card.id": "category"}},
        {"features": "scores", "ignore": ("y",)},
    ],
    ids=str,
)
def test_the_predictions_of_json_lines(predict, rows, settings):
    if settings.get("features") == "pay.card":  # An event without its features is a late label.
        rows = [row for row in rows if row["pay"]["card"]]
    expected = predict("\n".join(json.dumps(row, default=str) for row in rows), **settings)
    assert len(expected) == len(rows)
    assert predict(parquet(pl.DataFrame(rows, schema_overrides=TYPES)), **settings) == expected


def test_what_send_writes_and_evaluate_scores_is_the_same(read, predict, rows, tmp_path):
    data = parquet(pl.DataFrame(rows, schema_overrides=TYPES))
    events = "\n".join(map(json.dumps, read(data, name="table")))
    assert predict(events, name="events") == predict(data)

    def scores(name):
        flags = "--json", "--baselines", "linear", "--label-delay", 3
        models = json.loads(ketflow("evaluate", tmp_path / name, *flags).stdout)["models"]
        return [each["log_loss"] for each in models.values()]

    assert scores("table") == scores("events")


def test_structs_alone_stay_columns(tmp_path):
    frame = pl.DataFrame({"a": [{"^b.*$": {"*": Decimal("1.5")}, "c": True}], "a.d": [1]})
    frame.write_parquet(tmp_path / "table")
    (batch,) = read_batches(tmp_path / "table", ReadOptions())
    assert batch.features.to_dicts() == [{"a.^b.*$.*": 1.5, "a.c": 1, "a.d": 1}]


def test_a_models_features_in_lists_are_not_called_absent(predict, rows, tmp_path, caplog):
    model = HybridQuantumClassifier()
    model.learn_many([{"point": row["point"]} for row in rows], [row["label"] for row in rows])
    model.save(tmp_path / "model")
    predict(parquet(pl.DataFrame(rows).select("point")), model=tmp_path / "model")
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [{"b": 1}], "a.b": [2]}, {}, "both called 'a.b' once nested names are joined"),
        ({"a": [[], [0.5]], "a.0": [1, 2]}, {}, "row 2: two fields are both called 'a.0'"),
        ({"a": [[0.5] * 9000]}, {}, "row 1: the 9,000 numbers in 'a'"),
        ({"a": [[{"b": b"x"}]]}, {}, "column 'a.b' holds Binary values"),
        ({"a": [{"b": 1}], "y": [[1]]}, {"label": "y"}, "column 'y' holds List values"),
        ({"a": [{"b": 1}]}, {"label": "a"}, "--label 'a' is not a column; the columns are 'a.b'"),
        ({"a": [{"b": 1}]}, {"ignore": ("a.c",)}, "--ignore 'a.c' is not a column"),
        ({"a": [json.loads('{"a":' * 33 + "1" + "}" * 33)]}, {}, "deeper than the limit of 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_column_is_named(read, columns, options, message):
    with pytest.raises(InputError, match=message):
        read(parquet(pl.DataFrame(columns)), **options)


def test_ignoring_mends_a_clash_or_a_type_that_cannot_be_read(read):
    frame = pl.DataFrame({"a": [{"b": 1}], "a.b": [2], "c": [[{"blob": b"x", "d": "y"}]]})
    assert read(parquet(frame), ignore=("a.b", "c.blob"))[0]["features"] == {"c.d": ["y"]}
    assert read(parquet(frame), ignore=("a", "c"))[0]["features"] == {"a.b": 2}


def vector(size, indices, values):
    return {"type": int(size is None), "size": size, "indices": indices, "values": values}


def test_spark_vectors_are_expanded_by_their_indices(read):
    vectors = [vector(3, [0, 2], [2.0, 0.5]), vector(None, None, [2.0, 0.0, 0.5]), None]
    data = parquet(pl.DataFrame({"features": vectors, "x": [1, 2, 3]}))
    expanded = {"0": 2, "1": 0, "2": 0.5}
    assert [each["features"] for each in read(data)] == [expanded, expanded, {}]
    assert read(data, ignore=("features",))[0]["features"] == {"x": 1}
    data = parquet(pl.DataFrame({"a": [{"v": vector(2**18, [7, 99_999], [1.0, 3.0])}]}))
    assert read(data)[0]["features"] == {"a.v.7": 1, "a.v.99999": 3}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (vector(2, [2], [1.0]), "row 1: the Spark vector 'v' has indices that do not fit"),
        (vector(2, [0, 1], [1.0]), "do not fit"),
        (vector(2, [1, 1], [1.0, 2.0]), "do not fit"),
        ([vector(2, [1], [1.0])], "Spark vectors in a list or map"),
    ],
)
def test_a_spark_vector_that_cannot_be_expanded_is_refused(read, value, message):
    with pytest.raises(InputError, match=message):
        read(parquet(pl.DataFrame({"v": [value]})))

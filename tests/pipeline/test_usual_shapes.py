"""The reader of a stream's usual shapes, against the one that reads any event."""

import json
import random

import pytest

from ketflow_services.classifier import chunks, decode
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline, rules_of
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.usual_shapes import UsualShapes
from ketflow_services.settings import Settings
from tests.support.events import as_records, outputs

ODD_VALUES = [None, True, 7, -2, 2.0, 10**30, 10**400, 1e-300, float("nan"), "text", "1.5", ""]
ODD_VALUES += ['é\n"', "x" * 300, [1, 2], {"a": 1}]
ODD_NAMES = ["id", "label", "features", "op", "schema", "a", 'q"', "new"]
ROWS = {
    "numbers": lambda draw: {"é": draw.gauss(0, 1)},
    "text": lambda draw: {
        "é": draw.choice(["red box", "big red bag"]),
        "n": draw.choice([None, 1]),
    },
    "nested": lambda draw: {"é": {"k": draw.randrange(5), "deep": {"z": "q"}}},
    "lists": lambda draw: {"é": [draw.choice([1, *[1.5] * 30]), 2], "b": [{"c": "u"}, {"c": "v"}]},
}
CASES = {
    "plain": {},
    "ignored": {"ignore": ("é",)},
    "weight": {"weight": "w", "time": "at"},
    "timeout": {"time": "at", "label_timeout": "60s", "default_label": "down"},
    "timestamps": {"label_timeout": "60s", "id": "absent", "ignore": ("id",)},
    "reasons": {"explain": 2},
}


def stream(make_row, seed):
    """A tenth of the records have something odd, and after a while half the labels are late."""
    draw, events = random.Random(seed), []
    for id in range(600):
        row = {"a": round(draw.gauss(0, 1), 3), "at": 10**9 + id, "w": 1 + id % 2} | make_row(draw)
        label = {"id": id, "label": "up" if row["a"] > 0 else "down"}
        event = {"id": id} | ({"app": "web", "features": row} if seed % 2 else row)
        events += [(id, event), (id + 40, label)] if id > 250 and id % 2 else [(id, event | label)]
    records = []
    for at, (_, event) in enumerate(sorted(events, key=lambda pair: pair[0])):
        key = str(event["id"]).encode()
        if draw.random() < 0.1:
            inner = draw.choice([event, event.get("features", event)])
            name = draw.choice([*inner, *inner, draw.choice(ODD_NAMES)])
            if type(inner.get(name)) is list:
                inner, name = inner[name], 1
            inner[name] = draw.choice(ODD_VALUES)
        value = json.dumps(event).encode()
        records.append(Record(value, key if at % 50 else None, offset=at, timestamp=1000 * at))
    return records


def outcome(records, settings):
    pipeline = Pipeline(settings)
    written, waiting = outputs(pipeline, records, 250), pipeline.join.waiting.table.puts()
    return written, pipeline.counts, waiting, pipeline.scores.summary(), pipeline.model.to_bytes()


def n_shaped(records, settings):
    found = RecordDecoder(rules_of(settings), Topics()).chunks(records, BatchResult())
    kinds = [type(event.features).__name__ for chunk in found for event in chunk.events]
    return kinds.count("ShapedRow")


def read_singly(monkeypatch):
    def read(self, records, start, values, on_label_topic):
        return [], list(range(start, start + len(values)))

    monkeypatch.setattr(UsualShapes, "read", read)


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("case", CASES)
def test_the_usual_shapes_change_only_the_cost(row, case, monkeypatch):
    records, settings = stream(ROWS[row], len(row + case)), Settings(**CASES[case])
    assert n_shaped(records, settings) > 450
    found = outcome(records, settings)
    read_singly(monkeypatch)
    assert found == outcome(records, settings)


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    records = stream(ROWS["text"], 0)
    whole = outcome(records, Settings())
    monkeypatch.setattr(chunks, "_MOST_CELLS", 20)
    monkeypatch.setattr(decode, "_CHUNK_BYTES", 9000)
    assert outcome(records, Settings()) == whole


@pytest.mark.parametrize("value", [b"01", b"1.", b"-", b"tru", b'"\xff"', b'"\\x"', b'"\\ud800"'])
def test_a_value_that_is_no_json_is_refused_even_in_a_field_that_is_not_read(value):
    values = [b"1"] * 50 + [value] + [b"1"] * 50
    records = as_records(b'{"features": {"a": 1}, "other": %b}' % each for each in values)
    batch = Pipeline(Settings()).process(records)
    assert [each.source for each in batch.dead_letters] == [50]
    assert len(batch.predictions) == 100

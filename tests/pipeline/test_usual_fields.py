"""The decoder for a stream's usual fields, against the one that reads any event."""

import json
import random

import pytest

from ketflow.data.fixed_rows import FixedRow
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline, rules_of
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.usual_fields import UsualFields
from ketflow_services.settings import Settings

ODD_VALUES = [None, True, 7, 10**30, "text", "1.5", "", [1, 2], {"a": 1}, {"a": {"b": 1}}]
ODD_NAMES = ["id", "label", "features", "op", "schema", "source", "a", "é", 'q"', "new"]
SHAPES = {
    "nested": lambda row: {"features": row},
    "nested, beside other fields": lambda row: {"source": {"app": "web"}, "features": row},
    "flat": lambda row: row,
}


def stream(shape, names, seed):
    """A tenth of the events have something odd, and a third of the labels are late."""
    draw, events = random.Random(seed), []
    for id in range(600):
        row = {name: round(draw.gauss(0, 1), 3) for name in names}
        label, odd = "up" if row["a"] > 0 else "down", draw.random()
        if odd < 0.02:
            row = dict(reversed(row.items()))
        elif odd < 0.03:
            del row["a"]
        elif odd < 0.07:
            row[draw.choice([*names, *ODD_NAMES])] = draw.choice(ODD_VALUES)
        event = {"id": id} | SHAPES[shape](row)
        if odd > 0.97:
            event[draw.choice(ODD_NAMES)] = draw.choice([*ODD_VALUES, row])
        if id % 3:
            events.append((id, {"label": label} | event))
        else:
            events += [(id, event), (id + 40, {"id": id, "label": label})]
    events.sort(key=lambda pair: pair[0])
    return [Record(json.dumps(each).encode(), offset=at) for at, (_, each) in enumerate(events)]


def outcome(records, settings):
    pipeline, written = Pipeline(settings), []
    for start in range(0, len(records), 250):
        batch = pipeline.process(records[start : start + 250])
        written += [*batch.predictions.messages(), *(each.encode() for each in batch.dead_letters)]
    waiting = pipeline.join.waiting.table.totals
    return written, pipeline.counts, waiting, pipeline.scores.summary(), pipeline.model.to_bytes()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("names", "ignore"), [("aéb", ()), ("aéb", ("é",)), ("a", ())], ids=["all", "ignored", "one"]
)
def test_the_usual_fields_change_only_the_cost(shape, names, ignore, monkeypatch):
    records, settings = stream(shape, names, seed=len(shape)), Settings(ignore=ignore)
    decoder = RecordDecoder(rules_of(settings), Topics())
    events = decoder.events(records, BatchResult(), fixed_rows=True)
    assert sum(isinstance(event.features, FixedRow) for _, event in events) > 500
    found = outcome(records, settings)
    monkeypatch.setattr(UsualFields, "missed", lambda *_: None)
    assert found == outcome(records, settings)


@pytest.mark.parametrize("names", [lambda at: ["a", 'q"'], lambda at: ["ab", "ba"][at % 2]])
def test_names_that_need_escapes_or_keep_no_order_are_read_in_full(names):
    rows = [dict.fromkeys(names(at), 1.5) for at in range(40)]
    records = [Record(json.dumps({"features": row}).encode()) for row in rows]
    events = RecordDecoder(rules_of(Settings()), Topics()).events(records, BatchResult(), True)
    assert [event.features for _, event in events] == rows

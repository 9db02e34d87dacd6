"""Reasons in what the pipeline writes, and not in what it keeps."""

import json
from io import BytesIO
from types import SimpleNamespace

import fastavro
import pytest

from ketflow_services.classifier.events import SOURCE_HEADER, Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.serve.avro_output import SCHEMA, AvroOutput
from ketflow_services.settings import Settings
from tests.support.command import ketflow
from tests.support.events import as_records, labelled_events, outputs, parsed, untidy_events
from tests.support.raw_streams import tickets

EXPLAIN = Settings(explain=2)


def test_reasons_do_not_depend_on_batches_and_change_nothing_else():
    records = as_records(untidy_events(1200))
    plain, explained = Pipeline(Settings()), Pipeline(EXPLAIN)
    found = outputs(explained, records)["predictions"]
    assert outputs(Pipeline(EXPLAIN), records, 9)["predictions"] == found
    messages = [json.loads(message) for _, message in found]
    lengths = {len(each.pop("reasons")) for each in messages}
    assert lengths == {0, 1, 2}
    assert messages == [json.loads(each) for _, each in outputs(plain, records)["predictions"]]
    assert explained.waiting
    assert explained.snapshot() == plain.snapshot()


def test_reasons_are_for_the_class_that_was_decided():
    events = list(labelled_events(2000))
    row = {"features": {"x": -1.0, "noise": 0.0, "city": "Oslo"}}
    found = []
    for decision in ({}, {"positive": "fraud", "threshold": 0}):
        pipeline = Pipeline(Settings(explain=3, **decision))
        (*_, last) = parsed(pipeline.process(as_records([*events, row])))
        found.append((last["prediction"], "x" in [each["field"] for each in last["reasons"]]))
    assert found == [("ok", True), ("fraud", False)]


def test_a_learner_keeps_a_scorers_prediction_without_its_reasons():
    scorer = Pipeline(EXPLAIN)
    scorer.process(as_records(labelled_events(500)))
    event = as_records([{"id": "a", "features": {"x": 1.0}}])
    made, snapshots = scorer.process(event).predictions, []
    assert b"contribution" in made.messages()[0]
    for message in (*made.messages(), *made.to_keep()):
        learner = Pipeline(EXPLAIN, role="learner", prediction_topic="out")
        learner.process([*event, Record(message, None, "out", headers=[(SOURCE_HEADER, b"0:0")])])
        snapshots.append(learner.snapshot())
    assert snapshots[0] == snapshots[1]


def test_a_table_and_its_events_get_the_same_words(tmp_path):
    frame, labels = tickets(900)
    frame["label"] = [("billing", "fault")[each] for each in labels]
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    table, events = (ketflow("run", tmp_path / f, "--explain", 2) for f in ("t.csv", "t.jsonl"))
    assert table.stdout == events.stdout
    topics = {"billing": {"refund", "charged", "invoice", "payment"}}
    topics["fault"] = {"crash", "freezes", "login", "error"}
    last = [json.loads(line) for line in table.stdout.splitlines()[-100:]]
    tops = [next(iter(each["reasons"][0]["words"])) in topics[each["prediction"]] for each in last]
    assert sum(tops) >= 95
    assert {len(each["reasons"][0]["words"]) for each in last} <= {1, 2}


@pytest.mark.parametrize("member", ["rush", "r" * 5000], ids=["short", "long"])
def test_a_sets_member_is_named_and_cut_short(member):
    events = [
        {
            "order": {"tags": [member if at * at % 7 < 2 else "slow", "web"]},
            "label": at * at % 7 < 2,
        }
        for at in range(701)
    ]
    (*_, last) = parsed(Pipeline(Settings(explain=1)).process(as_records(events)))
    (reason,) = last["reasons"]
    assert (reason["field"], list(reason["words"])) == ("order.tags", [member[:100]])


def test_avro_output_carries_the_reasons():
    frame, labels = tickets(300)
    events = [{"text": text, "label": int(y)} for text, y in zip(frame.text, labels, strict=True)]
    message = Pipeline(EXPLAIN).process(as_records(events)).predictions.messages()[-1]
    written = AvroOutput(SimpleNamespace(register=lambda *_: 1), "predictions")(message)
    found = fastavro.schemaless_reader(BytesIO(written[5:]), SCHEMA)
    assert found["reasons"][0] == json.loads(message)["reasons"][0]
    assert found["reasons"][0]["words"]

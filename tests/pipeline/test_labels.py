"""Labels that are late, early, repeated or never come."""

import json
import math

import pytest
from sklearn.metrics import accuracy_score, f1_score

from ketflow import HybridQuantumClassifier
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.scoring.live import WINDOW
from ketflow_services.settings import Settings
from tests.support.events import (
    as_records,
    labelled_events,
    labels_of,
    late_by,
    outputs,
    parsed,
    unlabelled,
)


def feed(*events, **settings):
    pipeline = Pipeline(Settings(**settings))
    return pipeline, pipeline.process(as_records(events))


def test_the_prediction_is_null_until_a_label_has_come():
    _, batch = feed({"id": 1, "a": 1}, {"id": 2, "a": 1, "label": "ok"}, {"id": 3, "a": 1})
    assert parsed(batch) == [
        {"id": 1, "prediction": None, "probabilities": {}, "model_version": 0},
        {"id": 2, "prediction": None, "probabilities": {}, "model_version": 0},
        {"id": 3, "prediction": "ok", "probabilities": {"ok": 1.0}, "model_version": 0},
    ]


@pytest.mark.parametrize(
    ("spellings", "name"),
    [([1, 1.0, "1"], "1"), ([1.0, "1", 1], "1.0"), (["1", 1], "1"), ([True, "true"], "true")],
)
def test_spellings_are_one_class_of_the_type_first_seen(spellings, name):
    pipeline, batch = feed(*({"a": 1, "label": label} for label in spellings), {"a": 1})
    last = parsed(batch)[-1]
    assert (type(last["prediction"]), last["prediction"]) == (type(spellings[0]), spellings[0])
    assert last["probabilities"] == {name: 1.0}
    assert pipeline.scores.window().hits.tolist() == [True] * (len(spellings) - 1)


def test_ids_match_as_text_and_are_echoed_as_they_came():
    events = [{"id": id, "a": 1} for id in (7, "007", 2.5)]
    pipeline, batch = feed(*events, {"id": "7", "label": "a"}, {"id": "2.5", "label": "b"})
    assert [each["id"] for each in parsed(batch)] == [7, "007", 2.5]
    assert (batch.counts["label", "joined"], pipeline.waiting) == (2, 1)


def test_a_late_label_teaches_its_event_and_makes_no_prediction():
    events = list(labelled_events(500))
    pipeline, batch = feed(*late_by(30, events))
    reference, features = HybridQuantumClassifier(), {e["id"]: e["features"] for e in events}
    for step in late_by(30, events):
        reference.process_many([features[step["id"]]], [step.get("label")])
    assert [each["id"] for each in parsed(batch)] == list(features)
    assert pipeline.model.version == reference.version > 0
    assert pipeline.model.predict_proba_one({"x": 1}) == reference.predict_proba_one({"x": 1})
    assert (pipeline.counts["truth", "learned"], pipeline.waiting) == (500, 0)


def test_an_early_label_waits_and_does_not_leak_into_the_prediction():
    pipeline, batch = feed({"id": 1, "label": "ok"}, {"id": 1, "a": 1})
    assert parsed(batch)[0]["prediction"] is None
    assert list(pipeline.model.classes) == ["ok"]
    assert (pipeline.early_labels, pipeline.waiting) == (0, 0)


@pytest.mark.parametrize(
    "events",
    [
        [{"a": 1}, {"label": "first"}, {"label": "second"}],
        [{"a": 1, "label": "first"}, {"label": "second"}],
        [{"label": "first"}, {"label": "second"}, {"a": 1}],
        [{"label": "first"}, {"a": 1}, {"label": "second"}],
        [{"label": "first"}, {"a": 1, "label": "second"}],
        [{"a": 1, "label": "first"}, {"label": "second"}, {"a": 2}],
    ],
)
def test_the_first_label_stands_and_the_second_is_counted(events):
    pipeline, batch = feed(*({"id": 1, **event} for event in events))
    assert list(pipeline.model.classes) == ["first"]
    assert batch.counts["truth", "learned"] == 1
    assert batch.counts["label", "repeated"] + batch.counts["truth", "overruled"] == 1


def test_a_late_label_joins_the_newest_event_with_its_id():
    pipeline, _ = feed(*labelled_events(600))
    old, new = {"id": "same", "x": -1.5}, {"id": "same", "x": 1.5}
    batch = pipeline.process(as_records([old, new, {"id": "same", "label": "fraud"}]))
    assert batch.predictions.predicted == ["ok", "fraud"]
    assert (batch.scored.predicted, pipeline.waiting) == (["fraud"], 0)


def test_a_labelled_event_displaces_a_waiting_one_with_its_id():
    _, batch = feed({"id": 1, "a": 1}, {"id": 1, "a": 2, "label": "x"}, {"id": 1, "label": "y"})
    assert (batch.counts["truth", "learned"], batch.counts["label", "repeated"]) == (1, 1)


def test_an_event_with_a_huge_integer_can_wait():
    _, batch = feed({"id": 1, "a": 2**80, "b": True}, {"id": 1, "label": "ok"})
    assert batch.counts["truth", "learned"] == 1


def test_a_label_topic_joins_by_key():
    pipeline = Pipeline(Settings(), label_topic="labels")
    event = Record(b'{"a": 1}', key=b"k", topic="events")
    label = Record(b'{"label": "ok", "checked_at": 5}', key=b"k", topic="labels")
    batch = pipeline.process([event, label])
    assert (len(batch.predictions), batch.counts["label", "joined"]) == (1, 1)


def test_labels_without_events_are_bounded():
    pipeline, batch = feed(*({"id": at, "label": "ok"} for at in range(50)), max_pending=10)
    assert (pipeline.early_labels, batch.counts["early", "evicted"]) == (10, 40)


def test_scores_are_those_of_the_emitted_predictions():
    # The labels swap, so the model at a label's arrival differs from the one that predicted.
    events, delay = list(labelled_events(2000, swap_at=1300)), 300
    pipeline = Pipeline(Settings())
    records, emitted = as_records(late_by(delay, events)), []
    for start in range(0, len(records), 64):
        emitted += map(
            json.loads, pipeline.process(records[start : start + 64]).predictions.messages()
        )
    truths = [event["label"] for event in events]
    predicted = [each["prediction"] for each in emitted][-WINDOW:]
    losses = [-math.log(emitted[at]["probabilities"][truths[at]]) for at in range(-WINDOW, 0)]
    repeated, truths = truths[-WINDOW - delay - 1 : -delay - 1], truths[-WINDOW:]

    scores = pipeline.scores.summary()
    assert scores.n == WINDOW
    assert scores.accuracy == pytest.approx(accuracy_score(truths, predicted))
    assert scores.accuracy < 0.8
    assert scores.macro_f1 == pytest.approx(f1_score(truths, predicted, average="macro"))
    assert scores.log_loss == pytest.approx(sum(losses) / WINDOW)
    assert scores.baseline_accuracy == pytest.approx(accuracy_score(truths, repeated))
    assert scores.baseline_macro_f1 == pytest.approx(f1_score(truths, repeated, average="macro"))
    assert scores.predicted_mix["ok"] == predicted.count("ok") / WINDOW


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_frozen_pipeline_shows_the_monitor_a_row_once_and_scores_its_late_label(batch_size):
    learned, _ = feed(*labelled_events(400))
    events, saved = list(labelled_events(400, seed=1)), learned.model.to_bytes()
    at_once, late = (
        Pipeline(Settings(freeze=True), HybridQuantumClassifier.from_bytes(saved)) for _ in "12"
    )
    at_once.process(as_records(events))
    records = as_records(late_by(30, events))
    for start in range(0, len(records), batch_size):
        late.process(records[start : start + batch_size])
    assert late.model.to_bytes() == at_once.model.to_bytes()
    assert late.scores.window().scored().probabilities == (
        at_once.scores.window().scored().probabilities
    )
    assert late.counts["truth", "frozen"] == 400


def test_a_field_that_is_ignored_while_its_event_waits_is_not_learned():
    events = list(labelled_events(300))
    models = []
    for at_first in (Settings(), Settings(ignore=("city",))):
        pipeline = Pipeline(at_first)
        pipeline.process(as_records(unlabelled(events)))
        pipeline.reconfigure(Settings(ignore=("city",)))
        pipeline.process(as_records(labels_of(events)))
        models.append(pipeline.model)
    assert "city" not in models[0].feature_names
    assert len({each.predict_proba_one({"x": 0.1, "city": "Oslo"})["ok"] for each in models}) == 1


@pytest.mark.parametrize("path", ["pay", "features.pay", "payload.after.pay"])
def test_ignoring_reaches_into_the_objects_and_lists_of_waiting_events(path):
    events, settings = list(labelled_events(300)), Settings(ignore=(path,))
    for event in events:
        x = event["features"]["x"]
        event["features"] = {"payer": x, "pay": {"by": event["label"], "at": [0.5, x]}}
    pipeline = Pipeline(Settings())
    pipeline.process(as_records(unlabelled(events)))
    pipeline.reconfigure(settings)
    pipeline = Pipeline.restore(pipeline.snapshot(), settings)
    pipeline.process(as_records(labels_of(events)))
    assert list(pipeline.model.feature_names) == ["payer"]


def test_a_field_that_was_read_under_the_present_rules_is_learned():
    """A name with a dot of its own is not within the field that it starts with."""
    events = [{"id": at, "features": {"x": 1, "x.1": at}, "label": at % 2} for at in range(300)]
    pipeline = Pipeline(Settings())
    pipeline.reconfigure(Settings(ignore=("x",)))
    pipeline.process(as_records(late_by(5, events)))
    assert list(pipeline.model.feature_names) == ["x.1"]


def test_a_late_label_may_carry_a_field_of_its_event_that_is_ignored_or_is_the_time():
    events = {"id": 1, "a": 1, "at": "2026-01-01"}, {"id": 1, "label": "ok", "at": "2026-01-02"}
    for settings in ({"ignore": ("at",)}, {"time": "at"}):
        _, batch = feed(*events, **settings)
        assert (len(batch.predictions), batch.counts["label", "joined"]) == (1, 1)
    _, batch = feed(*events)
    assert (len(batch.predictions), batch.counts["waiting", "replaced"]) == (2, 1)


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize(
    "extras",
    [
        {"settled": "2026-12-01"},
        {"case": {"notes": ["a", "b"]}},
        {"amount": None, "by": "ann"},
        {"features": {"settled": True}},
        {"w": "heavy", "by": "ann"},
    ],
)
def test_a_label_joins_its_event_whatever_else_it_carries(extras, batch_size):
    event, label = {"id": 1, "amount": 3, "city": "Oslo"}, {"id": 1, "label": "ok"}
    plain, pipeline = Pipeline(Settings(weight="w")), Pipeline(Settings(weight="w"))
    written = outputs(pipeline, as_records([event, *[label | extras] * 2]), batch_size)
    assert written == outputs(plain, as_records([event, label, label]))
    assert pipeline.counts == plain.counts
    assert pipeline.model.to_bytes() == plain.model.to_bytes()


def test_a_record_with_no_id_of_its_own_is_never_a_label():
    _, batch = feed({"id": 1, "a": 1}, {"b": 2, "label": "ok"})
    assert (batch.predictions.ids, batch.counts["label", "joined"]) == ([1, 1], 0)


def test_a_bad_field_is_still_refused_where_no_event_waits():
    _, batch = feed({"id": 1, "a": 1}, {"id": 2, "case": {"n": 1}, "case.n": 2, "label": "ok"})
    assert [(each.source, each.reason) for each in batch.dead_letters] == [(1, "name_clash")]


def test_labels_of_one_class_alone_have_no_score():
    pipeline, _ = feed(*({"a": at, "label": "fraud"} for at in range(200)))
    assert not pipeline.scores.by_class() and pipeline.scores.summary().accuracy is None
    pipeline.process(as_records([{"a": 1, "label": "ok"}]))
    assert pipeline.scores.summary().accuracy == 199 / 200

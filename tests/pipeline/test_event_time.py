"""Label timeouts and default labels."""

import json
import random
from dataclasses import replace

import polars as pl
import pytest

from ketflow.errors import InputError
from ketflow_services.classifier import clock
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings
from tests.support.events import as_records, parsed, timeline

DAY = 86_400
START = 1_800_000_000
MONTH = Settings(time="at", label_timeout="30d", default_label="ok")


def event(id, day, **more):
    return {"id": id, "x": 1, "at": START + day * DAY, **more}


def tick(day):
    """Enough events to set the clock, wherever its last step ended."""
    return [event(f"tick {day} {n}", day) for n in range(5)]


def feed(*events, settings=MONTH):
    pipeline = Pipeline(settings)
    return pipeline, pipeline.process(as_records(events))


def test_every_event_is_learned_at_its_timeout_whenever_its_label_came():
    early = {"id": "c", "label": "early"}
    events = [event("a", 0), event("b", 0, label="inline"), event("c", 0), event("d", 0)]
    pipeline, batch = feed(early, *events, {"id": "d", "label": "late"}, *tick(29))
    assert not batch.scored.truths and not pipeline.model.classes
    batch = pipeline.process(as_records(tick(30)))
    assert batch.scored.truths == ["ok", "inline", "early", "late"]
    assert (batch.counts["truth", "learned"], batch.counts["waiting", "defaulted"]) == (4, 1)


def test_reports_that_come_before_the_timeout_bias_neither_the_model_nor_the_scores():
    rng, steps = random.Random(0), []
    for at in range(6000):
        steps.append((at, event(at, at / 100, x=rng.random())))
        if rng.random() < 0.1:
            steps.append((at + 100.5, {"id": at, "label": "fraud"}))
    _, batch = feed(*timeline(steps))
    first_shares = [each["probabilities"].get("fraud", 0) for each in parsed(batch)[3400:4000]]
    assert 0.05 < sum(first_shares) / 600 < 0.2
    assert batch.scored.truths[:1000].count("fraud") == pytest.approx(100, abs=30)


@pytest.mark.parametrize("extras", [{}, {"reason": "stolen"}])
def test_a_label_after_the_timeout_is_counted_and_the_default_stands(extras):
    overdue = {"id": "a", "label": "fraud", **extras}
    pipeline, batch = feed(event("a", 0), *tick(31), overdue, event("a", 31), *tick(62))
    assert batch.counts["label", "overdue"] == 1
    assert pipeline.model.classes == ("ok",)


def test_without_a_default_a_label_is_learned_at_once_and_the_timeout_drops_the_event():
    settings = replace(MONTH, default_label=None)
    label = {"id": "a", "label": "ok"}
    pipeline, batch = feed(event("a", 0), event("b", 0), label, settings=settings)
    assert batch.counts["truth", "learned"] == 1
    counts = pipeline.process(as_records([*tick(31), label | {"id": "b"}])).counts
    assert (counts["waiting", "timed_out"], counts["label", "overdue"]) == (1, 1)


@pytest.mark.parametrize("position", [0, 1, 2, 50])
@pytest.mark.parametrize("wrong", ["2999-01-01", 0])
def test_one_wrong_time_expires_nothing_and_stops_nothing(wrong, position):
    events = [event(at, at / 10) for at in range(100)]
    events.insert(position, {"id": "wrong", "x": 1, "at": wrong})
    pipeline, _ = feed(*events)
    assert pipeline.waiting >= 100 + (position > 2)
    pipeline.process(as_records(tick(41)))
    assert pipeline.counts["waiting", "defaulted"] >= 100


def test_the_clock_comes_back_after_a_run_of_wrong_times():
    pipeline, _ = feed(*tick(50_000), *tick(0), event("a", 1), *tick(2))
    assert pipeline.process(as_records([{"id": "a", "label": "x"}])).counts["label", "joined"]
    assert "x" in pipeline.process(as_records(tick(32))).scored.truths


def test_a_partition_that_is_read_behind_another_holds_the_clock_until_it_is_idle(monkeypatch):
    def records(partition, events):
        return [Record(json.dumps(each).encode(), partition=partition) for each in events]

    monkeypatch.setattr(clock, "IDLE_EVENTS", 20)
    pipeline = Pipeline(MONTH)
    pipeline.process(records(1, tick(0)) + records(0, tick(1) + tick(40) + tick(41)))
    assert not pipeline.counts["waiting", "defaulted"]
    pipeline.process(records(0, tick(42) + tick(43)))
    assert pipeline.counts["waiting", "defaulted"] == 10


def test_a_reused_id_leaves_the_earlier_event_its_label_and_a_duplicate_is_learned_once():
    fraud = [{"id": id, "label": "fraud"} for id in "ab"]
    _, batch = feed(event("a", 0), event("b", 0), *fraud, event("a", 1), event("b", 0), *tick(32))
    assert batch.scored.truths == ["fraud", "fraud", "ok"]


def test_a_duplicate_may_list_its_features_in_another_order():
    first = event("a", 0, y=2)
    _, batch = feed(first, {"id": "a", "label": "fraud"}, dict(reversed(first.items())), *tick(32))
    assert batch.scored.truths == ["fraud"]


def test_events_that_waited_before_there_was_a_timeout_get_a_whole_one():
    pipeline, _ = feed(event("old", 0), settings=Settings())
    pipeline.reconfigure(MONTH)
    assert not pipeline.process(as_records(tick(100) + tick(129))).scored.truths
    assert len(pipeline.process(as_records(tick(130))).scored.truths) == 6


def test_held_labels_are_learned_once_the_default_is_taken_away():
    pipeline, _ = feed(*(event(at, 0, label="fraud") for at in range(10)))
    pipeline.reconfigure(Settings())
    assert pipeline.process(as_records(tick(0))).scored.truths == ["fraud"] * 10


def test_on_kafka_the_records_timestamp_is_the_default_time():
    records = as_records({"id": at, "x": 1} for at in range(9))
    for record in records:
        record.timestamp = record.offset * DAY * 1000
    batch = Pipeline(Settings(label_timeout="5d", default_label="0")).process(records)
    assert (batch.scored.truths, parsed(batch)[-1]["prediction"]) == ([0, 0, 0], 0)


@pytest.mark.parametrize("wrong", [{"at": None}, {"at": "soon"}, {"at": "03/04/2026"}])
def test_an_event_without_a_readable_time_is_a_dead_letter(wrong):
    _, batch = feed(event("a", 0) | wrong, {"id": "b", "features": {"x": 1}, "at": START})
    assert [each.reason for each in batch.dead_letters] == ["bad_time"]
    assert batch.predictions.ids == ["b"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_timeout": "30"}, "with its unit"),
        ({"label_timeout": "0d"}, "above zero"),
        ({"label_timeout": "30d"}, "needs --time"),
        ({"default_label": "ok"}, "needs --label-timeout"),
        ({"time": "id"}, "different fields"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        feed(event("a", 0), settings=Settings(**settings))


def test_in_a_table_a_row_without_a_label_gets_the_default_at_once():
    batch = EventBatch.of_frame(pl.DataFrame({"x": [1.0, 2.0]}), [0, 1], [None, "fraud"])
    result = Pipeline(Settings(default_label="ok")).process_batch(batch)
    assert result.scored.truths == ["ok", "fraud"]


def test_the_model_reads_the_time_as_a_time_in_the_declared_order():
    assert Pipeline(MONTH).model.fields == {"at": "time"}
    dates = [{"id": at, "at": f"0{1 + at // 3}/02/2026"} for at in range(6)]
    for order, n_defaulted in (("time:dmy", 0), ("time:mdy", 3)):
        pipeline, batch = feed(*dates, settings=replace(MONTH, field={"at": order}))
        assert pipeline.model.fields == {"at": order}
        assert batch.counts["waiting", "defaulted"] == n_defaulted

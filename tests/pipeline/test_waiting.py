"""Waiting events on disk, and the sample that is kept past a limit."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from ketflow_services.classifier import closed
from ketflow_services.classifier.left_out import left_out
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings
from ketflow_services.store import buffered
from ketflow_services.store.buffered import write_changes
from ketflow_services.store.disk import Disk
from tests.support.events import as_records, outputs, timeline, untidy_events

RULES = {
    "plain": Settings(block_size=50),
    "limit": Settings(block_size=50, max_pending=60),
    "timeout": Settings(block_size=50, label_timeout="40s", max_pending_bytes=4000),
    "default": Settings(block_size=50, label_timeout="40s", default_label="ok"),
}
UNTIDY = as_records(untidy_events(1200))
for _record in UNTIDY:
    _record.timestamp, _record.partition = 1000 * _record.offset, _record.offset % 2


def state_of(pipeline):
    parts = pipeline.scores.to_record(), pipeline.join.to_record(), pipeline.presence.state
    return pipeline.model.to_bytes(), pipeline.counts, parts


def run(events, **settings):
    pipeline = Pipeline(Settings(freeze=True, **settings))
    outputs(pipeline, as_records(events), 4000)
    return pipeline


def test_labels_that_are_far_behind_are_all_joined_by_default():
    n = 102_000
    events = [b'{"id":%d,"x":1}' % at for at in range(n)]
    pipeline = run(events + [b'{"id":%d,"label":"ok"}' % at for at in range(0, n, 50)])
    assert pipeline.counts["label", "joined"] == n // 50
    assert len(pipeline.store.changes().puts) < 20_000 and len(pipeline.snapshot()) < 2 << 20


def test_a_stream_whose_labels_come_with_it_never_uses_the_disk():
    pipeline = run({"x": at, "label": at % 2} for at in range(20_000))
    assert pipeline.store.disk is None and not pipeline.store.has_changes


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("batch_size", [1, 70])
def test_neither_batching_nor_writes_to_disk_change_anything(rules, batch_size, monkeypatch):
    in_memory, on_disk = Pipeline(RULES[rules]), Pipeline(RULES[rules])
    expected = outputs(in_memory, UNTIDY)
    monkeypatch.setattr(buffered, "_MAX_CHANGES", 20)
    assert outputs(on_disk, UNTIDY, batch_size) == expected
    assert state_of(on_disk) == state_of(in_memory)
    assert on_disk.store.n_writes > 10


@pytest.mark.parametrize("rules", RULES)
def test_what_was_read_since_a_snapshot_is_enough_to_replay(rules, monkeypatch):
    monkeypatch.setattr(buffered, "_MAX_CHANGES", 20)
    live = Pipeline(RULES[rules])
    outputs(live, UNTIDY[:900], 100)
    write_changes(live.store.disk, live.store.take_changes(), {})
    live.store.record_reads()
    snapshot, expected = live.snapshot(), outputs(live, UNTIDY[900:], 37)
    disk = Disk.temporary()
    disk.write(live.store.take_reads().items(), ())
    replayed = Pipeline.restore(snapshot, Settings(), disk=disk)
    assert outputs(replayed, UNTIDY[900:], 200) == expected
    assert state_of(replayed) == state_of(live)


@pytest.mark.parametrize("limit", [{"max_pending": 1000}, {"max_pending_bytes": 170_000}])
def test_past_a_limit_labels_go_on_joining_and_the_notes_name_it(limit):
    steps = [(at, {"id": at, "x": 1}) for at in range(20_000)]
    steps += [(at + 5000.5, {"id": at, "label": "ok"}) for at in range(15_000)]
    pipeline, joined = Pipeline(Settings(freeze=True, **limit)), []
    records = as_records(timeline(steps))
    for start in range(5000, len(records) + 1, 5000):
        joined.append(pipeline.process(records[start - 5000 : start]).counts["label", "joined"])
        assert max(pipeline.join.waiting.fullness.values()) <= 1
    assert min(joined[1:]) > 30
    assert pipeline.counts["label", "expired"] == 15_000 - sum(joined)
    [note] = left_out(pipeline.join, pipeline.counts)
    assert f"raise --{next(iter(limit)).replace('_', '-')}," in note


def test_the_sample_does_not_favour_the_class_whose_labels_come_sooner():
    rng, steps = random.Random(0), []
    for at in range(40_000):
        label, delay = ("quick", 20.5) if rng.random() < 0.5 else ("slow", 4000.5)
        steps += [(at, {"id": at, "x": 1}), (at + delay, {"id": at, "label": label})]
    batch = Pipeline(Settings(freeze=True, max_pending=1000)).process(as_records(timeline(steps)))
    weighted = Counter()
    for truth, weight in zip(batch.scored.truths, batch.pairs.weights, strict=True):
        weighted[truth] += weight
    assert batch.scored.truths.count("slow") < 6000
    assert weighted == pytest.approx({"quick": 20_000, "slow": 20_000}, rel=0.05)


def test_events_that_never_get_a_label_do_not_crowd_out_prompt_labels():
    steps = [(at, {"id": at, "x": 1}) for at in range(30_000)]
    steps += [(at + 50.5, {"id": at, "label": "ok"}) for at in range(0, 30_000, 10)]
    assert run(timeline(steps), max_pending=1000).counts["label", "joined"] == 3000


def test_labels_of_dropped_events_are_not_blamed_on_their_ids(monkeypatch):
    monkeypatch.setattr(closed, "_SMALLEST_GENERATION", 100)
    events = [{"id": at, "x": 1} for at in range(2000)]
    pipeline = run(events + [{"id": at, "label": "ok"} for at in range(2000)], max_pending=50)
    assert pipeline.counts["label", "early"] == 0
    assert not any("without an event" in each for each in left_out(pipeline.join, pipeline.counts))


def test_a_store_over_a_lowered_limit_shrinks_to_it():
    pipeline = run({"id": at, "x": 1} for at in range(1000))
    pipeline.reconfigure(replace(Settings(), max_pending=100))
    pipeline.process(as_records({"id": -at, "x": 1} for at in range(1, 1000)))
    assert 90 < pipeline.waiting <= 100

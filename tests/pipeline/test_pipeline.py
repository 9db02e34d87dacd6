import json
import random
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow import HybridQuantumClassifier
from ketflow.errors import BackendError, FormatError, InputError
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import SOURCE_HEADER, Event, Record, source_of
from ketflow_services.classifier.pipeline import Pipeline, model_in_snapshot
from ketflow_services.classifier.results import EFFECTS, RECORD_OUTCOMES
from ketflow_services.settings import Settings
from tests.support.events import (
    as_records,
    labelled_events,
    outputs,
    parsed,
    read_original,
    untidy_events,
)

SMALL = Settings(block_size=50, max_pending=20)
UNTIDY = as_records(untidy_events(900))
LABELLED = as_records(labelled_events(600))


def trained(settings=SMALL):
    pipeline = Pipeline(settings)
    pipeline.process(LABELLED)
    return pipeline


def memory(pipeline):
    """What a pipeline has learned and counted."""
    probe = pipeline.model.predict_proba_one({"x": 0.1, "noise": 0.3, "city": "Oslo"})
    return probe, pipeline.counts, pipeline.scores.to_record(), pipeline.waiting


def test_predictions_are_the_librarys_own():
    model, expected = HybridQuantumClassifier(block_size=50), []
    for event in labelled_events(600):
        x = event["features"]
        expected.append((model.predict_one(x), model.predict_proba_one(x)))
        model.learn_one(x, event["label"])
    got = parsed(Pipeline(SMALL).process(LABELLED))
    assert [(each["prediction"], each["probabilities"]) for each in got] == expected


@pytest.mark.parametrize("batch_size", [1, 7, 500])
def test_batching_changes_nothing(batch_size):
    whole, cut = Pipeline(SMALL), Pipeline(SMALL)
    assert outputs(cut, UNTIDY, batch_size) == outputs(whole, UNTIDY)
    assert memory(cut) == memory(whole)


def test_a_burst_of_wide_events_gives_what_small_batches_give():
    rng = random.Random(0)
    events = [{"id": at, **{f"f{n}": rng.random() for n in range(500)}} for at in range(300)]
    records = as_records([*events, *({"id": at, "label": at % 2} for at in range(300)), *events])
    assert outputs(Pipeline(Settings()), records) == outputs(Pipeline(Settings()), records, 7)


def test_each_record_is_counted_once():
    pipeline = Pipeline(SMALL)
    pipeline.process(UNTIDY)
    assert sum(pipeline.counts[pair] for pair in RECORD_OUTCOMES) == len(UNTIDY)
    assert set(pipeline.counts) <= {*RECORD_OUTCOMES, *EFFECTS}
    assert {("label", "expired"), ("label", "early"), ("label", "repeated")} <= set(pipeline.counts)


def test_a_frame_gives_the_bytes_that_its_rows_give_as_records():
    events = list(labelled_events(700))
    for at, event in enumerate(events):
        event["label"] = None if at % 3 == 0 else event["label"]
        event["features"]["x"] = None if at % 11 == 0 else event["features"]["x"]
    by_record, by_frame, lines = Pipeline(SMALL), Pipeline(SMALL), b""
    for part in (events[:1], events[1:300], [], events[300:]):
        columns = [[event[name] for event in part] for name in ("features", "id", "label")]
        lines += by_frame.process_batch(
            EventBatch.of_frame(pl.DataFrame(columns[0]), *columns[1:])
        ).predictions.lines()
    assert lines == by_record.process(as_records(events)).predictions.lines()
    assert memory(by_frame)[0] == memory(by_record)[0]
    assert by_frame.scores.summary() == by_record.scores.summary()


def test_decoded_events_give_what_records_give():
    events = [Event(e["id"], e["features"], e["label"]) for e in labelled_events(600)]
    assert parsed(Pipeline(SMALL).process_events(events)) == parsed(
        Pipeline(SMALL).process(LABELLED)
    )


def test_the_stream_goes_on_after_bad_records():
    bad = [b"{", b"\xff", b"[]", b'{"features": 1}', b'{"a": "' + b"x" * 2**20 + b'"}']
    batch = Pipeline(Settings()).process(as_records([*bad, None, {"id": "next", "a": 1}]))
    assert [letter.source for letter in batch.dead_letters] == [0, 1, 2, 3, 4]
    assert [read_original(letter.encode()) for letter in batch.dead_letters] == [*bad[:4], None]
    assert (batch.predictions.sources, batch.predictions.ids) == ([6], ["next"])
    assert batch.counts["tombstone", "skipped"] == 1


def test_one_class_too_many_is_predicted_and_becomes_a_dead_letter():
    records = as_records({"a": 1, "label": f"class {at}"} for at in range(1100))
    batch = Pipeline(Settings(block_size=2000)).process(records)
    last = batch.dead_letters[-1]
    assert len(batch.predictions) == len(records)
    assert (last.reason, read_original(last.encode())) == ("too_many_classes", records[-1].value)
    assert batch.counts["truth", "learned"] + len(batch.dead_letters) == len(records)


def test_any_text_can_name_a_class():
    names = ['a"b', "line\nbreak", "back\\slash", "\u2028", "%s", "9" * 40, "1e999"]
    pipeline = Pipeline(Settings())
    batch = pipeline.process(as_records({"a": 1, "label": name} for name in ["x", *names * 2]))
    assert set(parsed(batch)[-1]["probabilities"]) >= {name for name in names if name.strip()}
    assert memory(Pipeline.restore(pipeline.snapshot(), Settings())) == memory(pipeline)


def test_a_drift_raises_an_alert_that_names_what_moved():
    events = list(labelled_events(5000))
    for event in events[4000:]:
        event["features"]["noise"] += 3
    first = Pipeline(Settings()).process(as_records(events)).alerts[0]
    alert = json.loads(first.encode())
    assert 4000 <= first.source < 4400
    assert (alert["alert"], alert["features"][0]) == ("drift", "noise")
    assert alert["statistic"] >= alert["threshold"]


_names = st.sampled_from(["id", "label", "features", "a", "b", ""])
_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
_values = st.recursive(
    _scalars, lambda inner: st.lists(inner) | st.dictionaries(_names, inner), max_leaves=4
)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(_names, _values) | st.binary(max_size=8), min_size=8, max_size=30))
def test_any_record_gives_a_result_or_a_dead_letter(events):
    pipeline = Pipeline(Settings(block_size=10))
    batch = pipeline.process(as_records(events * 3))
    labels = sum(count for (kind, _), count in batch.counts.items() if kind == "label")
    assert len(parsed(batch)) + len(batch.dead_letters) + labels == 3 * len(events)
    for each in parsed(batch):
        assert each["prediction"] is None or sum(each["probabilities"].values()) == pytest.approx(1)
    assert memory(Pipeline.restore(pipeline.snapshot(), Settings())) == memory(pipeline)


@pytest.mark.parametrize("cut", [0, 13, 777])
def test_a_restored_pipeline_goes_on_exactly(cut):
    undisturbed = Pipeline(SMALL)
    undisturbed.process(UNTIDY[:cut])
    restored = Pipeline.restore(undisturbed.snapshot(), Settings())
    assert outputs(restored, UNTIDY[cut:], 100) == outputs(undisturbed, UNTIDY[cut:])
    assert memory(restored) == memory(undisturbed)


def test_a_snapshot_holds_the_model_for_export():
    pipeline = trained()
    exported = HybridQuantumClassifier.from_bytes(model_in_snapshot(pipeline.snapshot()))
    assert exported.predict_proba_one({"x": 1}) == pipeline.model.predict_proba_one({"x": 1})


def test_a_damaged_snapshot_is_refused():
    with pytest.raises(FormatError, match="truncated or damaged"):
        Pipeline.restore(trained().snapshot()[:-1], SMALL)


def test_settings_that_conflict_with_the_stored_model_are_refused():
    snapshot, given = trained().snapshot(), frozenset({"block_size"})
    Pipeline.restore(snapshot, Settings(block_size=50, given=given))
    with pytest.raises(InputError, match=r"block_size is set to 64, but .* made with 50"):
        Pipeline.restore(snapshot, Settings(block_size=64, given=given))


def test_new_rules_wait_for_reconfigure():
    changed = replace(SMALL, freeze=True, label="y")
    pipeline = Pipeline.restore(trained().snapshot(), changed)
    event = as_records([{"features": {"x": 1}, "label": "ok", "y": "fraud"}])
    assert not pipeline.frozen
    assert pipeline.process(event).scored.truths == ["ok"]
    assert (pipeline.reconfigure(changed), pipeline.reconfigure(changed)) == (True, False)
    assert pipeline.frozen
    assert pipeline.process(event).scored.truths == ["fraud"]


def test_a_frozen_pipeline_scores_but_does_not_learn():
    pipeline = trained()
    before = memory(pipeline)[0]
    pipeline.reconfigure(Settings(freeze=True))
    batch = pipeline.process(as_records(labelled_events(1000, seed=1, swap_at=0)))
    assert memory(pipeline)[0] == before
    assert (batch.counts["truth", "frozen"], batch.trainings) == (1000, [])
    assert pipeline.scores.summary().accuracy < 0.2


def test_a_rollback_keeps_pending_events_and_what_was_emitted_for_them():
    pipeline = trained()
    good = pipeline.model.to_bytes()
    pipeline.process(as_records(labelled_events(1500, seed=1, swap_at=0)))
    assert pipeline.process(as_records([{"id": "p", "x": 1.5}])).predictions.predicted == ["ok"]
    pipeline.replace_model(HybridQuantumClassifier.from_bytes(good))
    batch = pipeline.process(as_records([{"x": 1.5}, {"id": "p", "label": "fraud"}]))
    assert (batch.predictions.predicted, batch.scored.predicted) == (["fraud"], ["ok"])


def test_a_scorer_predicts_and_changes_nothing():
    model = trained().model
    published = HybridQuantumClassifier.from_bytes(model.to_bytes(serving_only=True))
    scorer = Pipeline(SMALL, published, role="scorer")
    events = [*labelled_events(120, seed=2), {"id": "e1", "label": "ok"}, b"{"]
    batch = scorer.process(as_records(events))
    expected = [model.predict_proba_one(event["features"]) for event in events[:120]]
    assert [each["probabilities"] for each in parsed(batch)] == expected
    assert (batch.counts["label", "skipped"], len(batch.dead_letters), scorer.waiting) == (1, 1, 0)


def test_a_scorer_skips_a_label_with_other_fields_where_it_has_seen_the_event():
    reviewed = {"label": "ok", "reviewer": "Ann"}
    events = [{"id": 1, "x": 1}, {"id": 1} | reviewed, {"id": 2} | reviewed]
    records = as_records([*events, {"id": 3, "x": 1}, {"id": 3, "x": 2} | reviewed])
    for role in ("scorer", "all"):
        assert Pipeline(SMALL, role=role).process(records).predictions.sources == [0, 2, 3, 4]
    assert len(Pipeline(SMALL, role="scorer").preview(records).predictions) == len(records)


@pytest.mark.parametrize("batch_size", [3, None])
def test_a_learner_learns_as_all_does_and_scores_what_scorers_emitted(batch_size):
    roomy = replace(SMALL, max_pending=10_000)
    together = Pipeline(roomy)
    emitted = outputs(together, UNTIDY)["predictions"]
    rng, timeline = random.Random(0), list(enumerate(UNTIDY))
    for at, message in emitted:  # before the event, before its label, or after both
        headers = [(SOURCE_HEADER, source_of(UNTIDY[at]).encode())]
        timeline.append((at + rng.uniform(-50, 150), Record(message, topic="out", headers=headers)))
    timeline.append((0, Record(b"not ours", topic="out")))
    records = [record for _, record in sorted(timeline, key=lambda entry: entry[0])]

    learner = Pipeline(roomy, role="learner", prediction_topic="out")
    written = outputs(learner, records, batch_size)
    assert written["predictions"] == written["dead_letters"] == []
    assert memory(learner)[0] == memory(together)[0]
    assert learner.counts["prediction", "skipped"] == 1
    ours, theirs = learner.scores.summary(), together.scores.summary()
    assert (ours.n, ours.accuracy) == (theirs.n, theirs.accuracy)
    assert ours.baseline_accuracy == theirs.baseline_accuracy
    assert ours.log_loss == pytest.approx(theirs.log_loss)


def test_a_learner_writes_the_dead_letters_of_the_label_topic():
    learner = Pipeline(SMALL, role="learner", label_topic="labels")
    batch = learner.process([Record(b"{", topic="events"), Record(b"{", topic="labels")])
    assert [letter.source for letter in batch.dead_letters] == [1]


def test_a_restore_does_not_refill_the_circuit_budget():
    snapshot, frugal = trained().snapshot(), replace(SMALL, budget=45)
    unlabelled = as_records([{"x": 1}] * 30)
    Pipeline.restore(snapshot, frugal, role="scorer").process(unlabelled)
    with pytest.raises(BackendError, match="budget"):
        Pipeline.restore(snapshot, frugal, role="scorer").process(unlabelled)


def test_the_settings_make_the_model():
    model = Pipeline(Settings(recipe="paper", qubits=2, shots=64, seed=4)).model
    assert (model.recipe, model.n_qubits, model.n_layers) == ("paper", 2, 3)
    assert (model.describe()["shots"], model.seed) == (64, 4)

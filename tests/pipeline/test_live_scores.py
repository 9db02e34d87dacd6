"""Scores by class and verdicts, through a real pipeline."""

import random
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from sklearn import metrics

from ketflow import HybridQuantumClassifier
from ketflow_services.classifier.events import SOURCE_HEADER, Record, source_of
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.scoring.class_counts import MAX_CLASSES
from ketflow_services.settings import Settings
from tests.support.events import (
    as_records,
    labelled_events,
    labels_of,
    late_by,
    outputs,
    parsed,
    rare_events,
    timeline,
    unlabelled,
)


@pytest.fixture(scope="module")
def model():
    pipeline = Pipeline(Settings())
    pipeline.process(as_records(rare_events(4000, 0.05)))
    return pipeline.model.to_bytes()


def frozen(model, role="all", **settings):
    loaded = HybridQuantumClassifier.from_bytes(model)
    return Pipeline(Settings(freeze=True, **settings), loaded, role=role, prediction_topic="out")


def verdict(pipeline):
    return pipeline.scores.judgement()


def test_the_window_grows_to_hold_a_class_of_two_in_a_thousand(model):
    pipeline, events = frozen(model), list(rare_events(100_000, 0.002, seed=1))
    emitted = pipeline.process(as_records(events)).predictions
    fraud, ok = (pipeline.scores.by_class()[label] for label in ("fraud", "ok"))
    assert fraud.n_own >= 100 and ok.n_labels < 5000 < 40_000 < fraud.n_labels
    truths = [event["label"] == "fraud" for event in events[-fraud.n_labels :]]
    flags = [label == "fraud" for label in emitted.predicted[-fraud.n_labels :]]
    shares = emitted.probabilities[-fraud.n_labels :, emitted.classes.index("fraud")]
    assert fraud.scores.recall.value == pytest.approx(metrics.recall_score(truths, flags))
    assert fraud.scores.precision.value == pytest.approx(metrics.precision_score(truths, flags))
    expected = metrics.average_precision_score(truths, shares)
    assert fraud.scores.average_precision.value == pytest.approx(expected, abs=0.02)
    assert len(msgspec.msgpack.encode(pipeline.scores.to_record())) < 250_000


def test_the_order_of_a_batch_of_labels_changes_no_score(model):
    events, found = list(rare_events(5000, 0.1, seed=1)), []
    labels = labels_of(events)
    shuffled = random.Random(0).sample(labels, len(labels))
    for order in (labels, shuffled, sorted(labels, key=lambda label: label["label"])):
        pipeline = frozen(model)
        outputs(pipeline, as_records(unlabelled(events) + order), 700)
        scores, fraud = pipeline.scores.summary(), pipeline.scores.by_class()["fraud"].scores
        ranking = round(fraud.average_precision.value, 3)
        found.append((scores.accuracy, scores.log_loss, fraud.precision, ranking))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("slow", ["ok", "fraud"])
def test_the_class_whose_labels_come_sooner_is_not_flattered(model, slow):
    events = list(rare_events(16_000, 0.1, seed=1))
    steps = list(enumerate(unlabelled(events)))
    for at, label in enumerate(labels_of(events)):
        if (due := at + (4000.5 if label["label"] == slow else 0.5)) < len(events):
            steps.append((due, label))
    pipeline = frozen(model)
    pipeline.process(as_records(timeline(steps)))
    assert pipeline.scores.by_class()["fraud"].scores.rate.value == pytest.approx(0.1, abs=0.02)
    assert np.mean(pipeline.scores.window().labels[:, 0] == "fraud") == pytest.approx(0.1, abs=0.03)


def test_a_learner_gives_a_label_its_events_place_and_weight(model):
    """The predictions come last, so every label has had to wait for its own."""
    records = as_records(late_by(400, list(rare_events(3000, 0.1, seed=1))))
    together, learner = frozen(model, max_pending=100), frozen(model, "learner", max_pending=100)
    answers = [
        Record(message, topic="out", headers=[(SOURCE_HEADER, source_of(records[at]).encode())])
        for at, message in outputs(together, records)["predictions"]
    ]
    outputs(learner, records + answers, 500)
    ours, theirs = learner.scores.to_record(), together.scores.to_record()
    assert max(theirs.latest.weights) > 1
    assert ours.latest.positions == theirs.latest.positions
    assert ours.history.periods == theirs.history.periods


def test_null_predictions_are_in_no_figure():
    pipeline = Pipeline(Settings())
    batch = pipeline.process(as_records(late_by(2000, list(labelled_events(3600)))))
    assert sum(each["prediction"] is None for each in parsed(batch)) > 2000
    assert verdict(pipeline).latest == pipeline.scores.summary().accuracy > 0.9


def test_endless_classes_take_bounded_room():
    pipeline = frozen(Pipeline(Settings()).model.to_bytes())
    pipeline.model.learn_one({"x": 1}, "first")
    pipeline.process(as_records({"x": 1, "label": f"class {at}"} for at in range(3000)))
    assert len(pipeline.scores.by_class()) == MAX_CLASSES


def test_accuracy_that_holds_while_the_rare_class_is_lost_has_not_held(model):
    pipeline = frozen(model)
    pipeline.process(as_records(rare_events(8000, 0.02, seed=1)))
    events = list(rare_events(12_000, 0.02, seed=2, separation=0))
    for event in events:
        event["features"]["x"] -= 1
    assert pipeline.process(as_records(events)).alerts
    found = verdict(pipeline)
    assert (found.verdict, found.reason) == ("lower", "rare_class") and found.latest > 0.96


def test_a_rare_class_that_slides_away_with_no_alarm_has_not_held(model):
    pipeline, said = frozen(model), []
    for seed, separation in enumerate((4, 4, 3.3, 2.6, 2, 2), 1):
        pipeline.process(as_records(rare_events(10_000, 0.01, seed, separation)))
        said.append(verdict(pipeline))
    assert not pipeline.scores.verdicts.state.episodes
    assert said[1].verdict == "held"
    assert (said[-1].verdict, said[-1].reason) == ("lower", "rare_class")


def test_a_rare_class_that_grows_rarer_is_ranked_no_worse(model):
    pipeline = frozen(model)
    pipeline.process(as_records(rare_events(10_000, 0.08, seed=1, separation=2)))
    pipeline.process(as_records(rare_events(25_000, 0.01, seed=2, separation=2)))
    assert verdict(pipeline).verdict == "held"


def test_a_new_decision_rule_gets_a_level_of_its_own(model):
    pipeline = frozen(model)
    pipeline.process(as_records(rare_events(4000, 0.05, seed=1)))
    before = verdict(pipeline)
    pipeline = Pipeline.restore(pipeline.snapshot(), Settings(positive="fraud", flag_share=0.2))
    pipeline.process(as_records(rare_events(6000, 0.05, seed=2)))
    after = verdict(pipeline)
    assert before.verdict == after.verdict == "held" and after.healthy < before.healthy - 0.05


@pytest.mark.parametrize("seed", range(4))
def test_stories_of_breaks_freezes_and_restarts(seed):
    """A source breaks and is mended. The emitted predictions tell the true accuracy."""
    rng, delay = random.Random(seed), (0, 1500)[seed % 2]
    settings, stretches = Settings(), [(5000, False), (3000, True), (3500 + delay, False)]
    pipeline, events, hits, said = Pipeline(settings), [], [], []
    for number, (length, is_broken) in enumerate(stretches):
        for event in labelled_events(length, 10 * seed + number):
            event["features"]["x"] = 3 + rng.random() if is_broken else event["features"]["x"]
            events.append(event | {"id": len(events)})
    stream = list(late_by(delay, events))[:-delay] if delay else events
    for offset in range(0, len(stream), 250):
        records = as_records(stream[offset : offset + 250], start=offset)
        for record in records:
            record.timestamp = 1000 * record.offset + 1
        emitted = pipeline.process(records).predictions
        hits += [
            events[id]["label"] == each
            for id, each in zip(emitted.ids, emitted.predicted, strict=True)
        ]
        if seed > 1 and len(hits) > 4500:
            settings = replace(settings, freeze=True)
            pipeline.reconfigure(settings)
        before = verdict(pipeline)
        if rng.random() < 0.1:
            pipeline = Pipeline.restore(pipeline.snapshot(), settings, disk=pipeline.store.disk)
            assert verdict(pipeline) == before
        if pipeline.scores.verdicts.state.episodes and len(hits) > 5500:
            said.append(before.verdict)
            assert before.verdict in ("unknown", "lower") or np.mean(hits[-500:]) > 0.92
    episodes = pipeline.scores.verdicts.state.episodes
    assert "lower" in [*said, *(each.outcome.verdict for each in episodes if each.outcome)]
    assert said[-1] != "lower" and all(each.time for each in episodes)

"""Decisions as the pipeline makes, keeps and scores them."""

import json

import pytest

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings
from tests.support.command import error_of, ketflow
from tests.support.events import as_records, labelled_events, outputs, timeline, untidy_events

SHARE = Settings(positive="fraud", flag_share=0.1)


def flagged_share(pipeline, events):
    predicted = pipeline.process(as_records(events)).predictions.predicted
    return predicted.count("fraud") / len(predicted)


def test_a_share_does_not_depend_on_batches_or_on_a_restore():
    records = as_records(untidy_events(1500))
    whole = Pipeline(SHARE)
    expected = outputs(whole, records)["predictions"]
    assert outputs(Pipeline(SHARE), records, 7)["predictions"] == expected
    first = Pipeline(SHARE)
    n_made = len(first.process(records[:900]).predictions)
    second = Pipeline.restore(first.snapshot(), Settings())
    rest = second.process(records[900:]).predictions.messages()
    assert rest == [message for _, message in expected[n_made:]]
    assert second.model.to_bytes() == whole.model.to_bytes()


def test_an_event_whose_label_comes_late_counts_once():
    """Most late labels are of the flagged class, so counting their rows would raise the bar."""
    steps = []
    for at, event in enumerate(labelled_events(8000)):
        label = event.pop("label")
        steps.append((at, event))
        if label == "fraud" or at % 5 == 0:
            steps.append((at + 20.5, {"id": event["id"], "label": label}))
    pipeline, events = Pipeline(SHARE), timeline(steps)
    pipeline.process(as_records(events[:4000]))
    pipeline.model.set_decision("fraud", flag_share=0.2)
    assert flagged_share(pipeline, events[4000:]) == pytest.approx(0.2, abs=0.015)


def test_a_scorer_starts_from_the_published_bar_and_then_follows_its_own_events():
    learner = Pipeline(SHARE, role="learner")
    learner.process(as_records(labelled_events(3000)))
    published = HybridQuantumClassifier.from_bytes(learner.model.to_bytes(serving_only=True))
    scorer = Pipeline(Settings(), published, role="scorer")
    rows = [each["features"] for each in labelled_events(500, seed=1)]
    first = scorer.model.predict_many(rows)
    assert first == learner.model.predict_many(rows)
    assert set(first) == {"ok", "fraud"}
    fraud = [each for each in labelled_events(6000, seed=2) if each["label"] == "fraud"]
    scorer.process(as_records(fraud[:1000]))
    assert flagged_share(scorer, fraud[1000:]) == pytest.approx(0.1, abs=0.02)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    pipeline = Pipeline(Settings(positive="fraud", threshold=0.001))
    pipeline.process(as_records(labelled_events(1000)))
    path = tmp_path_factory.mktemp("decisions") / "model.ketflow"
    pipeline.model.save(path)
    return path


@pytest.mark.parametrize(
    ("settings", "decision"),
    [
        ({}, ("fraud", 0.001, None)),
        ({"threshold": 0.7}, ("fraud", 0.7, None)),
        ({"flag_share": 0.2}, ("fraud", None, 0.2)),
        ({"positive": "ok"}, ("ok", 0.001, None)),
        ({"positive": ""}, (None, None, None)),
    ],
)
def test_settings_change_the_decision_of_a_saved_model_or_a_stored_state(saved, settings, decision):
    snapshot = Pipeline(Settings(model=saved)).snapshot()
    given = Settings(model=saved, **settings, given=frozenset(settings))
    for model in (Pipeline(given).model, Pipeline.restore(snapshot, given).model):
        assert (model.positive, model.threshold, model.flag_share) == decision


def test_a_frozen_model_refuses_a_class_that_it_will_never_know(saved):
    with pytest.raises(InputError, match=r"no label has been 'Fraud'.*'fraud'"):
        Pipeline(Settings(model=saved, freeze=True, positive="Fraud"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--threshold 0.2", "--threshold needs --positive"),
        ("--positive a", "--positive needs --threshold or --flag-share"),
        ("--positive a --threshold 0.2 --flag-share 0.1", "--threshold and --flag-share cannot"),
        ("--positive a --flag-share 5", "--flag-share must be at most 1"),
    ],
)
def test_flags_that_make_no_decision_are_refused(flags, cause):
    assert cause in error_of(ketflow("run", "-", *flags.split(), input=""))


def test_evaluate_scores_what_run_emits(tmp_path):
    events, path = list(labelled_events(1500)), tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, events)))
    flags = ["--positive", "fraud", "--flag-share", "0.1"]
    emitted = map(json.loads, ketflow("run", path, *flags).stdout.splitlines())
    hits = [one["prediction"] == each["label"] for one, each in zip(emitted, events, strict=True)]
    summary = json.loads(ketflow("evaluate", path, *flags, "--baselines=none", "--json").stdout)
    assert summary["models"]["ketflow"]["accuracy"] == pytest.approx(sum(hits) / (len(hits) - 1))
    assert sum(hits) < 0.7 * len(hits)

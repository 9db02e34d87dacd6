"""The protocol and the scores, with River and scikit-learn as oracles."""

import json
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import datasets, evaluate, forest, metrics, tree

from ketflow import HybridQuantumClassifier
from ketflow.drift.reading import Reading, Trace
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.evaluation.baselines import RiverContender, _ScaledSoftmax, make_baseline
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.decision_rule import DecisionRule
from ketflow_services.evaluation.drift_log import MAX_POINTS, DriftLog
from ketflow_services.evaluation.evaluation import score
from ketflow_services.evaluation.features import MAX_LEVELS, N_BUCKETS, BaselineEncoder
from ketflow_services.evaluation.protocol import LabelSchedule, Protocol, Rows
from ketflow_services.evaluation.stream import FileStream
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.settings import Settings

PHISHING = list(datasets.Phishing().take(700))


def pieces(pairs, size):
    for start in range(0, len(pairs), size):
        features, labels = zip(*pairs[start : start + size], strict=True)
        yield Rows(pl.DataFrame(features, infer_schema_length=None), labels)


def play(protocol, labels, size):
    """The steps as text: 3 predicts row 3, +3 learns it. Then which rows are scored."""
    schedule, steps, truths = LabelSchedule(protocol), [], []
    for rows in pieces([({"x": 0}, label) for label in labels], size):
        round = schedule.next_round(rows)
        truths += round.truths
        for step in round.steps:
            steps += [str(step.position)] * (not step.is_late)
            steps += [f"+{step.position}"] * (step.label is not None)
    return " ".join(steps), [at for at, truth in enumerate(truths) if truth is not None]


@pytest.mark.parametrize(
    ("protocol", "steps", "scored"),
    [
        (Protocol(), "0 +0 1 +1 2 3 +3 4 +4", [1, 3, 4]),
        (Protocol(label_delay=3), "0 1 2 +0 3 +1 4", [3, 4]),
        (Protocol(label_batch=2), "0 1 +0 +1 2 3 +3 4", [3, 4]),
        (Protocol(warm_up=4), "0 +0 1 +1 2 3 +3 4 +4", [4]),
        (Protocol(labelled_share=0), "0 1 2 3 4", []),
    ],
)
def test_when_labels_are_given_and_which_rows_are_scored(protocol, steps, scored):
    assert play(protocol, ["a", "b", None, "a", "b"], 2) == (steps, scored)


@given(
    st.builds(Protocol, st.integers(0, 9), st.integers(1, 6), st.floats(0, 1), st.integers(0, 9)),
    st.lists(st.sampled_from(["a", "b", None]), min_size=1, max_size=30),
    st.integers(1, 8),
)
def test_rounds_do_not_depend_on_how_the_stream_is_cut(protocol, labels, size):
    assert play(protocol, labels, size) == play(protocol, labels, 100)


def test_withheld_labels_are_still_scored():
    steps, scored = play(Protocol(labelled_share=0.25), ["a"] * 2000, 300)
    assert 430 < steps.count("+") < 570
    assert len(scored) > 1980


@pytest.mark.parametrize("delay", [0, 25])
def test_scores_equal_rivers_progressive_validation(delay):
    contenders = {
        "ketflow": PipelineContender(Pipeline(Settings())),
        "arf": make_baseline("arf", 0),
    }
    results = score(pieces(PHISHING, 256), contenders, Protocol(label_delay=delay))
    for name, model in (
        ("ketflow", HybridQuantumClassifier()),
        ("arf", forest.ARFClassifier(seed=0)),
    ):
        both = metrics.Accuracy() + metrics.MacroF1()
        evaluate.progressive_val_score(PHISHING, model, both, delay=delay or None)
        assert [results[name].accuracy, results[name].macro_f1] == pytest.approx(both.get())


def test_drift_log_stays_small_and_keeps_the_peak():
    log = DriftLog()
    for row in range(1, 50_000):
        log.add(row, Reading(row, (Trace("sse", 1.0, 9.0 if row == 777 else 1.0, 10.0),)))
    assert len(log.points["sse"]) <= MAX_POINTS + 1
    assert max(log.points["sse"], key=lambda point: point.level) == (777, 1.0, 0.9)


@pytest.mark.parametrize("name", ["linear", "arf"])
def test_baselines_learn_from_categories_among_missing_and_huge_values(name):
    chance = random.Random(0)
    features = [
        {
            "city": chance.choice(["Udine", "Oslo", "Lima"]),
            "noise": chance.choice([None, "?", float("nan"), "high", chance.random(), 1e300]),
            "token": f"t{row}",
        }
        for row in range(1500)
    ]
    labels = [1 if row["city"] == "Oslo" else "other" for row in features]
    results = score([Rows(features, labels)], {name: make_baseline(name, 0)}, Protocol(warm_up=750))
    assert results[name].accuracy > 0.95


def test_a_unique_text_in_every_row_makes_few_categories():
    clean = BaselineEncoder()
    levels = {level for row in range(1000) for level in clean({"id": f"t{row}"}).levels.values()}
    assert len(levels) == MAX_LEVELS + 1


def test_a_large_vocabulary_shares_a_bounded_number_of_weights():
    row = BaselineEncoder()({"text": " ".join(f"w{n}" for n in range(2000))})
    assert len(row.words) > 1950
    assert row.words <= row.indicators <= set(range(N_BUCKETS))


def _ticket(chance, is_urgent):
    words = [f"w{chance.randrange(300)}" for _ in range(4)]
    return " ".join([*words, "Refund!" if is_urgent else "thanks"])


def _moment(chance, is_night):
    hours = chance.uniform(0, 3) if is_night else chance.uniform(12, 15)
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(chance.randrange(300), hours=hours)


@pytest.mark.parametrize("name", ["linear", "arf"])
@pytest.mark.parametrize(
    ("make", "fields"),
    [
        (_ticket, None),
        (lambda *given: _moment(*given).isoformat(), None),
        (lambda *given: _moment(*given).timestamp(), {"x": "time"}),
        (lambda chance, is_odd: chance.randrange(4) * 2 + is_odd + 0.5, {"x": "category"}),
    ],
    ids=["words", "times", "declared time", "declared category"],
)
def test_baselines_get_the_words_and_times_that_ketflow_gets(name, make, fields):
    chance = random.Random(0)
    labels = chance.choices([False, True], k=1200)
    rows = Rows([{"x": make(chance, label)} for label in labels], labels)
    results = score([rows], {name: make_baseline(name, 0, fields)}, Protocol(warm_up=800))
    assert results[name].accuracy > 0.95


@pytest.mark.parametrize("first_row", [50, 1200])
def test_the_forest_uses_a_category_that_turns_up_late(first_row):
    chance = random.Random(0)
    labels = chance.choices("ab", k=4000)
    features = [
        {"x": chance.gauss(y == "a", 1), "hint": y if at >= first_row else None}
        for at, y in enumerate(labels)
    ]
    results = score(
        [Rows(features, labels)], {"arf": make_baseline("arf", 0)}, Protocol(warm_up=3500)
    )
    assert results["arf"].accuracy > 0.85  # x alone allows 0.69


def test_late_labels_in_a_file_come_no_sooner_than_it_gives_them(tmp_path):
    events = [
        {"id": "early", "label": "z"},
        {"id": "a", "x": 0},
        {"id": "never", "x": 1},
        {"id": "early", "x": 2},
        {"id": "a", "label": "y"},
        {"id": "a", "label": "second"},
        [],
        {"id": "b", "x": 3, "label": "y"},
    ]
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, events)))
    stream, schedule = FileStream(path, ReadOptions(), Settings()), LabelSchedule(Protocol())
    rounds = [schedule.next_round(rows) for rows in stream]
    steps = [(step.position, step.label) for round in rounds for step in round.steps]
    assert steps == [(0, None), (1, None), (2, None), (0, "y"), (2, "z"), (3, "y")]
    assert stream.n_unusable == 1


@pytest.mark.parametrize("name", ["linear", "arf"])
def test_baselines_learn_from_sets_and_vectors(name):
    chance = random.Random(0)
    features, labels = [], chance.choices(["gift", "far", "plain"], k=1500)
    for label in labels:
        tags = [f"t{chance.randrange(30)}" for _ in range(chance.randrange(3))]
        place = [chance.random(), chance.random() + 3 * (label == "far")]
        features.append({"order": {"tags": tags + ["gift"] * (label == "gift"), "at": place}})
    results = score(
        [Rows(features, labels)], {name: make_baseline(name, 0)}, Protocol(warm_up=1000)
    )
    assert results[name].accuracy > 0.95


@pytest.mark.parametrize("delay", [0, 30])
@pytest.mark.parametrize("name", ["majority", "linear", "arf", "tree"])
def test_baselines_get_the_sample_weights(name, delay):
    """Most rows say "a", and most of the weight says "b"."""
    chance = random.Random(0)
    labels = chance.choices("ab", [4, 1], k=800)
    features = [{"x": 0.5}] * len(labels)
    for heavy, accuracy in ((None, 0.8), (40_000, 0.2)):
        weights = heavy and [heavy if label == "b" else 1000 for label in labels]
        own = RiverContender(tree.HoeffdingTreeClassifier(leaf_prediction="mc"))
        contender = own if name == "tree" else make_baseline(name, 0)
        rows, protocol = Rows(features, labels, weights=weights), Protocol(delay, warm_up=400)
        result = score([rows], {name: contender}, protocol)[name]
        assert result.accuracy == pytest.approx(accuracy, abs=0.1)


@pytest.mark.parametrize("rule", [{"threshold": 0.2}, {"flag_share": 0.1}])
def test_another_model_is_given_the_rule_that_ketflow_decides_by(rule):
    ours = PipelineContender(Pipeline(Settings(positive="true", **rule)))
    other = RiverContender(HybridQuantumClassifier())
    other.rule, schedule = DecisionRule.of(ours.pipeline.model), LabelSchedule(Protocol())
    for rows in pieces(PHISHING, 256):
        round = schedule.next_round(rows)
        forecast = other.play(round)
        assert forecast.scored.predicted == ours.play(round).scored.predicted
    likeliest = [forecast.classes[at] for at in forecast.probabilities.argmax(axis=1)]
    assert forecast.scored.predicted != likeliest


@pytest.mark.parametrize(
    ("signals", "n_tests"), [("s", 0), ("u", 0), ("us", 0), ("su", 1), ("sss", 2)]
)
def test_a_block_that_is_only_the_reference_is_no_drift_test(signals, n_tests):
    log = DriftLog()
    for row, signal in enumerate(signals, 1):
        log.add(row, Reading(row, (Trace({"s": "sse", "u": "unlabelled_sse"}[signal], 1, 0, 4),)))
    assert log.n_tests == n_tests


def test_the_linear_baseline_knows_early_that_a_class_is_rare():
    draw, model, chances = random.Random(0), _ScaledSoftmax(), []
    clean = BaselineEncoder(None)
    for at in range(1500):
        is_rare = at % 100 == 50
        row = clean({"amount": draw.gauss(2 * is_rare, 1)})
        chances.append(model.predict_proba_one(row).get(1, 0.0))
        model.learn_one(row, int(is_rare))
    assert 0.005 < sum(chances) / len(chances) < 0.02

"""Flagging a class by a threshold or by a share."""

import numpy as np
import pandas as pd
import pytest
from river import checks

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from tests.support.learning import blobs
from tests.support.raw_streams import card_payments

ROWS, LABELS = blobs(3000, n_classes=3, spread=2.0)


def trained(**parameters):
    model = HybridQuantumClassifier(**parameters)
    model.learn_many(ROWS[:2000], LABELS[:2000])
    return model


def is_flagged(outcome, positive):
    return outcome.decisions == outcome.classes.index(positive)


@pytest.mark.parametrize("threshold", [0.05, 0.9])
def test_above_the_threshold_it_flags_and_below_it_names_the_likeliest_other(threshold):
    model, rows = trained(positive=1, threshold=threshold), ROWS[2000:2300]
    chances = model.predict_proba_many(rows)
    expected = chances.drop(columns=1).idxmax(axis=1).mask(chances[1] > threshold, 1).tolist()
    assert expected != chances.idxmax(axis=1).tolist()
    assert model.predict_many(rows).tolist() == expected
    assert [model.predict_one(row) for row in rows.to_dict("records")] == expected
    assert chances.equals(trained().predict_proba_many(rows))


@pytest.mark.parametrize("positive", [1, 1.0, "1", True, "true", " TRUE "])
def test_any_spelling_names_the_class(positive):
    assert set(trained(positive=positive, threshold=0).predict_many(ROWS[:50])) == {1}


@pytest.mark.parametrize("bar", [{"threshold": 0.0}, {"flag_share": 0.5}])
def test_a_class_that_has_not_been_seen_is_not_flagged(bar):
    assert trained(positive="9", **bar).predict_many(ROWS).equals(trained().predict_many(ROWS))


def test_with_no_other_class_a_row_that_is_not_flagged_has_no_prediction():
    model = HybridQuantumClassifier(positive="fraud", flag_share=0.1)
    model.learn_many(ROWS[:300], ["fraud"] * 300)
    assert model.predict_one({"x0": 1}) is None
    assert model.predict_many(ROWS[:2]).isna().all()


@pytest.mark.parametrize("share", [0.001, 0.02])
def test_the_share_is_flagged_and_holds_the_rare_class(share):
    rows, labels, _ = card_payments(40_000)
    outcome = HybridQuantumClassifier(positive=True, flag_share=share).process_many(rows, labels)
    flagged = is_flagged(outcome, True)
    assert flagged.sum() == pytest.approx(share * len(rows), abs=25)
    assert labels[flagged].mean() > 8 * labels.mean()


def test_a_young_models_guesses_do_not_hold_the_top_for_a_whole_window():
    model = HybridQuantumClassifier(positive=1, flag_share=0.001)
    rows, labels, _ = card_payments(20_000)
    labels[:400:2] = True
    assert is_flagged(model.process_many(rows, labels), True)[2000:].sum() >= 9


@pytest.mark.parametrize("share", [0.01, 0.9])
def test_a_constant_model_flags_nothing(share):
    model = trained()
    model.set_decision(1, flag_share=share)
    outcome = model.process_many([{"x0": 1.0}] * 2000, [None] * 2000)
    assert not is_flagged(outcome, 1).any()


def test_equal_rows_at_the_top_are_flagged_unless_they_are_far_too_many():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": np.where(rng.random(12_000) < 0.12, "bad", "good")})
    labels = rng.random(12_000) < np.where(rows.shop == "bad", 0.4, 0.01)
    model = HybridQuantumClassifier()
    model.learn_many(rows[:3000], labels[:3000])
    for share, expected in [(0.1, 0.1), (0.02, 0)]:
        model.set_decision(True, flag_share=share)
        flagged = is_flagged(model.process_many(rows[3000:], labels[3000:], frozen=True), True)
        assert flagged[-5000:].mean() == pytest.approx(expected, abs=0.01)
        assert (rows.shop[-5000:][flagged[-5000:]] == "bad").all()


def test_the_share_holds_where_probabilities_keep_rising():
    model = trained(positive=1, flag_share=0.05)
    rows = ROWS.iloc[model.predict_proba_many(ROWS)[1].to_numpy().argsort()]
    rows = pd.concat([rows.iloc[start::4] for start in range(4)] * 2 + [rows] * 3)
    flagged = is_flagged(model.process_many(rows, [None] * len(rows)), 1)
    assert flagged.mean() == pytest.approx(0.05, rel=0.15)


def test_after_a_jump_in_probability_a_frozen_model_returns_to_its_share():
    model = trained(positive=1, flag_share=0.01)
    likeliest = ROWS.iloc[model.predict_proba_many(ROWS)[1].to_numpy().argsort()[-25:]]
    rows = likeliest.sample(4000, replace=True, random_state=0)
    rows += np.random.default_rng(0).normal(0, 0.1, rows.shape)
    assert 20 < is_flagged(model.process_many(rows, [0] * 4000, frozen=True), 1).sum() < 150


def test_a_share_is_the_same_row_by_row_in_chunks_and_across_a_save():
    parameters = {"positive": 2, "flag_share": 0.2, "block_size": 50}
    rows, labels = ROWS[:2300].to_dict("records"), LABELS[:2300].tolist()
    labels[::3] = [None] * len(labels[::3])
    single, predicted = HybridQuantumClassifier(**parameters), []
    for row, label in zip(rows, labels, strict=True):
        predicted.append(single.predict_one(row))
        single.learn_one(row, label)
    chunked, found = HybridQuantumClassifier(**parameters), []
    for at in range(0, len(rows), 377):
        outcome = chunked.process_many(rows[at : at + 377], labels[at : at + 377])
        found += [[*outcome.classes, None][index] for index in outcome.decisions]
        chunked = HybridQuantumClassifier.from_bytes(chunked.to_bytes())
    assert found == predicted
    assert chunked.to_bytes() == single.to_bytes()
    served = HybridQuantumClassifier.from_bytes(single.to_bytes(serving_only=True))
    assert served.predict_many(rows) == single.predict_many(rows)


def test_predicting_changes_nothing():
    model = trained(positive=1, flag_share=0.1)
    before = model.to_bytes()
    assert 0.05 < (model.predict_many(ROWS) == 1).mean() < 0.2
    assert model.to_bytes() == before


def test_another_share_of_the_same_class_applies_at_once():
    # The bar for a hundredth rests on ten rows, so one model's share may be out threefold.
    model, *_ = models = [trained(positive=1, flag_share=0.1, seed=seed) for seed in range(8)]
    for share in (0.01, 0.3):
        for each in models:
            each.set_decision("true", flag_share=share)
        assert 0.6 < np.mean([each.predict_many(ROWS) == 1 for each in models]) / share < 2
    model.set_decision(2, flag_share=0.3)
    assert not (model.predict_many(ROWS) == 2).any()
    assert (model.clone().positive, model.clone().flag_share) == (2, 0.3)
    model.set_decision()
    assert model.to_bytes() == trained().to_bytes()


@pytest.mark.parametrize("bar", [{"threshold": 0.3}, {"flag_share": 0.2}])
def test_passes_every_river_check(bar):
    checks.check_estimator(HybridQuantumClassifier(positive=True, **bar))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"positive": 1}, "positive needs threshold or flag_share"),
        ({"threshold": 0.1}, "threshold needs positive"),
        ({"positive": " ", "flag_share": 0.1}, "flag_share needs positive"),
        ({"positive": 1, "threshold": 0.1, "flag_share": 0.1}, "cannot both be set"),
        ({"positive": 1, "threshold": 50}, "threshold must be a number from 0 to 1"),
        ({"positive": 1, "flag_share": 0}, "flag_share must be a number from 0.0001 to 1"),
        ({"positive": [1], "threshold": 0.1}, "not a list"),
    ],
)
def test_a_bad_decision_is_named_and_changes_nothing(parameters, cause):
    with pytest.raises(InputError, match=cause):
        HybridQuantumClassifier(**parameters)
    model = HybridQuantumClassifier(positive="a", threshold=0.2)
    with pytest.raises(InputError, match=cause):
        model.set_decision(**parameters)
    assert (model.positive, model.describe()["threshold"]) == ("a", 0.2)

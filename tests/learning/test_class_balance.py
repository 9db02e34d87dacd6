"""Probabilities hold at any class balance, in any order of the labels, and with sample weights."""

import numpy as np
import pandas as pd
import pytest
from river import preprocessing
from sklearn.metrics import average_precision_score

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from tests.support.learning import blobs, noise
from tests.support.raw_streams import card_payments, chances_a_block_late


def test_a_rare_class_is_ranked_and_calibrated():
    rows, labels, chances = card_payments(40_000)
    found, later = (
        chances_a_block_late(HybridQuantumClassifier(), rows, labels),
        slice(15_000, None),
    )
    best = average_precision_score(labels[later], chances[later])
    assert average_precision_score(labels[later], found[later]) > 0.7 * best
    assert found[later].mean() == pytest.approx(labels[later].mean(), rel=0.15)


def test_replay_does_not_memorise_a_row_by_its_rare_values():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.integers(1500, size=3000).astype(str) + "x" for name in "abc"})
    labels = rng.random(3000) < 0.5
    found = chances_a_block_late(HybridQuantumClassifier(), rows, labels)[400:1700]
    assert -np.log(np.where(labels[400:1700], found, 1 - found)).mean() < np.log(2) + 0.04


def test_a_counter_does_not_seem_to_tell_the_rare_class():
    """It would if that class's replayed rows were older than the other's."""
    rows = pd.DataFrame({"count": np.arange(60_000) + 0.5})
    labels = np.random.default_rng(0).random(60_000) < 0.01
    found = chances_a_block_late(HybridQuantumClassifier(), rows, labels)
    assert found[20_000:].mean() == pytest.approx(labels[20_000:].mean(), rel=0.15)


def test_the_order_within_a_batch_of_labels_hardly_matters():
    rows, labels, chances = card_payments(40_000)
    weeks = np.arange(32_000).reshape(4, -1)
    by_label = np.concatenate([week[labels[week].argsort(kind="stable")] for week in weeks])
    found = []
    for order in (weeks.ravel(), by_label):
        model = HybridQuantumClassifier()
        model.learn_many(rows.iloc[order], labels[order])
        found.append(model.predict_proba_many(rows[32_000:])[True])
    for each in found:
        assert each.mean() == pytest.approx(chances[32_000:].mean(), rel=0.35)
        assert (each > 0.5).mean() < 0.004
    in_order, by_label = (average_precision_score(labels[32_000:], each) for each in found)
    assert by_label > 0.6 * in_order


@pytest.mark.parametrize(("n_rows", "n_classes"), [(3000, 2), (20_000, 2), (6000, 6)])
def test_a_file_sorted_by_class_is_learned_nearly_as_well_as_a_shuffled_one(n_rows, n_classes):
    rows, labels = blobs(n_rows + 2000, n_classes, spread=2.0)
    scores = []
    for order in (np.arange(n_rows), labels[:n_rows].argsort(kind="stable")):
        model = HybridQuantumClassifier()
        model.learn_many(rows.iloc[order], labels[order])
        scores.append((model.predict_many(rows[n_rows:]) == labels[n_rows:]).mean())
    assert scores[1] > scores[0] - 0.03


@pytest.mark.parametrize(
    ("rate", "weight", "error"), [(0.5, 5, 0.02), (0.02, 5, 0.02), (0.01, 99, 0.08)]
)
def test_a_weight_counts_as_that_many_rows(rate, weight, error):
    rows, labels = noise(10_000, n_features=1), np.random.default_rng(1).random(10_000) < rate
    outcome = HybridQuantumClassifier().process_many(rows, labels, w=np.where(labels, weight, 1))
    found = outcome.probabilities[4000:, outcome.classes.index(True)].mean()
    assert found == pytest.approx(weight * rate / (1 + (weight - 1) * rate), abs=error)


@pytest.mark.parametrize("make", [HybridQuantumClassifier, HybridQuantumClassifier.paper])
def test_weights_are_the_same_row_by_row_in_a_pipeline_and_at_any_scale(make):
    rows, labels = blobs(450)
    weights = np.random.default_rng(0).integers(4, size=450)
    singly, scaled, unweighted = preprocessing.MaxAbsScaler() | make(), make(), make()
    seen = []
    for row, label, weight in zip(rows.to_dict("records"), labels, weights, strict=True):
        singly.learn_one(row, label, w=weight)
        seen.append(singly[0].transform_one(row))
    scaled.process_many(seen, labels, w=pd.Series(weights * 1024))
    unweighted.learn_many(seen, labels)
    assert np.array_equal(singly[1].angles(seen), scaled.angles(seen))
    assert not np.allclose(unweighted.angles(seen), scaled.angles(seen))
    assert scaled.describe()["rows_learned"] == np.count_nonzero(weights)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1, -1], "not -1"), ([1, np.nan], "not nan"), (["a", 1], "a number"), ([1], "but 1 weights")],
)
def test_a_bad_weight_is_refused_before_any_row_is_learned(weights, cause):
    model = HybridQuantumClassifier()
    with pytest.raises(InputError, match=cause):
        model.learn_many([{"a": 1}, {"a": 2}], [0, 1], w=weights)
    assert model.describe()["rows_learned"] == 0

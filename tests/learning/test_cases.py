"""Streams as users really have them."""

import datetime

import numpy as np
import pandas as pd
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.learning.reuploading import embedding, replay
from tests.support.learning import blobs, hits, noise, predict_then_learn


@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf, "?", "NA", "", pd.NA, 10**400])
def test_every_spelling_of_missing_is_missing(gap):
    rows, labels = blobs(450)
    absent, spelled = HybridQuantumClassifier(), HybridQuantumClassifier()
    for at, (row, label) in enumerate(zip(rows.to_dict("records"), labels, strict=True)):
        if at % 3 == 0:
            del row["x0"]
        absent.learn_one(row, label)
        spelled.learn_one({"x0": gap, "never": gap} | row, label)
    assert spelled.to_bytes() == absent.to_bytes()
    assert (spelled.predict_many(rows) == labels).mean() > 0.95


def test_being_missing_can_be_the_signal():
    rows = noise(1000)
    labels = np.random.default_rng(1).random(1000) < 0.5
    rows.loc[labels, "x0"] = np.nan
    assert hits(HybridQuantumClassifier(), rows, labels)[400:].mean() > 0.95


def test_learns_categories_beside_huge_numbers_ids_and_dates():
    rng, n_rows = np.random.default_rng(0), 3000
    cities = rng.choice(["Udine", "Bari", "Pisa", "Roma", "Como"], n_rows)
    rows = pd.DataFrame(
        {
            "city": cities,
            "amount": rng.normal(1e9, 1e7, n_rows),
            "id": [f"e{at}" for at in range(n_rows)],
            "day": [datetime.date(2020, 1, 1) + datetime.timedelta(at) for at in range(n_rows)],
        }
    )
    labels = np.isin(cities, ["Udine", "Pisa"]) & (rows["amount"] > 0.995e9)
    model = HybridQuantumClassifier()
    assert hits(model, rows, labels)[1000:].mean() > 0.97
    assert set(model.feature_names) == {"city", "amount", "day"}


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e100, 0), (1, 1.7e9)])
def test_scale_does_not_matter(scale, offset):
    rows, labels = blobs(1000, n_classes=4)
    plain = predict_then_learn(HybridQuantumClassifier(), rows, labels)
    scaled = predict_then_learn(HybridQuantumClassifier(), rows * scale + offset, labels)
    assert (plain == scaled).mean() > 0.98


def test_one_wild_value_does_no_lasting_harm():
    rows = noise(2000)
    labels = rows["x0"] > 0
    rows.loc[[150, 790], "x0"] = [1e300, -1e12]
    assert hits(HybridQuantumClassifier(), rows, labels)[800:].mean() > 0.96


def test_finds_a_few_features_among_500():
    rows = noise(4000, n_features=500)
    labels = rows["x0"] + rows["x1"] - rows["x2"] > 0
    assert hits(HybridQuantumClassifier(), rows, labels)[-1000:].mean() > 0.9


def test_learns_from_words_that_come_and_go():
    rng, rows, labels = np.random.default_rng(0), [], []
    for at in range(1500):
        labels.append(rng.integers(2))
        rows.append({f"telling{labels[-1]}{rng.integers(5)}": 1, f"once{at}": 1})
    assert hits(HybridQuantumClassifier(), rows, labels)[-500:].mean() > 0.97


@pytest.mark.parametrize("before", [np.nan, 0.42], ids=["appears", "starts to vary"])
def test_uses_a_feature_that_arrives_late(before):
    rows = noise(8000)
    labels = rows["x0"] > 0
    rows.loc[:5000, "x0"] = before
    assert hits(HybridQuantumClassifier(), rows, labels)[6000:].mean() > 0.95


def test_starts_with_one_class_and_learns_a_late_one():
    rows, labels = blobs(20_000, n_classes=3)
    chosen = np.concatenate(
        [
            np.flatnonzero(labels[:4000] == 0)[:1000],
            4000 + np.flatnonzero(labels[4000:12_000] < 2)[:4000],
            np.arange(12_000, 13_000),
        ]
    )
    right = hits(HybridQuantumClassifier(), rows.iloc[chosen], labels[chosen])
    assert right[1200:5000].mean() > 0.98
    assert right[5200:][labels[chosen][5200:] == 2].mean() > 0.95


@pytest.mark.parametrize("n_classes", [3, 7, 40])
def test_every_class_can_be_predicted(n_classes):
    rows, labels = blobs(3000, n_classes, n_features=12)
    predicted = predict_then_learn(HybridQuantumClassifier(), rows, labels)
    assert set(predicted[2000:]) == set(range(n_classes))
    assert (predicted == labels)[2000:].mean() > 0.95


def test_finds_three_percent_positives():
    rows = noise(6000)
    labels = (rows["x0"] + rows["x1"] > 2.66).to_numpy()
    right = hits(HybridQuantumClassifier(), rows, labels)[2000:]
    assert right[labels[2000:]].mean() > 0.7
    assert right.mean() > 0.985


def test_learns_a_curved_boundary():
    rows = noise(3000, n_features=4)
    labels = rows["x0"] * rows["x1"] > 0
    assert hits(HybridQuantumClassifier(), rows, labels)[-1000:].mean() > 0.94


@pytest.mark.parametrize("swap_at", [4000, 4130, 4195])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_reports_and_recovers_from_swapped_labels(swap_at, n_classes):
    rows, labels = blobs(5400, n_classes, spread=1.0)
    undisturbed = hits(HybridQuantumClassifier(), rows, labels)
    labels[swap_at:] = (labels[swap_at:] + 1) % n_classes
    model = HybridQuantumClassifier()
    right = hits(model, rows, labels)
    assert model.n_drifts_detected() >= 1
    assert right[4600:].mean() > undisturbed[4600:].mean() - 0.015


def test_replay_speeds_the_return_of_an_old_concept():
    rows = noise(6800, n_features=8)
    first, second = rows["x0"] * rows["x1"] > 0, rows["x2"] * rows["x3"] > 0
    labels = np.where((rows.index >= 3000) & (rows.index < 6000), second, first)
    with_replay = hits(HybridQuantumClassifier(), rows, labels)[6200:].mean()
    # As many training steps, so that only the replayed rows differ.
    without = hits(HybridQuantumClassifier(replay=0, epochs=5), rows, labels)[6200:].mean()
    assert with_replay > without + 0.03


def test_remembers_a_class_that_has_been_away():
    rows, labels = blobs(30_000, n_classes=3)
    kept = (labels < 2) | (np.arange(30_000) < 1500)
    model = HybridQuantumClassifier()
    model.learn_many(rows[kept], labels[kept])
    assert (model.predict_many(rows[labels == 2]) == 2).mean() > 0.9


def test_spellings_of_a_label_are_one_class_in_its_first_type():
    model = HybridQuantumClassifier()
    for label in ["1.", 1, 1.0, "1", np.int64(1), "true", 0.0, "0", False]:
        model.learn_one({"a": 1}, label)
    assert [repr(label) for label in model.classes] == ["'1.'", "0.0"]


def test_the_last_label_helps_only_where_labels_come_in_runs():
    rng, rows = np.random.default_rng(0), noise(4000).cumsum()
    runs, coins = np.repeat(rng.integers(2, size=400), 10), rng.integers(2, size=4000)

    def losses(labels):
        outcome = HybridQuantumClassifier().process_many(rows, labels)
        columns = [outcome.classes.index(label) for label in labels[1000:]]
        return -np.log(outcome.probabilities[np.arange(1000, 4000), columns])

    assert losses(runs).mean() < 0.4
    assert losses(coins).mean() < np.log(2) + 0.02


def test_probabilities_are_calibrated():
    rows = noise(8000)
    truth = 1 / (1 + np.exp(-2 * rows["x0"]))
    labels = np.random.default_rng(1).random(8000) < truth
    model = HybridQuantumClassifier()
    model.learn_many(rows[:6000], labels[:6000])
    assert (model.predict_proba_many(rows[6000:])[True] - truth[6000:]).abs().mean() < 0.05


def test_memory_is_bounded_whatever_the_rows_hold(monkeypatch):
    monkeypatch.setattr(replay, "MAX_ROWS", 500)
    monkeypatch.setattr(embedding, "MAX_TOKENS", 500)
    model, sizes = HybridQuantumClassifier(), []
    for part in range(4):
        rows, labels = blobs(5000, seed=0)
        rows["id"] = [f"{part}-{at}" for at in range(5000)]
        rows["day"] = [f"day {part}-{at // 20}" for at in range(5000)]
        model.learn_many(rows, labels)
        sizes.append(len(model.to_bytes()))
    assert max(sizes) < 1.2 * sizes[0]


def test_small_blocks_learn_many_categories():
    codes = np.random.default_rng(0).integers(300, size=6000)
    rows = [{"shop": f"s{code}"} for code in codes]
    assert hits(HybridQuantumClassifier(block_size=16), rows, codes % 2)[-1000:].mean() > 0.95


def test_a_model_that_trains_only_on_drift_first_learns_enough():
    rows = noise(1000, n_features=8)
    model = HybridQuantumClassifier(block_size=16, retrain="drift")
    assert hits(model, rows, rows.sum(axis=1) > 0)[400:].mean() > 0.85


def test_a_model_that_trains_only_on_drift_goes_on_until_it_has_recovered():
    rows = noise(4000)
    labels = np.where(rows.index < 2180, rows["x0"] > 0, rows["x1"] + rows["x2"] > 0)
    assert hits(HybridQuantumClassifier(retrain="drift"), rows, labels)[3200:].mean() > 0.93


@pytest.mark.parametrize("n_rows", [5000, 5350])
def test_a_file_sorted_by_class_does_not_leave_the_last_class_winning(n_rows):
    rows, labels = blobs(n_rows, n_classes=5, spread=0.7)
    order, model = labels.argsort(kind="stable"), HybridQuantumClassifier()
    model.learn_many(rows.iloc[order], labels[order])
    assert (model.predict_many(rows) == labels).mean() > 0.85


def test_a_boundary_that_steps_away_with_its_feature_is_followed_every_time():
    rng, n_rows = np.random.default_rng(0), 6000
    x = rng.normal(size=n_rows)
    moved = x + 4 * np.maximum(0, np.arange(n_rows) // 600 - 1)
    rows = [{"x": a, "noise": b} for a, b in zip(moved, rng.random(n_rows), strict=True)]
    outcome = HybridQuantumClassifier().process_many(rows, x > 0)
    is_right = np.array(outcome.classes)[outcome.probabilities.argmax(axis=1)] == (x > 0)
    # Each step has a block that raises the alarm, and two more.
    assert is_right.reshape(-1, 600)[2:, 200:].mean(axis=1).min() > 0.85

"""Scores by class, with scikit-learn and simulation as oracles."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from ketflow_services.saved.scores import SavedClassCounts
from ketflow_services.scoring.class_counts import MAX_CLASSES, ClassCounts
from ketflow_services.scoring.class_scores import EDGES, N_BINS


def draw(chance, n, rate, separation, temperature=1.0):
    """Truths, and probabilities that are calibrated at temperature 1."""
    truths = chance.random(n) < rate
    evidence = separation * (chance.normal(separation * truths) - separation / 2)
    return truths, 1 / (1 + np.exp(-np.log(rate / (1 - rate)) - evidence / temperature))


def count(truths, shares, threshold=0.5, weights=None):
    flagged = (shares >= threshold).astype(int).tolist()
    return ClassCounts.of([1], shares[:, None], truths.astype(int).tolist(), flagged, weights)


def test_the_kernel_fills_the_bins_that_numpy_finds():
    chance = np.random.default_rng(0)
    shares = np.concatenate([EDGES, np.nextafter(EDGES, 0), chance.random(2000)])
    truths, weights = chance.random(len(shares)) < 0.3, chance.choice([1, 4], len(shares))
    bins, expected = EDGES[1:-1].searchsorted(shares, side="right"), np.zeros((2, 2, N_BINS))
    np.add.at(expected, (truths * 1, (shares >= 0.5) * 1, bins), weights)
    assert (count(truths, shares, weights=weights)[1].weights == expected).all()


@pytest.mark.parametrize("temperature", [0.4, 1, 2])
@pytest.mark.parametrize(("rate", "separation"), [(0.002, 1.5), (0.002, 3), (0.002, 4), (0.4, 1)])
def test_scores_equal_scikit_learns(rate, separation, temperature):
    chance = np.random.default_rng(0)
    truths, shares = draw(chance, 100_000, rate, separation, temperature)
    weights, threshold = chance.choice([1, 4], len(truths)), np.quantile(shares, 1 - rate)
    scores = count(truths, shares, threshold, weights)[1]
    expected = metrics.average_precision_score(truths, shares, sample_weight=weights)
    assert scores.average_precision.value == pytest.approx(expected, abs=0.005)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        truths, shares >= threshold, sample_weight=weights
    )
    assert (scores.precision.value, scores.recall.value) == pytest.approx((precision[1], recall[1]))
    assert scores.support == support[1]
    assert scores.mean_probability == pytest.approx(np.average(shares, weights=weights), rel=1e-4)
    curve = scores.precision_recall_curve()
    for threshold, precision, recall in np.transpose(curve)[::25]:
        found = weights[truths & (shares >= threshold)].sum()
        assert precision == pytest.approx(found / weights[shares >= threshold].sum())
        assert recall == pytest.approx(found / scores.support)


@pytest.mark.parametrize(
    ("n", "rate", "separation", "own_weight", "other_weight"),
    [
        (1000, 0.02, 2.5, 1, 1),
        (300, 0.4, 1, 1, 1),
        (8000, 0.02, 2.5, 1, 8),
        (8000, 0.02, 2.5, 8, 1),
    ],
)
def test_intervals_hold_the_true_score(n, rate, separation, own_weight, other_weight):
    chance = np.random.default_rng(0)
    truth, covered = count(*draw(chance, 500_000, rate, separation), 0.2)[1], []
    for _ in range(400):
        truths, shares = draw(chance, n, rate, separation)
        weights = np.where(truths, own_weight, other_weight)
        kept = chance.random(n) < 1 / weights
        scores = count(truths[kept], shares[kept], 0.2, weights[kept])[1]
        pairs = [
            (getattr(scores, name), getattr(truth, name).value)
            for name in ("precision", "recall", "average_precision", "rate")
        ]
        covered.append([each.low <= value <= each.high for each, value in pairs])
    assert np.mean(covered, axis=0).min() >= 0.92
    assert np.mean(covered) < 0.985


@pytest.mark.parametrize(("temperature", "least", "most"), [(1, 0.9, 1), (0.5, 0, 0.3)])
def test_the_calibration_curve_tells_a_calibrated_model(temperature, least, most):
    chance, points = np.random.default_rng(0), []
    for _ in range(20):
        points += count(*draw(chance, 60_000, 0.002, 3, temperature))[1].calibration_curve()
    assert len(points) > 150
    covered = [each.rate.low <= each.mean_probability <= each.rate.high for each in points]
    assert least <= np.mean(covered) <= most


CLASSES = ["b", 2, "a", 0.5]
ROWS = st.tuples(
    st.lists(st.floats(0, 1), min_size=4, max_size=4),
    st.sampled_from([*CLASSES, "unknown"]),
    st.sampled_from([*CLASSES, None]),
    st.integers(1, 1000),
)


def count_rows(rows):
    shares, *columns = [list(column) for column in zip(*rows, strict=True)] or [[]] * 4
    return ClassCounts.of(CLASSES, np.reshape(shares, (-1, 4)), *columns)


@given(st.lists(ROWS, max_size=12), st.integers(0, 12))
def test_a_sum_is_saved_as_the_same_bytes_however_it_was_batched(rows, cut):
    whole = msgspec.msgpack.encode(count_rows(rows).to_record())
    assert (
        msgspec.msgpack.encode((count_rows(rows[cut:]) + count_rows(rows[:cut])).to_record())
        == whole
    )
    restored = ClassCounts.from_record(msgspec.msgpack.decode(whole, type=SavedClassCounts))
    assert msgspec.msgpack.encode(restored.to_record()) == whole


def test_a_class_needs_no_column_before_it_is_seen():
    narrow = ClassCounts.of(["a"], np.ones((3, 1)), ["a"] * 3, ["a"] * 3)
    wide = ClassCounts.of(["a", "b"], np.array([[1.0, 0.0]] * 3), ["a"] * 3, ["a"] * 3)
    assert narrow.to_record() == wide.to_record()
    assert (narrow["b"].precision, narrow["b"].recall, narrow["b"].average_precision) == (None,) * 3
    later = narrow + ClassCounts.of(["a", "b"], np.array([[1.0, 0.0]]), ["b"], ["a"])
    assert (later["b"].rate.value, later["b"].average_precision.value) == (0.25, 0.25)
    assert ClassCounts()["a"].calibration_curve() == []


@pytest.mark.parametrize(("n_classes", "most_bytes"), [(2, 3000), (1000, 70_000)])
def test_a_record_is_small(n_classes, most_bytes):
    chance = np.random.default_rng(0)
    shares = chance.dirichlet(np.full(n_classes, 0.3), 5000)
    predicted = shares.argmax(axis=1).tolist()
    counts = ClassCounts.of(range(n_classes), shares, predicted, predicted)
    assert len(counts.classes) == min(n_classes, MAX_CLASSES)
    assert len(msgspec.msgpack.encode(counts.to_record())) < most_bytes


def test_a_damaged_record_is_refused():
    record = count_rows([([0.1] * 4, "a", "b", 1)]).to_record()
    record.gaps[-1] += 10**6
    with pytest.raises(ValueError, match="out of shape"):
        ClassCounts.from_record(record)

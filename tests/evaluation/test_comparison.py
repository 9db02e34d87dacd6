"""Scores by class, rolling scores and the winner, for models whose probabilities are given."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from ketflow_services.evaluation.by_class import class_results
from ketflow_services.evaluation.comparison import choose_measure, compare
from ketflow_services.evaluation.confusion import Confusion
from ketflow_services.evaluation.curves import rolling_scores
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.evaluation.protocol import Forecast, Protocol, Rows
from ketflow_services.evaluation.scoreboard import MAX_TALLIES
from ketflow_services.scoring.scores import Scored


class Given:
    has_probabilities = True

    def __init__(self, shares):
        self.shares = shares

    def play(self, round):
        shares = self.shares[round.start : round.start + len(round.truths)]
        classes, predicted = range(shares.shape[1]), shares.argmax(axis=1).tolist()
        return Forecast(Scored.of(round.truths, classes, shares, predicted), classes, shares, 1.0)


def guess(chance, truths, rates, separation):
    """Calibrated probabilities. `separation` may differ from row to row."""
    separation = np.reshape(separation, (-1, 1))
    odds = rates * np.exp(separation * chance.normal(separation * np.eye(len(rates))[truths]))
    return odds / odds.sum(axis=1, keepdims=True)


def evaluate(labels, *shares, size=10**6, positive=None, **protocol):
    contenders = dict(zip(["ketflow", "rival"], map(Given, shares), strict=False))
    known = range(shares[0].shape[1])
    evaluation = Evaluation(
        contenders, Protocol(**protocol), known_classes=known, positive=positive
    )
    for start in range(0, len(labels), size):
        part = list(labels[start : start + size])
        evaluation.feed(Rows(pl.DataFrame({"x": range(len(part))}), part))
    return evaluation


def stream(n, rates, separation=2, seed=0):
    chance = np.random.default_rng(seed)
    truths = chance.choice(len(rates), n, p=rates)
    return truths.tolist(), guess(chance, truths, rates, separation)


def test_scores_agree_with_scikit_learn_and_stay_small():
    truths, shares = stream(30_000, [0.7, 0.29, 0.01])
    evaluation, predicted = evaluate(truths, shares, size=777), shares.argmax(axis=1)
    result = evaluation.results()["ketflow"]
    assert result.macro_f1 == pytest.approx(metrics.f1_score(truths, predicted, average="macro"))
    assert result.log_loss == pytest.approx(metrics.log_loss(truths, shares))
    precisions, recalls, _, supports = metrics.precision_recall_fscore_support(truths, predicted)
    results = class_results(evaluation)
    assert [(each.label, each.rows) for each in results] == list(enumerate(supports))[::-1]
    for each in results:
        scores, at = each.models["ketflow"], each.label
        expected = metrics.average_precision_score(np.equal(truths, at), shares[:, at])
        assert scores.average_precision.value == pytest.approx(expected, abs=0.005)
        assert (scores.precision.value, scores.recall.value) == (precisions[at], recalls[at])
    tallies = evaluation.boards["ketflow"].tallies
    assert len(tallies.parts) <= MAX_TALLIES
    assert {tally.n for tally in tallies.parts[:-1]} == {tallies.width}
    whole = evaluate(truths, shares)
    assert rolling_scores(whole, 2) == rolling_scores(evaluation, 2)


@pytest.mark.parametrize(
    ("counts", "positive", "measure"),
    [
        ([500, 400], None, ("accuracy", None)),
        ([500, 400, 3], None, ("accuracy", None)),
        ([500, 400], "1", ("average_precision", 1)),
        ([900, 30], None, ("average_precision", 1)),
        ([900, 5], None, ("average_precision", 1)),
        ([30, 2, 900], None, ("average_precision", 0)),
        ([900, 300, 30], None, ("macro_f1", None)),
    ],
)
def test_the_measure_suits_the_classes(counts, positive, measure):
    truths = np.repeat(range(len(counts)), counts).tolist()
    shares = np.full((len(truths), len(counts)), 1 / len(counts))
    assert choose_measure(evaluate(truths, shares, positive=positive)) == measure


@pytest.mark.parametrize("rates", [[0.5, 0.5], [0.97, 0.03], [0.7, 0.25, 0.05]])
def test_equal_models_rarely_have_a_winner_and_a_better_one_wins(rates):
    """Each model has good and bad spells of its own, so its rows are not independent."""
    chance, winners = np.random.default_rng(0), Counter()

    def winner(*skills):
        truths = chance.choice(len(rates), 2000, p=rates)
        spells = (skill * chance.uniform(0.2, 1.8, 50).repeat(40) for skill in skills)
        shares = (guess(chance, truths, rates, each) for each in spells)
        return compare(evaluate(truths.tolist(), *shares)).winner

    winners.update(winner(1.5, 1.5) for _ in range(40))
    assert winners[None] >= 35
    assert (winner(2.5, 1), winner(1, 2.5)) == ("ketflow", "rival")


@pytest.mark.parametrize(("n", "rates"), [(60, [0.5, 0.5]), (2000, [0.998, 0.002])])
def test_few_rows_decide_nothing(n, rates):
    truths, shares = stream(n, rates, separation=5)
    comparison = compare(evaluate(truths, shares, np.full_like(shares, 0.5)))
    assert comparison.scores["ketflow"] > comparison.scores["rival"] + 0.3
    assert (comparison.lead, comparison.winner) == (None, None)


def test_curves_go_on_where_labels_thin_out():
    truths, shares = stream(20_000, [0.5, 0.5])
    labels = [truth if row < 10_000 or row % 7 == 0 else None for row, truth in enumerate(truths)]
    for series in rolling_scores(evaluate(labels, shares), None).values():
        assert None not in series["models"]["ketflow"]["values"]
        assert series["rows"][-1] > 19_990
        assert sum(row > 10_000 for row in series["rows"]) > 30


def test_a_window_holds_the_rare_class_or_has_no_score():
    truths, shares = stream(100_000, [0.998, 0.002])
    series = rolling_scores(evaluate(truths, shares), 1)
    assert series["accuracy"]["window"] < 3000 < 20_000 < series["macro_f1"]["window"]
    assert max(series["macro_f1"]["models"]["ketflow"]["values"]) < 0.9
    truths[50_000:] = [0] * 50_000
    series = rolling_scores(evaluate(truths, shares), 1)
    for score in ("macro_f1", "average_precision"):
        assert series[score]["models"]["ketflow"]["values"][-1] is None


def test_a_late_label_is_scored_at_its_events_row():
    truths, shares = stream(6000, [0.5, 0.5], separation=6)
    shares[2000:3000] = shares[2000:3000, ::-1]
    series = rolling_scores(evaluate(truths, shares, size=500, label_delay=2500), None)["accuracy"]
    pairs = zip(series["rows"], series["models"]["ketflow"]["values"], strict=True)
    wrong = [row for row, accuracy in pairs if accuracy < 0.05]
    assert 2000 < min(wrong) < 2300 and 2950 < max(wrong) < 3050


def test_rare_classes_that_share_a_row_are_right_only_where_they_were():
    pairs = Counter({(key, key): 100 - key for key in range(60)})
    pairs.update({(58, 59): 3, (58, 0): 2, (0, 59): 1, (1, None): 4})
    confusion = Confusion.of(pairs, {})
    assert (len(confusion.names), confusion.n_others) == (40, 20)
    assert np.trace(confusion.counts) == sum(100 - key for key in range(60))
    assert np.sum(confusion.counts) == pairs.total()
    assert (confusion.counts[40][41], confusion.counts[1][42]) == (3, 4)
    assert confusion.commonest_errors[0] == ("58", "59", 3)

"""The training schedule and the tokens' rules, each on a stream learned worse without it."""

import numpy as np
import pandas as pd
import pytest

from ketflow import HybridQuantumClassifier
from tests.support.learning import hits, noise
from tests.support.raw_streams import chances_a_block_late


def error_after(n_rows, rows, chances, **parameters):
    """The mean distance from the true chances, once `n_rows` have been learned."""
    labels = np.random.default_rng(1).random(len(rows)) < chances
    found = chances_a_block_late(HybridQuantumClassifier(**parameters), rows, labels)
    return np.abs(found - chances)[n_rows:].mean()


def test_weights_are_averaged_on_a_steady_stream():
    rows = noise(30_000)
    assert error_after(20_000, rows, 1 / (1 + np.exp(-rows["x0"] / 2))) < 0.029


def test_rates_fall_on_a_noisy_stream():
    rows = noise(30_000, n_features=20)
    chances = 1 / (1 + np.exp(-rows["x0"] / 2 - np.sin(np.arange(30_000) / 300) / 2))
    assert error_after(15_000, rows, chances, false_alarm_rate=1e-9) < 0.088


def test_rates_are_lower_for_a_rare_class():
    rows = noise(30_000)
    assert error_after(5000, rows, 1 / (1 + np.exp(6 - rows["x0"]))) < 0.002


@pytest.mark.parametrize("run_length", [1, 1000])
def test_replay_falls_where_there_is_little_left_to_learn(run_length):
    # A new run of labels can raise an alarm, which brings replay back.
    rows, model = noise(30_000), HybridQuantumClassifier(false_alarm_rate=1e-9)
    model.learn_many(
        rows, np.random.default_rng(1).integers(2, size=30_000 // run_length).repeat(run_length)
    )
    before = model.usage.circuits
    model.learn_many(rows[:200], np.random.default_rng(2).random(200) < 0.5)
    assert (model.usage.circuits - before) / 200 < 6


def test_penalties_fall_so_that_a_small_difference_of_two_fields_is_learned():
    rows = noise(12_000, n_features=4)
    labels = rows["x1"] > 0
    rows["x1"] = rows["x0"] + rows["x1"] / 25
    assert hits(HybridQuantumClassifier(), rows, labels)[-3000:].mean() > 0.8


def test_each_day_can_have_its_own_rate():
    days = np.arange(40_000) // 400
    rows = noise(40_000)[["x0"]].assign(day=(np.datetime64("2026-01-01") + days).astype(str))
    assert error_after(20_000, rows, np.random.default_rng(0).uniform(0.3, 0.7, 100)[days]) < 0.09


def test_a_common_token_follows_a_change():
    shops = np.random.default_rng(0).integers(4, size=80_000)
    chances = 0.5 + 0.3 * np.sin(np.arange(80_000) / 600 + shops * np.pi / 2)
    rows = pd.DataFrame({"shop": shops.astype(str) + "x"})
    assert error_after(40_000, rows, chances, false_alarm_rate=1e-9) < 0.1845


def test_many_columns_of_whole_numbers_are_read_mainly_as_quantities():
    rows = (noise(3000, n_features=40) * 10).round()
    assert error_after(1000, rows, 1 / (1 + np.exp(-rows["x0"] / 5))) < 0.14

from itertools import islice

import numpy as np
import pytest
from river.datasets import synth

from benchmarks import drift_streams as streams
from benchmarks.drift_streams import alarms, independent
from ketflow import DriftMonitor, HybridQuantumClassifier

CLEAR_CHANGES = [name for name in streams.CHANGES if name != "half a sigma"]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("change", [1000, 4100])
@pytest.mark.parametrize("name", CLEAR_CHANGES)
def test_a_change_is_caught_within_two_blocks_and_named(name, change, labelled):
    hits = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        stream = independent(rng, change + 2000)
        streams.CHANGES[name](stream, slice(change, None), rng)
        found = [
            (change < alarm.row <= change + 400, alarm.features[:1], alarm.signal)
            for alarm in alarms(stream, labelled=labelled)
        ]
        hits += found == [(True, ("x005",), "sse" if labelled else "unlabelled_sse")]
    assert hits >= 19


@pytest.mark.parametrize("gap", [3, 10])
def test_each_of_a_series_of_changes_raises_one_alarm(gap):
    stream = independent(np.random.default_rng(0), 200 * (10 + 8 * gap))
    features = [4, 4, 5, 6, 7, 8, 9, 3] if gap == 3 else [4] * 8
    changes = [200 * (10 + gap * step) for step in range(8)]
    for step, (row, feature) in enumerate(zip(changes, features, strict=True)):
        stream.values[row:, feature] += 1.5 * (-1) ** step

    found = alarms(stream)

    assert [alarm.row - 200 for alarm in found] == changes
    assert [alarm.features for alarm in found] == [(f"x00{feature}",) for feature in features]


def test_a_shift_in_one_small_class_names_that_class():
    rng = np.random.default_rng(0)
    stream = independent(rng, 5000)
    stream.labels = rng.choice(3, 5000, p=[0.45, 0.45, 0.1])
    stream.values = rng.normal(size=(5000, 10))
    stream.values[4000:, 7] += 2 * (stream.labels[4000:] == 2)
    [alarm] = alarms(stream)
    assert (alarm.features, alarm.classes) == (("x007",), (2,))


def test_a_changed_class_mix_names_the_classes_and_no_feature():
    rng = np.random.default_rng(0)
    labels = (rng.random(6000) < np.where(np.arange(6000) < 4000, 0.1, 0.3)).astype(int)
    [alarm] = alarms(streams.with_classes(rng.normal(size=(6000, 10)), labels))
    assert 4000 < alarm.row <= 4400
    assert (alarm.features, set(alarm.classes)) == ((), {0, 1})


def test_a_slow_sensor_that_jumps_is_caught():
    stream = streams.autocorrelated(0.99)(np.random.default_rng(0), 6000)
    stream.values[4000:, 5] += 10
    assert [(alarm.row, alarm.features[0]) for alarm in alarms(stream)] == [(4200, "x005")]


@pytest.mark.parametrize("before_and_after", [(0.0, None), (None, 0.0), (None, np.nan)])
def test_a_feature_that_starts_to_vary_sticks_or_vanishes_is_caught(before_and_after):
    stream = independent(np.random.default_rng(0), 6000)
    for rows, value in zip((slice(4000), slice(4000, None)), before_and_after, strict=True):
        if value is not None:
            stream.values[rows, 5] = value
    assert [(alarm.row, alarm.features) for alarm in alarms(stream)] == [(4200, ("x005",))]


def test_a_short_burst_of_loss_raises_an_alarm_and_a_falling_loss_does_not():
    stream = independent(np.random.default_rng(0), 8000)
    stream.losses *= np.linspace(3, 0.5, 8000)
    assert not alarms(stream)
    stream.losses[7050:7070] = 3.0
    assert [(alarm.row, alarm.signal) for alarm in alarms(stream)] == [(7200, "loss")]


def test_missing_and_infinite_cells_do_not_silence_later_alarms():
    stream = independent(np.random.default_rng(0), 5000)
    stream.values[[5, 900, 2000], 5] = np.nan, 1.7e308, -1.7e308
    stream.losses[[7, 1500]] = np.nan, np.inf
    stream.values[4000:, 5] += 1
    assert [alarm.row for alarm in alarms(stream)] == [4200]


def test_the_first_unlabelled_rows_are_compared_with_the_labelled_ones():
    stream = independent(np.random.default_rng(0), 3200)
    stream.values[3000:, 5] += 1
    rows = [dict(enumerate(row)) for row in stream.values.tolist()]
    monitor = DriftMonitor()
    assert not monitor.update_many(rows[:3000], stream.labels[:3000])
    [alarm] = monitor.update_many(rows[3000:])
    assert (alarm.signal, alarm.features) == ("unlabelled_sse", ("5",))


@pytest.mark.parametrize("change", ["swap", "boundary"])
def test_the_classifier_reports_a_changed_concept(change):
    before = list(islice(synth.SEA(0, seed=0), 4000))
    after = list(islice(synth.SEA(0 if change == "swap" else 3, seed=1), 400))
    after = [(row, not label) for row, label in after] if change == "swap" else after
    model = HybridQuantumClassifier()
    for part, expected in ((before, 0), (after, 1)):
        model.learn_many(*zip(*part, strict=True))
        assert model.n_drifts_detected() == expected

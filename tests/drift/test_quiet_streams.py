"""The budget holds. `benchmarks.drift` measures the rates on many more blocks."""

import numpy as np
import pytest

from benchmarks.drift_streams import QUIET, alarms, independent
from ketflow import DriftMonitor
from ketflow.backends.registry import make_backend


@pytest.mark.parametrize("name", QUIET)
def test_quiet_streams_stay_within_the_budget(name):
    blocks = {16: 1000, 64: 300, 200: 150, 1024: 50}
    stream = QUIET[name](np.random.default_rng(1), 52_000)
    # Without its labels, that stream has a test of its own below.
    kinds = [True] if "500" in name else [True, False]
    found = [
        alarm
        for size, count in blocks.items()
        for labelled in kinds
        for alarm in alarms(stream.head(size * count), size, labelled)
    ]
    assert len(found) <= len(kinds) * sum(blocks.values()) / 1000


@pytest.mark.parametrize("size", [64, 200])
def test_unlabelled_runs_of_a_class_raise_alarms_only_where_the_features_shift(size):
    """So they are beyond the budget, which is for rows that keep one distribution."""
    stream = QUIET["7 labels in runs of 500"](np.random.default_rng(1), 100_000)
    shifts = np.flatnonzero(np.diff(stream.labels % 2)) + 1
    found = alarms(stream, size, labelled=False)
    assert 0 < len(found) < len(shifts) / 3
    for alarm in found:
        assert alarm.row - shifts[shifts < alarm.row].max() <= 12 * size
        assert alarm.features[0] in ("x000", "x001", "x002")


@pytest.mark.parametrize("size", [1, 3, 10])
def test_tiny_blocks_are_quiet_and_still_catch_a_shift(size):
    stream = independent(np.random.default_rng(size), 3600)
    stream.values[3000:, 5] += 1.5
    [alarm] = alarms(stream, size)
    assert 3000 < alarm.row < 3300
    assert alarm.features == ("x005",)


def test_a_larger_budget_buys_more_alarms_but_no_more_than_it_allows():
    stream = independent(np.random.default_rng(0), 64 * 2000)
    assert len(alarms(stream, 64)) < len(alarms(stream, 64, rate=0.2)) <= 0.2 * 2000


@pytest.mark.parametrize(
    ("name", "shots"), [("native", 16), ("aer", 256), ("aer:fake_manila", 256)]
)
def test_shot_noise_is_no_drift_and_costs_64_circuits(name, shots):
    stream = independent(np.random.default_rng(0), 200 * 305)
    stream.values[200 * 300 :, 5] += 1
    backend = make_backend(name, shots=shots)

    [alarm] = alarms(stream, backend=backend)

    assert alarm.row in (200 * 301, 200 * 302)
    assert backend.usage.circuits == 64


CLOCKS = {
    "counter": lambda row, rng: row,
    "countdown": lambda row, rng: 10**12 - 3 * row,
    "late timestamps": lambda row, rng: 1.7e9 + row + rng.normal(0, 300),
    "running total": lambda row, rng: row**2,
    "date as text": lambda row, rng: str(np.datetime64("2024-01-20") + row // 3000),
    "date as a number": lambda row, rng: int(
        str(np.datetime64("2024-12-01") + row // 300).replace("-", "")
    ),
    "unique text": lambda row, rng: f"order-{row}",
    "column that comes and goes": lambda row, rng: rng.normal() if row // 3000 % 2 == 0 else None,
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_clock_raises_at_most_one_alarm_and_hides_nothing(name):
    rng = np.random.default_rng(0)
    rows = [
        {"clock": CLOCKS[name](row, rng), "size": rng.normal(row >= 40_000), "other": rng.normal()}
        for row in range(40_400)
    ]
    *before, last = DriftMonitor().update_many(rows, rng.integers(2, size=len(rows)))
    assert len(before) <= 1
    assert last.row > 40_000
    assert last.features == ("size",)


def test_classes_that_come_and_go_are_no_drift():
    rng = np.random.default_rng(0)
    stream = independent(rng, 60_000)
    stream.labels = (np.arange(60_000) // 3000 + rng.integers(3, size=60_000)) % 7
    stream.values = rng.normal(size=stream.values.shape) + rng.normal(size=(7, 10))[stream.labels]
    assert not alarms(stream)

"""Each rule of the monitor has a case here that fails without it.

docs/benchmarks/drift.md says which, with the counts that the case gives with and without the rule.
"""

from typing import NamedTuple

import numpy as np
import pytest

from benchmarks import drift_events as events
from benchmarks import drift_streams as streams
from benchmarks.drift_streams import (
    MOVED,
    QUIET,
    autocorrelated,
    autoregression,
    independent,
    shift,
    with_classes,
)
from ketflow import DriftMonitor


class Quiet(NamedTuple):
    make: object
    blocks: int
    runs: int
    most_alarms: int
    size: int = 200
    rate: float = 0.001

    def count(self):
        made = (self.make(rng, self.blocks * self.size) for rng in generators(self.runs))
        return sum(len(streams.alarms(each, self.size, rate=self.rate)) for each in made)


class Drift(NamedTuple):
    make: object
    plant: object
    after: int
    within: int
    runs: int
    least_caught: int
    size: int = 200

    def count(self):
        caught, change = 0, self.after * self.size
        for rng in generators(self.runs):
            stream = self.make(rng, change + self.within * self.size)
            self.plant(stream, slice(change, None), rng)
            caught += any(alarm.row > change for alarm in streams.alarms(stream, self.size))
        return caught


class EventDrift(NamedTuple):
    name: str
    within: int
    runs: int
    least_caught: int

    def count(self):
        make = events.CHANGES[self.name]
        made = (make(rng, 2000 + self.within * 200, 2000) for rng in generators(self.runs))
        return sum(any(alarm.row > 2000 for alarm in streams.alarms(each)) for each in made)


def generators(runs):
    return map(np.random.default_rng, range(runs))


def wander(rng, n, rho):
    return autoregression(rng, n, rho, width=1)[:, 0]


def column(draw, others=independent):
    def make(rng, n):
        stream = others(rng, n)
        stream.values[:, MOVED] = draw(rng, n)
        return stream

    return make


def losses(draw):
    def make(rng, n):
        stream = independent(rng, n, width=3)
        stream.losses = draw(rng, n)
        return stream

    return make


def shares(of_first):
    def make(rng, n):
        return with_classes(rng.normal(size=(n, 3)), (rng.random(n) > of_first(rng, n)).astype(int))

    return make


def small_class(rng, n):
    stream = independent(rng, n)
    stream.values = rng.normal(size=stream.values.shape)
    stream.labels[rng.random(n) < 0.1] = 2
    return stream


def errors_follow_runs(rng, n):
    """A model that is wrong for all of one run in ten."""
    stream = with_classes(rng.normal(size=(n, 3)), np.arange(n) // 40 % 10)
    wrong = rng.random(n // 40 + 1) < 0.1
    stream.losses = np.where(wrong[np.arange(n) // 40], 4.0, 0.01)
    return stream


def learning(rng, n):
    stream = independent(rng, n, width=3)
    stream.losses *= 1 + 6 * np.exp(-np.arange(n) / 600)
    return stream


def one_drift_in_loss_and_feature(rng, n):
    stream = independent(rng, n)
    stream.values[2000:, MOVED] += 0.4
    stream.losses[2000:2050] = 4.0
    return stream


def replace_with_noise(sigma):
    def plant(stream, rows, rng):
        stream.values[rows, MOVED] = sigma * noise(rng, len(stream.labels[rows]))

    return plant


def shift_small_class(stream, rows, rng):
    stream.values[rows, MOVED] += 2 * (stream.labels[rows] == 2)


def raise_loss(factor):
    def plant(stream, rows, rng):
        stream.losses[rows] *= factor

    return plant


def wrong_for(n_rows):
    def plant(stream, rows, rng):
        stream.losses[rows][50 : 50 + n_rows] = 3.0

    return plant


def shift_after_a_loss_alarm(stream, rows, rng):
    stream.losses[rows.start - 30 : rows.start] = 4.0
    stream.values[rows, MOVED] += 1.5


def relabel(share):
    def plant(stream, rows, rng):
        stream.labels[rows] |= rng.random(len(stream.labels[rows])) < share

    return plant


def unrelated_labels(rho):
    def make(rng, n):
        values = autoregression(rng, n, rho, width=3)
        return streams.Stream(values, rng.integers(2, size=n), np.full(n, np.nan))

    return make


def short_wander_under_noise(rng, n):
    stream = independent(rng, n)
    stream.values[:, 3:] += autoregression(rng, n, 0.95, width=7) / 2
    return stream


def regimes(rng, n):
    return rng.normal(size=n)[np.cumsum(rng.random(n) < 1 / 600)] + rng.normal(size=n)


def quick_learning(rng, n):
    stream = independent(rng, n, width=3)
    stream.losses = 0.3 * stream.losses + 2 * np.exp(-np.arange(n) / 60)
    return stream


def noise(rng, n):
    return rng.normal(size=n)


def random_walk(rng, n):
    return 0.03 * noise(rng, n).cumsum() + noise(rng, n)


def outage(rng, n):
    return np.where(np.arange(n) // 50 == 61, np.nan, noise(rng, n))


def wander_then_calm(rng, n):
    return noise(rng, n) + np.where(np.arange(n) < 12_000, 3 * np.sin(np.arange(n) / 400), 3)


def early_outage(rng, n):
    return np.where(abs(np.arange(n) - 1100) < 50, np.nan, noise(rng, n))


def absent_at_first(rng, n):
    return np.where(np.arange(n) < 100, np.nan, noise(rng, n))


def daily_cycle(rng, n):
    return np.sin(np.arange(n) / 7.6) + noise(rng, n) / 5


def slow_at_first(rng, n):
    return np.r_[wander(rng, 4000, 0.95), noise(rng, n - 4000)]


def outliers(rng, n):
    return np.where(rng.random(n) < 0.02, 9999, noise(rng, n))


def rare_values(rng, n):
    return (rng.random(n) < 0.04) * rng.lognormal(0, 0.3, n)


def steps(*sizes_and_rows, under=lambda rng, n: 0.0):
    def draw(rng, n):
        return under(rng, n) + sum(size * (np.arange(n) >= row) for size, row in sizes_and_rows)

    return column(draw)


def night_fraud(rng, n):
    """Rare errors, most of which fall in one block of each twelve."""
    return np.where(rng.random(n) < np.where(np.arange(n) // 200 % 12, 0.003, 0.03), 4.0, 0.005)


def slow(rng, n):
    return wander(rng, n, 0.995)


def mid_block_shift(stream, rows, rng):
    stream.values[rows.start + 100 :, MOVED] += 30


def campaigns(rng, n):
    """The mix of twenty categories is drawn again every 1,600 rows."""
    weights = rng.lognormal(0, 0.7, (n // 1600 + 1, 200)) / np.arange(20, 220)
    codes = [rng.choice(200, 1600, p=each / each.sum()) for each in weights]
    return events.names(np.concatenate(codes)[:n])


def even_values(rng, n):
    codes = rng.integers(150, size=(n, 1)).astype(float)
    return streams.Stream(codes, rng.integers(2, size=n), np.full(n, np.nan), categories=(0,))


def short_bursts(rng, n):
    """Every twentieth block, one of the known values takes a tenth of the rows."""
    codes, row = rng.integers(500, size=n), np.arange(n)
    return np.where((row // 200 % 20 == 19) & (row % 10 == 0), row // 4000, codes).tolist()


def sensor_counts(rng, n):
    return (10 * wander(rng, n, 0.998)).round().tolist()


CLOCKS = QUIET["counters, dates and ids"]
SLOW_SENSORS = autocorrelated(0.99)
WANDERING_SHARES = shares(lambda rng, n: 0.5 + 0.15 * wander(rng, n, 0.999))
SLOW_LOSS = losses(lambda rng, n: np.exp(wander(rng, n, 0.9) - 2))
SPIKY_LOSS = losses(lambda rng, n: np.logaddexp(0, 2 * wander(rng, n, 0.7) - 2))
RARE_ERRORS = losses(lambda rng, n: 8.0 * (rng.random(n) < 0.02))

# The stream, its blocks, the runs, and the most alarms in all of them. A larger budget than the
# default makes a difference show in fewer blocks.
QUIET_CASES = {
    "hidden wander": Quiet(QUIET["0.99 under white noise"], 80, 50, 14, size=64, rate=0.004),
    "short hidden wander": Quiet(short_wander_under_noise, 10, 60, 2, rate=0.004),
    "slow features": Quiet(autocorrelated(0.995), 20, 40, 3, size=64, rate=0.02),
    "sparse": Quiet(QUIET["sparse"], 40, 10, 1),
    "bursts": Quiet(QUIET["bursts of values and gaps"], 20, 80, 17, size=64, rate=0.004),
    "first bursts": Quiet(QUIET["bursts of values and gaps"], 2, 200, 1),
    "random walk": Quiet(column(random_walk), 80, 12, 11),
    "regimes": Quiet(column(regimes), 80, 15, 45),
    "clocks": Quiet(CLOCKS, 40, 2, 0),
    "a date": Quiet(column(lambda rng, n: np.arange(n) // 3000), 70, 2, 2),
    "an outage": Quiet(column(outage), 20, 3, 0),
    "a rare class": Quiet(shares(lambda rng, n: 0.97), 60, 40, 2, size=64, rate=0.02),
    "classes in long runs": Quiet(QUIET["7 labels in runs of 500"], 40, 5, 1),
    "wandering shares": Quiet(WANDERING_SHARES, 80, 15, 48),
    "autocorrelated loss": Quiet(SLOW_LOSS, 40, 30, 10),
    "first losses": Quiet(SPIKY_LOSS, 3, 200, 5, size=64, rate=0.02),
    "rare errors": Quiet(RARE_ERRORS, 6, 200, 3, size=64, rate=0.05),
    "errors in runs": Quiet(errors_follow_runs, 10, 20, 2),
    "one drift in loss and feature": Quiet(one_drift_in_loss_and_feature, 14, 10, 10),
    "night fraud": Quiet(losses(night_fraud), 250, 6, 1),
    "a day's number": Quiet(column(lambda rng, n: np.arange(n) // 5000), 150, 1, 2),
    "a counter starts over": Quiet(
        column(lambda rng, n: np.arange(n) % 9000 + 1e6 * (np.arange(n) < 9000)), 60, 1, 0
    ),
    "dates as numbers": Quiet(events.QUIET["dates as numbers"], 100, 1, 0),
    "days out of order": Quiet(events.field(events.times("day%j", 2000)), 100, 1, 1),
    "dated ids": Quiet(events.QUIET["ids with the date in them"], 100, 1, 0),
    "unknown spelling": Quiet(events.QUIET["times in an unknown spelling"], 200, 1, 2),
    "sessions": Quiet(events.QUIET["session ids"], 100, 2, 0),
    "campaigns": Quiet(events.field(campaigns), 200, 2, 2),
    "even values": Quiet(even_values, 400, 10, 1, size=64),
    "short bursts": Quiet(events.field(short_bursts), 100, 1, 0),
    "whole readings": Quiet(events.field(sensor_counts), 100, 3, 1),
    "text by class": Quiet(events.text_by_class, 60, 2, 0),
}

# The stream, the change, the blocks before and after it, the runs, and the fewest to catch.
DRIFT_CASES = {
    "early shift": Drift(independent, shift(0.6), 3, 2, 60, 28),
    "slight shift": Drift(independent, shift(0.25), 20, 12, 10, 8),
    "shift, autocorrelated 0.8": Drift(autocorrelated(0.8), shift(0.6), 30, 6, 60, 33),
    "shift, autocorrelated 0.95": Drift(autocorrelated(0.95), shift(1.5), 40, 6, 30, 11),
    "among slow features": Drift(column(noise, SLOW_SENSORS), shift(0.7), 12, 2, 20, 12),
    "in a daily cycle": Drift(column(daily_cycle), shift(0.5), 40, 4, 3, 3),
    "no longer autocorrelated": Drift(column(slow_at_first), shift(0.6), 200, 2, 2, 2),
    "among outliers": Drift(column(outliers), shift(1), 10, 2, 5, 5),
    "larger rare values": Drift(column(rare_values), streams.spread(10), 8, 3, 5, 3, size=1024),
    "among 40 classes": Drift(streams.many_classes, shift(1), 4, 2, 10, 7),
    "in a small class": Drift(small_class, shift_small_class, 15, 3, 5, 5),
    "slow sensor jumps": Drift(SLOW_SENSORS, shift(10), 20, 1, 5, 5),
    "slow sensor turns noisy": Drift(SLOW_SENSORS, replace_with_noise(10), 20, 1, 5, 5),
    "sticks early": Drift(independent, replace_with_noise(0), 5, 1, 5, 5),
    "a constant steps": Drift(column(lambda rng, n: 0.0), shift(1), 20, 1, 2, 2),
    "after a first-block step": Drift(steps((4, 100), under=noise), shift(1), 20, 1, 5, 5),
    "calm after a wander": Drift(column(wander_then_calm), shift(1), 160, 2, 4, 3),
    "a second step": Drift(steps((1, 4000)), shift(1), 40, 1, 2, 2),
    "after an early step": Drift(steps((1, 100)), shift(1), 25, 1, 2, 2),
    "after a pulse": Drift(steps((1, 650), (-1, 750)), shift(1), 25, 2, 2, 2),
    "long after an outage": Drift(column(early_outage), streams.go_missing, 80, 2, 3, 3),
    "absent at first": Drift(column(absent_at_first), streams.go_missing, 20, 2, 3, 3),
    "a third toggle": Drift(steps((1, 4000), (-1, 8000)), shift(1), 60, 1, 2, 2),
    "jump in mid-block": Drift(column(slow), mid_block_shift, 20, 2, 5, 5),
    "jump after an outlier": Drift(
        steps((1e4, 500), (-1e4, 501), under=slow), shift(30), 130, 1, 3, 3
    ),
    "500 replaced": EventDrift("all of 500 categories replaced", 2, 5, 5),
    "codes replaced": EventDrift("all of 500 whole-number codes replaced", 2, 5, 5),
    "10,000 replaced": EventDrift("all of 10,000 even categories replaced", 3, 10, 9),
    "2% new": EventDrift("a new category on 2% of rows, among 10,000", 6, 20, 14),
    "after a loss alarm": Drift(independent, shift_after_a_loss_alarm, 10, 2, 5, 5),
    "class shares": Drift(unrelated_labels(0), relabel(0.2), 10, 5, 60, 41),
    "shares beside slow features": Drift(unrelated_labels(0.9), relabel(0.45), 40, 4, 15, 13),
    "ten wrong rows": Drift(independent, wrong_for(10), 15, 1, 20, 18),
    "wrong rows beside clocks": Drift(CLOCKS, wrong_for(30), 15, 1, 5, 5),
    "slight rise in loss": Drift(independent, raise_loss(1.4), 20, 10, 20, 15),
    "rise after learning": Drift(learning, raise_loss(1.7), 30, 3, 15, 10),
    "rise after quick learning": Drift(quick_learning, raise_loss(3), 10, 2, 5, 5),
}


def test_fields_that_come_late_and_go_again_are_no_drift():
    rng = np.random.default_rng(0)
    rows = [{"size": rng.normal(), f"offer_{row // 3000}": rng.normal()} for row in range(15_000)]
    assert [alarm.features for alarm in DriftMonitor().update_many(rows)] == [("offer_0",)]


def test_a_step_in_the_second_block_does_not_hide_a_later_one():
    stream = independent(np.random.default_rng(0), 6000)
    stream.values[300:, MOVED] += 4
    stream.values[5000:, MOVED] += 10
    assert [alarm.row for alarm in streams.alarms(stream)] == [400, 5200]


@pytest.mark.parametrize("name", QUIET_CASES)
def test_alarms_are_few(name):
    assert QUIET_CASES[name].count() <= QUIET_CASES[name].most_alarms


@pytest.mark.parametrize("name", DRIFT_CASES)
def test_the_drift_is_caught(name):
    assert DRIFT_CASES[name].count() >= DRIFT_CASES[name].least_caught

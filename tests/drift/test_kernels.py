"""Each numba kernel against a plain numpy reference."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.drift_streams import autoregression
from ketflow.backends.registry import make_backend
from ketflow.data.columns import Column, Kind
from ketflow.data.rows import read_rows
from ketflow.drift import loss
from ketflow.drift.centroids import Centroids, measure_levels
from ketflow.drift.inflation import VarianceInflation, pool
from ketflow.drift.mean_tests import MeanTests
from ketflow.drift.ranges import COVERED, HIGH, LAST_HIGH, LAST_LOW, LOW
from ketflow.drift.steps import EXPECTED
from ketflow.drift.trends import Trends
from ketflow.drift.value_counts import MAX_VALUES, ValueCounts
from ketflow.drift.watched import Cells, WatchedColumns
from ketflow.hashing import text_hash

N_GROUPS, N_CHANNELS = 3, 5


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def draw_window(rng, n_rows=100):
    """Distances, some of them missing, on channels from independent to slow; and their groups."""
    series = [autoregression(rng, n_rows, rho, width=1) for rho in (0, 0.5, 0.9, 0.99, 0)]
    distances = (0.5 + np.tanh(np.hstack(series)) / 2).astype(np.float32)
    distances[:, -1] = rng.random(n_rows) < 0.03
    distances[rng.random(distances.shape) < 0.05] = np.nan
    return distances, rng.integers(N_GROUPS, size=n_rows)


def suspect_weight(n_windows):
    return 9 / np.maximum(n_windows, 3) ** 2


def borrowed(typical, n_windows):
    return typical ** np.minimum(1, 0.5 + 6 / (n_windows + 1))


@pytest.mark.parametrize("whole_rows", [True, False])
def test_sparse_rows_become_values_and_tokens(rng, whole_rows):
    pools = {"code": [1, 2, 2.5], "kind": ["x", "y"], "size": [0.5, 7]}
    columns = [
        Column("code", Kind.NUMBER),
        Column("kind", Kind.CATEGORY),
        Column("size", Kind.NUMBER),
    ]
    rows = [
        {name: each[rng.integers(len(each))] for name, each in pools.items()} for _ in range(60)
    ]
    for row in rows[::3]:
        del row["size"]
        row[f"rare{rng.integers(9)}"] = 1.0
    if not whole_rows:
        columns.append(Column("when", Kind.TIME))
        for row, spelling in zip(rows, ["03/04/2026", "2026-04-03", "14:05"] * 9, strict=False):
            row["when"] = spelling
    watched = WatchedColumns(tuple(columns), np.zeros(len(columns), int))

    cells = watched.read(read_rows(rows)[0], np.arange(len(columns) + 1) < 2)

    values, tokens = np.full((60, len(columns)), np.nan), []
    for at, row in enumerate(rows):
        values[at, :3] = row["code"], text_hash(row["kind"]), row.get("size", np.nan)
        values[at, 3:] = 0.0 if "when" in row else np.nan
        tokens += [[at, place, values[at, place]] for place in (0, 1) if values[at, place] % 1 == 0]
        rare = [Column(name, Kind.NUMBER).key for name in row if "rare" in name]
        tokens += [[at, len(columns), key] for key in rare]
    assert_array_equal(cells.values, values)
    assert cells.tokens.tolist() == tokens
    assert cells.counts.tolist() == [*np.count_nonzero(values == values, axis=0), 20]


def test_each_value_keeps_its_slot_as_the_counts_grow_to_their_limit(rng):
    table, keys = ValueCounts(), rng.integers(2**62, size=2)
    for window, n_values in enumerate([5, 300, 3000, 10**9, 10**9, 3000], 1):
        pairs = np.column_stack([rng.integers(3, size=9000), rng.integers(n_values, size=9000)])
        pairs[::100] = 0, -1
        slots, firsts, in_window = table.find(np.insert(pairs, 0, 0, axis=1), keys)

        kept = slots >= 0
        counts = Counter(map(tuple, pairs.tolist()))
        assert kept.mean() > 0.99
        expected = [counts[a, b] for a, b in pairs[kept].tolist()]
        assert np.count_nonzero(in_window[slots[kept]] != expected) <= 4  # hashes may collide
        assert sorted(slots[firsts]) == sorted(set(slots[kept]))
        assert table.last_seen[slots[0]] == window - 1
        table.last_seen[slots[kept]] = window
    assert len(table.tags) == MAX_VALUES


def distances_of(steps):
    return [np.sin(np.pi * (each + offset) / 64) ** 2 for each in steps for offset in (0, 16)]


def steps_of(hashes):
    mixed = np.nan_to_num(hashes).astype(np.uint32) * np.uint32(0x2C1B3C6D)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x297A2D39)
    return [mixed >> at & 63 for at in (14, 20, 26)]


def test_cells_become_distances(rng):
    values = np.column_stack([rng.normal(size=50), rng.integers(2**32, size=(50, 2))])
    values[rng.random(values.shape) < 0.1] = np.nan
    rows = np.sort(rng.choice(np.flatnonzero(~np.isnan(values[:, 2])), 100))
    words = rng.integers(2**32, size=100)
    cells = Cells(values, np.column_stack([rows, np.full(100, 2), words]), np.zeros(4, int))
    layout = WatchedColumns(tuple(map(Column, "abc", Kind)), np.zeros(3, int)).layout
    groups, centroids = rng.integers(2, size=50), Centroids(rng.normal(size=(2, 3)), np.ones(3) / 2)

    found = centroids.measure(cells, groups, layout, measure_levels(make_backend()), False)

    gaps = values[:, 0] - centroids.medians[groups, 0]
    turns = np.floor(32 * gaps / (np.abs(gaps) + 2.5 / 2) + 0.5)
    sizes = np.bincount(rows, minlength=50)
    sizes = np.where(sizes, sizes, np.nan)
    of_texts = [np.bincount(rows, each, 50) / sizes for each in distances_of(steps_of(words))]
    expected = []
    by_column = distances_of([turns]), distances_of(steps_of(values[:, 1])), of_texts
    for missing, channels in zip(np.isnan(values.T), by_column, strict=True):
        expected += [missing, *(np.where(missing, np.nan, each) for each in channels)]
    assert_allclose(found, np.column_stack(expected), atol=1e-6)


def moments_of(distances, groups):
    cells = [distances[groups == group].astype(float) for group in range(N_GROUPS)]
    return np.array([[np.nansum(0 * x + x**power, axis=0) for x in cells] for power in range(3)])


def test_windows_are_scored_against_the_baseline_and_added_to_it(rng):
    tests = MeanTests().rearranged(np.full(N_CHANNELS, -1))
    tests.grow(N_GROUPS)
    tests.baseline = before = moments_of(*draw_window(rng, 800))
    (distances, groups), inflation = draw_window(rng), rng.uniform(1, 9, N_CHANNELS)

    window, scores, _ = tests.compare(distances, groups, inflation)

    assert_allclose(window, moments_of(distances, groups))
    count, size = before[0], window[0]
    mean, own, share = before[1] / count, window[1] / size, count / (count + size)
    spread = (before[2] - count * mean**2) / (count - 1)
    excess = size * share * (own - mean)
    side = np.maximum(np.where(excess > 0, 1 - mean, mean), 1 - share)
    tail = (1 / 9 + 0.005 / (0.005 + spread) / 4) * excess * side
    excess, variance, tail = (
        np.vstack([x.sum(0), x]) for x in (excess, size * share * spread, tail)
    )
    freedom = np.vstack([(count - 1).sum(0), count]) / inflation / 2
    squared = excess**2 / (variance * inflation + np.abs(tail) * inflation**0.7)
    assert_allclose(scores, np.sign(excess) * np.sqrt(freedom * np.log1p(squared / freedom)), 1e-6)
    residuals = distances - (own - (own - mean) * np.sqrt(share))[groups]
    assert_allclose(tests.inflation.last_totals, np.nansum(residuals, axis=0), atol=1e-9)

    peaks = np.array([0, 0.5, 2, 0, 3])
    expected = before + window * np.where(peaks > 1, suspect_weight(count / size), 1)
    tests.learn(window, peaks)
    assert_allclose(tests.baseline, expected)


def sums_of(residuals, last_totals):
    batches = np.add.reduceat(residuals, np.arange(16) * len(residuals) // 16)
    totals = residuals.sum(axis=0)
    series = residuals, np.diff(residuals, axis=0), batches, np.diff(batches, axis=0), totals[None]
    sums = np.array([*((x**2).sum(axis=0) for x in series), totals * last_totals, residuals.any(0)])
    sums[3] *= 16 / 15
    return sums, totals


def inflation_of(sums):
    def corrected(finer, coarser, n):
        return finer * np.maximum(coarser / finer / (1 + 2.8 / np.sqrt(n)), 1) ** 1.5

    squares, steps, batches, batch_steps, windows, pairs, n = sums
    by_row = np.maximum(4 * squares / steps - 1, 1)
    by_batch = batches / squares * (4 * batches / batch_steps - 1)
    rho = np.maximum(pairs, 0) / windows / (1 + 4 / n)
    by_window = windows / squares * (1 + rho) / np.maximum(1 - rho, 0.01)
    ceiling = 2 * np.maximum(by_window, 1) * (1 + (20 / n) ** 2)
    return np.minimum(corrected(corrected(by_row, by_batch, 16 * n), by_window, n), ceiling)


def test_the_inflation_follows_accepted_and_pending_windows(rng):
    inflation = VarianceInflation().rearranged(np.full(N_CHANNELS, -1))
    (accepted, pending), totals = np.zeros((2, 7, N_CHANNELS)), 0.0
    for _ in range(30):
        (distances, groups), centres = draw_window(rng), rng.normal(0.5, 0.02, (3, N_CHANNELS))
        chosen = rng.random(N_CHANNELS) < 0.6
        inflation.add(distances, groups, centres)
        inflation.accept(chosen)

        sums, totals = sums_of(np.nan_to_num(distances - centres[groups]), totals)
        pending = pending + sums
        accepted = np.where(chosen, accepted * 60 / (60 + pending[6]) + pending, accepted)
        pending = pending * ~chosen
        own = inflation_of(accepted + suspect_weight(accepted[6]) * pending)
        assert_allclose(inflation.estimate(3.0), np.maximum(own, borrowed(3, accepted[6])), 1e-5)


@pytest.mark.parametrize("n_windows", [2, 50])
def test_columns_borrow_the_typical_inflation(rng, n_windows):
    own, counted = np.exp(9 * rng.random(20) ** 2), rng.random(20) < 0.7
    typical = np.exp(np.log(own[counted].clip(max=1000)).mean())
    floor = np.minimum(borrowed(typical, n_windows), own**3 * (1 + 10 / (n_windows + 1)))
    expected = np.maximum(own, floor)

    assert pool(own, counted, n_windows) == pytest.approx(typical)
    assert_allclose(own, expected)


def test_trends_and_jumps_are_told_from_noise(rng):
    noise, row = rng.normal(size=100), np.arange(100.0)
    gaps = [np.where(missing, np.nan, noise) for missing in (row // 10 == 4, noise > 1, row >= 0)]
    numbers = [noise, noise + 30, 20 * noise, row + 30, 0 * row, *gaps]
    values = np.column_stack([*numbers, row // 40, row % 3])
    n_columns, is_number = values.shape[1], np.arange(values.shape[1]) < len(numbers)
    trend_share, repeat_share = rng.random((2, n_columns, 2))
    steps_expected = rng.random((n_columns, 2)) < 0.5
    trends = Trends().rearranged(np.full(n_columns, -1), late=False)
    trends.trend_share, trends.repeat_share = trend_share.copy(), repeat_share.copy()
    trends.ranges[:, [LOW, HIGH, COVERED]] = -3.0, 3.0, 8.0
    trends.steps[..., EXPECTED] = 5 * steps_expected
    counts = np.count_nonzero(~np.isnan(values), axis=0)

    untested, jumped, _ = trends.update(values, counts, np.where(is_number, 0, 1), 30)

    present = [column[~np.isnan(column)] for column in values.T]
    flips = np.diff(np.isnan(values), axis=0).sum(axis=0)
    changes = np.column_stack([flips, [np.count_nonzero(np.diff(x)) for x in present]])
    trending = changes <= 3
    for column, x in enumerate(present):
        if is_number[column] and len(x):
            trending[column, 1] = np.abs(np.diff(x)).sum() <= 3 * np.ptp(x)
    expected = steps_expected | (changes == 2) & [True, False]
    assert_array_equal(untested, expected & (trending | (changes <= 25)) & (trend_share > 0.5))
    assert_allclose(trends.trend_share, trend_share + (trending - trend_share) / 3)
    assert_allclose(trends.repeat_share, repeat_share + (1 - changes / 100 - repeat_share) / 10)
    assert np.flatnonzero(jumped.any(axis=1)).tolist() == [1, 2, 3]
    bounds = trends.ranges[:, [LOW, HIGH, LAST_LOW, LAST_HIGH, COVERED]]
    assert_allclose(bounds[0], [-3, 3, noise.min(), noise.max(), 9])
    assert_allclose(bounds[1], [np.inf, -np.inf, noise.min() + 30, noise.max() + 30, 1])


def test_the_loss_statistics_are_cumulative_sums_less_their_lowest_point(rng):
    errors, tilts, start = rng.random(200) ** 3, np.array([0.5, 3.0]), rng.random(2)
    statistics = start.copy()

    peak = loss._scan(errors, 0.2, 0.08, 2.0, tilts, statistics)

    cumulant = np.log1p(0.08 / 0.8**2 * (np.expm1(0.8 * tilts) - 0.8 * tilts))
    sums = start + np.cumsum((np.outer(errors - 0.2, tilts) - cumulant) / 2, axis=0)
    paths = sums - np.minimum.accumulate(np.minimum(sums, 0), axis=0)
    assert_allclose(statistics, paths[-1], atol=1e-9)
    assert peak == pytest.approx(paths.max())

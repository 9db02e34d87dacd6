"""The main signal: each feature's SWAP-test SSE against class centroids, into Page-Hinkley."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.data.table import MAX_FEATURES, Columns, Table
from ketflow.drift import page_hinkley
from ketflow.drift.baseline import COUNT, TOTAL, Baseline, standardise
from ketflow.drift.centroids import (
    CATEGORY_CHANNELS,
    NUMBER_CHANNELS,
    Centroids,
    encode,
    find_still,
)
from ketflow.drift.finding import Finding, leaders
from ketflow.drift.noise import WINDOWS, Noise
from ketflow.storage import require

TOLERANCE = 1.5
"""A change of fewer standard errors a window than this gathers no evidence."""

_SINGLY_TESTED = 8
_MAX_CELLS = 1 << 18
_WARM_UP_WINDOWS = 2
_REPEAT_WINDOWS = 5
_ABSENT_WINDOWS = 100

ArrayT = TypeVar("ArrayT", bound=np.ndarray[Any, Any])


@dataclass
class FeatureWatch:
    """Tests every channel, for all classes together and for each of the first few alone."""

    columns: Columns = ()
    centroids: Centroids = field(default_factory=Centroids)
    baseline: Baseline = field(default_factory=Baseline)
    noise: Noise = field(default_factory=Noise)
    statistics: Doubles = field(default_factory=lambda: np.zeros((2, 1, 0)))
    """Page-Hinkley's: (rise or fall, tests, channels)."""
    stillness: Doubles = field(default_factory=lambda: np.zeros(0))
    """Per channel, the recent share of windows in which it moved like a clock or not at all."""
    has_rung: Bools = field(default_factory=lambda: np.zeros(0, bool))
    rang_last: Bools = field(default_factory=lambda: np.zeros(0, bool))
    last_seen: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    n_windows: int = 0
    age: int = 0
    """Windows since the last alarm."""

    def __post_init__(self) -> None:
        n_groups, n_channels = len(self.centroids.medians), int(_starts(self.columns)[-1])
        per_channel = (self.stillness, self.has_rung, self.rang_last, self.noise.last_totals)
        require(
            self.centroids.scales.shape == self.last_seen.shape == (len(self.columns),)
            and self.baseline.moments.shape == (3, n_groups, n_channels)
            and self.statistics.shape == (2, _n_tests(n_groups), n_channels)
            and all(array.shape == (n_channels,) for array in per_channel),
            "the drift monitor's features are out of shape",
        )

    def update(self, window: Table, labels: Ints, levels: Floats, budget: float) -> Finding:
        """Test a window, then add it to the baseline. `budget` is its chance of a false alarm."""
        groups = self._make_room(window, labels)
        values = np.ascontiguousarray(window.select(self.columns))
        distances = self._measure(values, groups, levels)
        moments = self.baseline.summarise(distances, groups)
        surprises, centres = np.zeros(self.statistics.shape[1:]), np.zeros(moments.shape[1:])
        standardise(self.baseline.moments, moments, self.noise.inflation(), surprises, centres)
        clocks = self._find_clocks(values)
        if self.age >= (1 if self.n_windows > 2 * _WARM_UP_WINDOWS else _WARM_UP_WINDOWS):
            page_hinkley.advance(self.statistics, surprises * ~clocks, TOLERANCE)
        threshold = page_hinkley.evidence_needed(self.statistics.size, budget) / (2 * TOLERANCE)
        peaks = self.statistics.max(axis=(0, 1))
        finding = self._report(moments, peaks, threshold, labels, groups)

        self.noise.hold(distances, groups, centres)
        if finding.fired:
            ringing = peaks > threshold / 2
            # What rings again at once is noisier than was thought, or never stops moving.
            self.noise.settle(ringing & self.rang_last & (self.age <= _REPEAT_WINDOWS))
            self.rang_last = self._whole_values(ringing)
            self.has_rung |= self.rang_last
        else:
            self.noise.settle((peaks == 0) | (self.noise.held[WINDOWS] > 10))
        self.baseline.absorb(moments)
        self.n_windows += 1
        self.age += 1
        return finding

    def rebase(self) -> None:
        """Take new centroids and a new baseline from the next window."""
        self.centroids = Centroids(self.centroids.medians[:0], np.full(len(self.columns), np.nan))
        self.baseline = Baseline(self.baseline.moments[:, :0])
        self.statistics = np.zeros((2, 1, len(self.stillness)))
        self.noise.discard_held()
        self.age = 0

    def _measure(self, values: Doubles, groups: Ints, levels: Floats) -> Floats:
        centroids, starts = self.centroids, _starts(self.columns)
        distances = np.empty((len(values), starts[-1]), np.float32)
        if self.age == 0:
            centroids.fit(values, groups)
        if encode(values, groups, centroids.medians, centroids.scales, starts, levels, distances):
            centroids.fit(values, groups)
        if self.age == 0:
            # Rows lie nearer to a centroid made from them, unless they are many.
            distances[np.bincount(groups)[groups] ** 2 < 12 * len(groups)] = np.nan
        return distances

    def _find_clocks(self, values: Doubles) -> Bools:
        """Channels that only step or creep, as dates and counters do, may ring once."""
        still = np.empty(len(self.stillness), bool)
        find_still(values, _starts(self.columns), still)
        clocks: Bools = still & (self.stillness > 0.5) & self.has_rung
        self.stillness += (still - self.stillness) / min(self.n_windows + 1, 3)
        return clocks

    def _whole_values(self, channels: Bools) -> Bools:
        """Spread a mark on one channel of a column's value to the value's other channels."""
        starts = _starts(self.columns)
        values = channels.copy()
        values[starts[:-1]] = False
        spread = np.repeat(np.logical_or.reduceat(values, starts[:-1]), np.diff(starts))
        spread[starts[:-1]] = channels[starts[:-1]]
        return spread

    def _report(
        self, moments: Doubles, peaks: Doubles, threshold: float, labels: Ints, groups: Ints
    ) -> Finding:
        if not self.columns:
            return Finding(0.0, 0.0, threshold)
        starts = _starts(self.columns)[:-1]
        counts, totals = moments[:2].sum(axis=1)[:, starts + 1].sum(axis=1).tolist()
        shares = np.maximum.reduceat(peaks, starts) / threshold
        movers: dict[str, float] = {}
        for column in np.argsort(-shares, kind="stable")[:10].tolist():
            if shares[column] > 0:
                movers.setdefault(self.columns[column].name, float(shares[column]))
        statistic = float(peaks.max())
        moved: tuple[int, ...] = ()
        if statistic > threshold:
            before, now = (
                each[:, :, peaks > threshold] for each in (self.baseline.moments, moments)
            )
            excess = now[TOTAL] * before[COUNT] - before[TOTAL] * now[COUNT]
            weight = now[COUNT] * before[COUNT] * (now[COUNT] + before[COUNT])
            changes = (np.abs(excess) / np.sqrt(weight + 1e-9)).max(axis=1)
            moved = leaders(labels, changes[groups])
        return Finding(totals / max(counts, 1), statistic, threshold, tuple(movers.items()), moved)

    def _make_room(self, window: Table, labels: Ints) -> Ints:
        """Admit new columns and classes, and return each row's group.

        A class is a group of its own until the arrays would outgrow their limit. Later classes
        share groups.
        """
        if window.columns == self.columns:
            self.last_seen[:] = self.n_windows
        else:
            self._change_columns(window.columns)
        n_groups, n_channels = len(self.centroids.medians), len(self.stillness)
        limit = max(_SINGLY_TESTED, _MAX_CELLS // max(n_channels, 1))
        if n_groups > 2 * limit:
            self.rebase()
            n_groups = 0
        wanted = min(int(labels.max()) + 1, limit)
        if wanted > n_groups:
            self.centroids.medians = _grow(self.centroids.medians, 0, wanted, np.nan)
            self.baseline.moments = _grow(self.baseline.moments, 1, wanted, 0.0)
            self.statistics = _grow(self.statistics, 1, _n_tests(wanted), 0.0)
        return labels % max(wanted, n_groups)

    def _change_columns(self, present: Columns) -> None:
        seen = dict(zip(self.columns, self.last_seen.tolist(), strict=True))
        seen |= dict.fromkeys(present, self.n_windows)
        recent = [column for column in seen if self.n_windows - seen[column] < _ABSENT_WINDOWS]
        if len(recent) > MAX_FEATURES:
            recent = sorted(recent, key=lambda column: -seen[column])[:MAX_FEATURES]
        columns = tuple(sorted(recent))
        self.last_seen = np.array([seen[column] for column in columns], np.int64)
        if columns == self.columns:
            return
        position = {column: index for index, column in enumerate(self.columns)}
        sources = np.array([position.get(column, -1) for column in columns], np.int64)
        starts = _starts(columns)
        widths = np.diff(starts)
        channels = np.repeat(_starts(self.columns)[sources] - starts[:-1], widths)
        channels = np.where(np.repeat(sources, widths) < 0, -1, channels + np.arange(starts[-1]))
        old, noise = self.centroids, self.noise
        self.columns = columns
        self.centroids = Centroids(*(_pick(a, sources, np.nan) for a in (old.medians, old.scales)))
        self.noise = Noise(
            *(_pick(each, channels, 0.0) for each in (noise.settled, noise.held, noise.last_totals))
        )
        self.baseline = Baseline(_pick(self.baseline.moments, channels, 0.0))
        self.statistics = _pick(self.statistics, channels, 0.0)
        self.stillness = _pick(self.stillness, channels, 1.0)
        # A column that came late may well go again.
        self.has_rung = _pick(self.has_rung, channels, self.n_windows > 0)
        self.rang_last = _pick(self.rang_last, channels, False)


def _n_tests(n_groups: int) -> int:
    return 1 if n_groups < 2 else 1 + min(n_groups, _SINGLY_TESTED)


@lru_cache(maxsize=8)
def _starts(columns: Columns) -> Ints:
    widths = [CATEGORY_CHANNELS if column.is_category else NUMBER_CHANNELS for column in columns]
    return np.cumsum([0, *widths], dtype=np.int64)


def _grow(array: ArrayT, axis: int, size: int, fill: float) -> ArrayT:
    shape = [*array.shape]
    shape[axis] = size - shape[axis]
    return np.concatenate([array, np.full(shape, fill, array.dtype)], axis)  # type: ignore[return-value]


def _pick(array: ArrayT, sources: Ints, fill: float) -> ArrayT:
    """Rearrange the last axis. A source of -1 is new."""
    return _grow(array, -1, array.shape[-1] + 1, fill).take(sources, axis=-1)  # type: ignore[return-value]

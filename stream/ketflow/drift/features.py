"""The main signal: each feature's SWAP-test SSE against class centroids, into Page-Hinkley."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.data.table import MAX_FEATURES, Columns, Table
from ketflow.drift import page_hinkley
from ketflow.drift.baseline import Baseline
from ketflow.drift.centroids import Centroids
from ketflow.drift.channels import channel_starts, grow, pick, trace_back
from ketflow.drift.finding import MAX_NAMED, Finding, leaders
from ketflow.drift.habits import Habits
from ketflow.drift.noise import Noise, pool
from ketflow.saved.container import require

TOLERANCE = 1.5
"""A change of fewer standard errors a window than this gathers no evidence."""

_SINGLY_TESTED = 8
_SPELL_POWER = 1.5
_MAX_CELLS = 1 << 18
_ABSENT_WINDOWS = 100


@dataclass
class FeatureWatch:
    """Tests every channel, for all classes together and for each of the first few alone."""

    columns: Columns = ()
    last_seen: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    centroids: Centroids = field(default_factory=Centroids)
    baseline: Baseline = field(default_factory=Baseline)
    noise: Noise = field(default_factory=Noise)
    habits: Habits = field(default_factory=Habits)
    statistics: Doubles = field(default_factory=lambda: np.zeros((2, 1, 0)))
    """Page-Hinkley's: (rise or fall, tests, channels)."""
    typical_inflation: float = 1.0
    n_windows: int = 0
    age: int = 0
    """Windows since the last alarm."""

    def __post_init__(self) -> None:
        n_groups, n_channels = len(self.centroids.medians), int(channel_starts(self.columns)[-1])
        require(
            self.centroids.scales.shape == self.last_seen.shape == (len(self.columns),)
            and self.habits.ranges.shape[1] == len(self.columns)
            and self.habits.stillness.shape == self.noise.last_totals.shape == (n_channels,)
            and self.baseline.moments.shape == (3, n_groups, n_channels)
            and self.statistics.shape == (2, _n_tests(n_groups), n_channels)
            and min(self.n_windows, self.age, self.typical_inflation - 1) >= 0,
            "the drift monitor's features are out of shape",
        )

    def update(self, window: Table, labels: Ints, levels: Floats, budget: float) -> Finding:
        """Test a window, then learn from it. `budget` is its chance of a false alarm."""
        self._admit_columns(window.columns)
        groups = self._admit_classes(labels)
        values = np.ascontiguousarray(window.select(self.columns), np.float64)
        starts = channel_starts(self.columns)
        distances = self.centroids.measure(values, groups, starts, levels, self.age == 0)
        moments = self.baseline.summarise(distances, groups)
        ignored, leapt = self.habits.follow(values, starts, self.n_windows)
        inflation = self.noise.inflation()
        self.typical_inflation = pool(inflation, self.n_windows, self.habits.stillness, starts)
        # Where a value mostly repeats, the odd long spell of another makes the tails heavier.
        np.power(inflation, _SPELL_POWER, out=inflation, where=self.habits.repeats > 0.6)
        surprises, centres = self.baseline.compare(moments, inflation, self.statistics.shape[1])

        threshold = page_hinkley.evidence_needed(self.statistics.size, budget) / (2 * TOLERANCE)
        if self.age > 0 and self.n_windows > 1:
            surprises[0, leapt] += 2 * (threshold + TOLERANCE)
            page_hinkley.advance(self.statistics, surprises * ~ignored, TOLERANCE)
        peaks = self.statistics.max(axis=(0, 1))
        finding = self._report(moments, peaks, threshold, labels, groups)

        self.noise.hold(distances, groups, centres)
        if finding.fired:
            ringing = self._whole_values(peaks > threshold / 2)
            self.habits.excused |= ringing
            self.noise.note_alarm(ringing, inflation)
        else:
            self.noise.settle(peaks == 0)
            self.baseline.absorb(moments, suspect=peaks > 1)
        self.n_windows += 1
        self.age += 1
        return finding

    def rebase(self) -> None:
        """Take new centroids and a new baseline from the next window."""
        self.centroids = Centroids(self.centroids.medians[:0], np.full(len(self.columns), np.nan))
        self.baseline = Baseline(self.baseline.moments[:, :0])
        self.statistics = np.zeros((2, 1, self.statistics.shape[2]))
        self.noise.discard_held()
        self.age = 0

    def _whole_values(self, channels: Bools) -> Bools:
        """Spread a mark on one channel of a column's value to the value's other channels."""
        starts = channel_starts(self.columns)
        values = channels.copy()
        values[starts[:-1]] = False
        spread = np.repeat(np.logical_or.reduceat(values, starts[:-1]), np.diff(starts))
        spread[starts[:-1]] = channels[starts[:-1]]
        return spread

    def _report(
        self, moments: Doubles, peaks: Doubles, threshold: float, labels: Ints, groups: Ints
    ) -> Finding:
        if not self.columns:
            return Finding(None, 0.0, threshold)
        starts = channel_starts(self.columns)[:-1]
        n_cells, sse = moments[:2].take(starts + 1, axis=2).sum(axis=(1, 2)).tolist()
        by_column = np.maximum.reduceat(peaks, starts)
        order = np.argsort(-by_column, kind="stable")[:MAX_NAMED]
        largest = by_column[order].tolist()
        movers: dict[str, float] = {}
        for column, peak in zip(order.tolist(), largest, strict=True):
            if peak > 0:
                movers.setdefault(self.columns[column].name, peak / threshold)
        moved: tuple[int, ...] = ()
        if largest[0] > threshold:
            moved = leaders(labels, self.baseline.changes(moments, peaks > threshold)[groups])
        value = sse / n_cells if n_cells else None
        return Finding(value, largest[0], threshold, tuple(movers.items()), moved)

    def _admit_classes(self, labels: Ints) -> Ints:
        """Each row's group. A class has its own, until the arrays would outgrow their limit."""
        limit = max(_SINGLY_TESTED, _MAX_CELLS // max(self.statistics.shape[2], 1))
        if len(self.centroids.medians) > 2 * limit:
            self.rebase()
        n_groups = max(min(int(labels.max()) + 1, limit), len(self.centroids.medians))
        if n_groups > len(self.centroids.medians):
            self.centroids.medians = grow(self.centroids.medians, 0, n_groups, np.nan)
            self.baseline.moments = grow(self.baseline.moments, 1, n_groups, 0.0)
            self.statistics = grow(self.statistics, 1, _n_tests(n_groups), 0.0)
        return labels % n_groups

    def _admit_columns(self, present: Columns) -> None:
        """Add new columns, and forget those that have long been absent."""
        if present == self.columns:
            self.last_seen[:] = self.n_windows
            return
        seen = dict(zip(self.columns, self.last_seen.tolist(), strict=True))
        seen |= dict.fromkeys(present, self.n_windows)
        recent = [column for column in seen if self.n_windows - seen[column] < _ABSENT_WINDOWS]
        kept = tuple(sorted(sorted(recent, key=lambda column: -seen[column])[:MAX_FEATURES]))
        self.last_seen = np.array([seen[column] for column in kept], np.int64)
        if kept != self.columns:
            columns, channels = trace_back(self.columns, kept)
            self.columns = kept
            self.centroids = self.centroids.rearranged(columns)
            self.baseline = Baseline(pick(self.baseline.moments, channels))
            self.noise = self.noise.rearranged(channels)
            self.habits = self.habits.rearranged(columns, channels, late=self.n_windows > 0)
            self.statistics = pick(self.statistics, channels)


def _n_tests(n_groups: int) -> int:
    return 1 if n_groups < 2 else 1 + min(n_groups, _SINGLY_TESTED)

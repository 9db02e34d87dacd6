"""Detects a change in any feature, from its SWAP-test distances to the class centroids."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.data.columns import MAX_FEATURES, Columns
from ketflow.data.dense import DenseTable
from ketflow.drift import page_hinkley
from ketflow.drift.centroids import Centroids
from ketflow.drift.channels import VALUE, ChannelLayout, channel_layout, grow, old_positions
from ketflow.drift.finding import MAX_NAMED, Finding, most_changed
from ketflow.drift.inflation import pool
from ketflow.drift.mean_tests import SINGLY_TESTED, MeanTests
from ketflow.drift.trends import Trends
from ketflow.saved.container import require

_TOLERANCE = 1.5
"""A change of fewer standard errors a window than this gathers no evidence."""

_MAX_CELLS = 1 << 18
_ABSENT_WINDOWS = 100


@dataclass
class FeatureDetector:
    columns: Columns = ()
    last_seen: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    centroids: Centroids = field(default_factory=Centroids)
    tests: MeanTests = field(default_factory=MeanTests)
    trends: Trends = field(default_factory=Trends)
    typical_inflation: float = 1.0
    n_windows: int = 0

    def __post_init__(self) -> None:
        n_groups, n_channels = len(self.centroids.medians), channel_layout(self.columns).starts[-1]
        require(
            self.centroids.scales.shape == self.last_seen.shape == (len(self.columns),)
            and len(self.trends.trend_share) == len(self.columns)
            and self.tests.baseline.shape == (3, n_groups, n_channels)
            and min(self.n_windows, self.typical_inflation - 1) >= 0,
            "the drift monitor's features are out of shape",
        )

    def update(self, window: DenseTable, labels: Ints, levels: Floats, budget: float) -> Finding:
        """Test a window, then learn from it. `budget` is its chance of a false alarm."""
        self._admit_columns(window.columns)
        is_reference = not len(self.centroids.medians)
        groups, layout = self._admit_classes(labels), channel_layout(self.columns)
        values = np.ascontiguousarray(window.select(self.columns), np.float64)
        distances = self.centroids.measure(values, groups, layout.starts, levels, is_reference)
        untested, jumped = self.trends.update(values, layout.starts, self.n_windows)
        # Where a value mostly repeats, the odd long run of another makes the tails heavier, and
        # one window is too little to estimate them from.
        repetitive = self.trends.repeat_share > 0.6
        if self.n_windows < 2:
            untested |= repetitive
        inflation = self._inflation(layout, repetitive)
        moments, scores = self.tests.compare(distances, groups, inflation)

        threshold = page_hinkley.evidence_needed(2 * scores.size, budget) / (2 * _TOLERANCE)
        if not is_reference:
            scores[0, layout.value_starts[jumped]] += 2 * (threshold + _TOLERANCE)
        peaks = self.tests.advance(scores * layout.by_channel(~untested), _TOLERANCE)
        self.n_windows += 1

        statistic, classes = float(peaks.max(initial=0.0)), tuple[int, ...]()
        if statistic > threshold:
            classes = most_changed(labels, self.tests.changes(moments, peaks > threshold)[groups])
            moved = layout.largest_by_part(peaks) > threshold / 2
            self.trends.steps_expected |= moved
            self.tests.note_alarm(layout.by_channel(moved), inflation)
        else:
            self.tests.learn(moments, peaks)
        n_cells, sse = moments[:2].take(layout.value_starts, axis=2).sum(axis=(1, 2)).tolist()
        movers = self._movers(np.maximum.reduceat(peaks, layout.starts[:-1]) / threshold)
        return Finding(sse / n_cells if n_cells else None, statistic, threshold, movers, classes)

    def reset(self) -> None:
        """Make the next window the reference, which gives new centroids and a new baseline."""
        self.centroids = Centroids(self.centroids.medians[:0], np.full(len(self.columns), np.nan))
        self.tests.reset(n_groups=0)

    def _inflation(self, layout: ChannelLayout, repetitive: Bools) -> Doubles:
        """Per channel. The channels of one value share the largest of their estimates."""
        parts = layout.largest_by_part(self.tests.estimate_inflation())
        stationary = self.trends.trend_share[:, VALUE] < 0.5
        self.typical_inflation = pool(parts[:, VALUE], stationary, self.n_windows)
        np.power(parts, 1.5, out=parts, where=repetitive)
        return layout.by_channel(parts)

    def _movers(self, shares: Doubles) -> tuple[tuple[str, float], ...]:
        """A feature with both numbers and text is listed once, by its larger share."""
        order = np.argsort(-shares, kind="stable")[:MAX_NAMED]
        movers: dict[str, float] = {}
        for column, share in zip(order.tolist(), shares[order].tolist(), strict=True):
            if share > 0:
                movers.setdefault(self.columns[column].name, share)
        return tuple(movers.items())

    def _admit_classes(self, labels: Ints) -> Ints:
        """Each row's group. A class has its own, until the arrays would outgrow their limit."""
        n_wanted = min(int(labels.max()) + 1, self._max_groups())
        if n_wanted > len(self.centroids.medians):
            self.centroids.medians = grow(self.centroids.medians, 0, n_wanted, np.nan)
            self.tests.grow(n_wanted)
        return labels % len(self.centroids.medians)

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
            columns, channels = old_positions(self.columns, kept)
            self.columns = kept
            self.centroids = self.centroids.rearranged(columns)
            self.tests = self.tests.rearranged(channels)
            self.trends = self.trends.rearranged(columns, late=self.n_windows > 0)
            if len(self.centroids.medians) > 2 * self._max_groups():
                self.reset()

    def _max_groups(self) -> int:
        return max(SINGLY_TESTED, _MAX_CELLS // max(self.tests.baseline.shape[2], 1))

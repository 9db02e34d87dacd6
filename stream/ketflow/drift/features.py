"""Detects a change in any feature, from its SWAP-test distances to the class centroids."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.table import Table
from ketflow.drift.centroids import Centroids
from ketflow.drift.channels import COUNT, TOTAL, VALUE, grow, old_positions
from ketflow.drift.finding import MAX_NAMED, Finding, most_changed
from ketflow.drift.inflation import pool
from ketflow.drift.mean_tests import SINGLY_TESTED, Comparison, MeanTests
from ketflow.drift.page_hinkley import TOLERANCE, evidence_needed
from ketflow.drift.trends import Trends
from ketflow.drift.vocabulary import Assessment, Vocabulary
from ketflow.drift.watched import CODE, COLUMN, Cells, WatchedColumns
from ketflow.saved.container import require

_MAX_CELLS = 1 << 18
# How often columns of numbers are looked over for codes, besides when the columns change.
_REVIEW_WINDOWS = 100
# The pool's keys are named from this share of the threshold, since finding them takes time.
_POOL_NAMED = 0.3


@dataclass
class FeatureDetector:
    watched: WatchedColumns = field(default_factory=WatchedColumns)
    centroids: Centroids = field(default_factory=Centroids)
    tests: MeanTests = field(default_factory=MeanTests)
    trends: Trends = field(default_factory=Trends)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    typical_inflation: float = 1.0
    n_windows: int = 0

    def __post_init__(self) -> None:
        n_groups, n_columns = len(self.centroids.medians), len(self.watched.columns)
        require(
            len(self.centroids.scales) == len(self.trends.ranges) == n_columns
            and len(self.vocabulary.has_tokens) == n_columns + 1
            and self.vocabulary.novelty.baseline.shape[1] == n_groups
            and self.tests.baseline.shape == (3, n_groups, self.watched.layout.starts[-1])
            and min(self.n_windows, self.typical_inflation - 1) >= 0,
            "the drift monitor's features are out of shape",
        )

    def update(
        self, window: Table, labels: Ints, levels: Floats, budget: float, is_repeat: bool = False
    ) -> Finding:
        """Test a window, then learn from it. `budget` is its chance of a false alarm.

        A window that comes a second time, to be the reference, says nothing about novelty.
        """
        cells = self._read(window)
        is_reference = not len(self.centroids.medians)
        groups, layout = self._admit_classes(labels), self.watched.layout
        tests, trends, vocabulary = self.tests, self.trends, self.vocabulary
        distances = self.centroids.measure(cells, groups, layout, levels, is_reference)
        untested, jumped, stopped = trends.update(
            cells.values, cells.counts, layout.kinds, self.n_windows
        )
        own = tests.estimate_inflation()
        inflation, of_values, self.typical_inflation = _share_inflation(
            own, layout.parts, trends.trend_share, trends.repeat_share, untested, self.n_windows
        )
        found = tests.compare(distances, groups, inflation)
        n_tests = (2 * len(inflation) + 2 * vocabulary.history.shape[1]) * len(found.scores)
        threshold = evidence_needed(n_tests, budget) / (2 * TOLERANCE)
        jump = 0.0 if is_reference else 2 * (threshold + TOLERANCE)
        _apply_trends(found.scores, layout.starts, layout.parts, untested, jumped, jump)
        peaks = tests.advance(found.scores, TOLERANCE)
        self.n_windows += 1

        words, of_words = None, np.zeros(vocabulary.history.shape[1])
        if len(cells.tokens) and not is_repeat:
            words = vocabulary.assess(
                cells.tokens, layout.keys, groups, levels, of_values, threshold
            )
            of_words = np.maximum(words.novelty, words.surges)
        by_part, by_column, statistic, sse = _summarise(
            peaks, of_words, found.moments, layout.starts, vocabulary.has_tokens
        )
        movers = self._movers(by_column / threshold, window, cells, words)
        finding = Finding(sse if sse == sse else None, statistic, threshold, movers)
        if not finding.fired:
            tests.learn(found.moments, peaks)
            if words:
                vocabulary.learn(words, len(groups))
            self._restart_stale(found, own, stopped, cells.values, groups)
            return finding
        changes, moved = tests.changes(found.moments, peaks > threshold), by_part > threshold / 2
        trends.expect_steps(moved)
        tests.note_alarm(moved.ravel()[layout.parts], inflation)
        if words:
            changes += vocabulary.novelty.changes(words.moments, words.novelty > threshold)
            vocabulary.note_alarm(words, threshold)
        classes = most_changed(labels, changes[groups])
        return finding._replace(labels=classes, only_vocabulary=not (peaks > threshold).any())

    def reset(self) -> None:
        """Make the next window the reference, which gives new centroids and a new baseline."""
        unknown = np.full(len(self.watched.columns), np.nan)
        self.centroids = Centroids(self.centroids.medians[:0], unknown)
        self.tests.reset(n_groups=0)
        self.vocabulary.reset()

    def _read(self, window: Table) -> Cells:
        """Admit the window's new columns, and return its cells."""
        old, vocabulary = self.watched, self.vocabulary
        cells = old.read(window, vocabulary.has_tokens)
        self.watched = new = old.revised(window, cells, self.n_windows)
        if new is old and self.n_windows % _REVIEW_WINDOWS:
            return cells
        columns, channels = old_positions(old.columns, new.columns)
        if new is not old:
            self.centroids = self.centroids.rearranged(columns)
            self.tests = self.tests.rearranged(channels)
            self.trends = self.trends.rearranged(columns, late=self.n_windows > 0)
            cells = new.read(window, np.zeros(len(columns) + 1, bool))
        vocabulary.cover(columns, new.layout.kinds, cells)
        if len(self.centroids.medians) > 2 * self._max_groups():
            self.reset()
        return new.read(window, vocabulary.has_tokens)

    def _restart_stale(
        self, found: Comparison, inflation: Doubles, stopped: Bools, values: Doubles, groups: Ints
    ) -> None:
        """Give a new baseline to each part whose old one would hide its next change."""
        parts = self.watched.layout.parts
        settled = self.tests.settled(found, inflation, parts, self.trends.trend_share.ravel())
        stale = stopped | settled.reshape(-1, 2)
        if np.count_nonzero(stale):
            self.tests.restart(stale.ravel()[parts])
            self.centroids.refit(stale[:, VALUE], values, groups)
            self.vocabulary.restart(stale[:, VALUE])
            self.trends.forget_range(stale[:, VALUE] & ~stopped[:, VALUE])

    def _movers(
        self, shares: Doubles, window: Table, cells: Cells, words: Assessment | None
    ) -> tuple[tuple[str, float], ...]:
        """A field is listed once, by its largest share. The pool's keys are listed for it."""
        columns, movers = self.watched.columns, dict[str, float]()
        places = shares.nonzero()[0]
        ranked = sorted(
            zip(shares[places].tolist(), places.tolist(), strict=True), key=lambda pair: -pair[0]
        )
        for share, column in ranked[: 3 * MAX_NAMED]:
            if column < len(columns):
                movers.setdefault(columns[column].name, share)
            elif words and share > _POOL_NAMED:
                blame = self.vocabulary.blame(words, -1) * (cells.tokens[:, COLUMN] == column)
                keys, place = np.unique(cells.tokens[blame > 0, CODE], return_inverse=True)
                worst = np.argsort(-np.bincount(place, blame[blame > 0]), kind="stable")
                for key in keys[worst[:MAX_NAMED]].tolist():
                    movers.setdefault(window.column(key).name, share)
        return tuple(movers.items())[:MAX_NAMED]

    def _admit_classes(self, labels: Ints) -> Ints:
        """Each row's group. A class has its own, until the arrays would outgrow their limit."""
        n_classes = int(labels[labels.argmax()]) + 1  # quicker than max
        if n_classes <= len(self.centroids.medians):
            return labels
        if (n_wanted := min(n_classes, self._max_groups())) > len(self.centroids.medians):
            self.centroids.medians = grow(self.centroids.medians, 0, n_wanted, np.nan)
            self.tests.grow(n_wanted)
            self.vocabulary.novelty.grow(n_wanted)
        return labels % len(self.centroids.medians)

    def _max_groups(self) -> int:
        return max(SINGLY_TESTED, _MAX_CELLS // max(self.tests.baseline.shape[2], 1))


@kernel
def _share_inflation(
    own: Doubles,
    parts: Ints,
    trend_share: Doubles,
    repeat_share: Doubles,
    untested: Bools,
    n_windows: int,
) -> tuple[Doubles, Doubles, float]:
    """The inflation of each channel, of each column's values, and of a typical column's.

    The channels of one part share the largest of their estimates. That of an untested column's
    values is infinite.
    """
    n_columns = len(untested)
    by_part, stationary = np.zeros((2, n_columns)), np.empty(n_columns, np.bool_)
    for channel in range(len(own)):
        at = parts[channel] & 1, parts[channel] >> 1
        by_part[at] = max(by_part[at], own[channel])
    for column in range(n_columns):
        by_part[VALUE, column] = max(by_part[VALUE, column], 1.0)
        stationary[column] = trend_share[column, VALUE] < 0.5
    typical = pool(by_part[VALUE], stationary, n_windows)
    inflation, of_values = np.empty(len(own)), np.empty(n_columns)
    for column in range(n_columns):
        for part in range(2):
            # Where a value mostly repeats, the odd long run of another makes the tails heavier,
            # and one window is too little to estimate them from.
            if repeat_share[column, part] > 0.6:
                by_part[part, column] *= np.sqrt(by_part[part, column])
                untested[column, part] |= n_windows < 2
        of_values[column] = np.inf if untested[column, VALUE] else by_part[VALUE, column]
    for channel in range(len(own)):
        inflation[channel] = by_part[parts[channel] & 1, parts[channel] >> 1]
    return inflation, of_values, typical


@kernel
def _apply_trends(
    scores: Doubles, starts: Ints, parts: Ints, untested: Bools, jumped: Bools, jump: float
) -> None:
    for channel in range(len(parts)):
        column, part = parts[channel] >> 1, parts[channel] & 1
        if untested[column, part]:
            for test in range(len(scores)):
                scores[test, channel] = 0.0
        if jump and jumped[column, part] and channel == starts[column] + part:
            scores[0, channel] = max(scores[0, channel], 0.0) + jump


@kernel
def _summarise(
    peaks: Doubles, of_words: Doubles, moments: Doubles, starts: Ints, has_tokens: Bools
) -> tuple[Doubles, Doubles, float, float]:
    """The highest statistic of each part, of each column and the pool, and of all; and the SSE."""
    n_columns = len(starts) - 1
    by_part, by_column = np.zeros((n_columns, 2)), np.zeros(n_columns + 1)
    by_column[n_columns] = highest = of_words[-1]
    place, n_cells, sse = 0, 0.0, 0.0
    for column in range(n_columns):
        first, value = starts[column], of_words[place] if has_tokens[column] else 0.0
        place += has_tokens[column]
        for channel in range(first + 1, starts[column + 1]):
            value = max(value, peaks[channel])
        by_part[column, 0], by_part[column, VALUE] = peaks[first], value
        by_column[column] = max(peaks[first], value)
        highest = max(highest, by_column[column])
        if first + 1 < starts[column + 1]:
            for group in range(moments.shape[1]):
                n_cells += moments[COUNT, group, first + 1]
                sse += moments[TOTAL, group, first + 1]
    return by_part, by_column, highest, sse / n_cells

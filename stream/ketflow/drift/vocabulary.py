"""Detects a change in which values a column holds: its categories, its codes or its words.

Among many values, the distances of their hashes average out. Two tests see what those miss:

- Novelty: the share of a row's values that no earlier window had. It falls as the vocabulary is
  learned, so only a rise counts. Ids that are always new never raise it.
- Surges: a CUSUM for each value, of the evidence that it has become more common.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints, ShortInts
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Kind
from ketflow.drift.centroids import LEVELS
from ketflow.drift.channels import TOTAL, pick
from ketflow.drift.inflation import MEMORY_WINDOWS, suspect_weight
from ketflow.drift.mean_tests import MeanTests
from ketflow.drift.page_hinkley import TOLERANCE
from ketflow.drift.value_counts import ValueCounts
from ketflow.drift.watched import COLUMN, ROW, Cells
from ketflow.saved.container import require

MAX_CODE_COLUMNS = 32

_KEPT_BASELINE = 0.7
_NO_NOVELTY = 1e-6
_ALARM_PENALTY = 4.0
_CLASS_BINS = 16
_DECAY = 1 - 1 / MEMORY_WINDOWS
_DECAYS = _DECAY ** np.arange(10 * MEMORY_WINDOWS)
# A value may swing up to this many times its mean count. A surge is twice that count, and a share
# of the rows more. Each alarm widens the swing of that column, for a few hundred windows.
_SWING = 2.0
_SWING_DECAY = 1 - 1 / (4 * MEMORY_WINDOWS)
_SURGE_SHARE = 0.0125
_LEAST_SHARE = 0.001
_SURGE_WINDOWS = 2.5
_LEAST_WEIGHT = 0.05
_NOISE_WINDOWS = 20
_CHANCE_RISE = 5.0
# The largest of a column's estimates of the inflation is about this when there is none.
_CHANCE_INFLATION = 1.4
# Per column: its rows since the last alarm, its windows, the evidence beyond chance that a window's
# second largest rise usually has, and the logarithm of the widening.
_ROWS, _WINDOWS, _NOISE, _LOG_SWING = range(4)


class Assessment(NamedTuple):
    """One window's tests. The arrays have an entry for each of the vocabulary's columns."""

    novelty: Doubles
    surges: Doubles
    moments: Doubles
    inflation: Doubles
    slots: Ints
    """Each token's place in the value counts."""
    is_new: Bools
    """Per token."""


@dataclass
class Vocabulary:
    has_tokens: Bools = field(default_factory=lambda: np.ones(1, bool))
    """Which of the watched columns it covers. The last is the pool of rare columns."""
    history: Doubles = field(default_factory=lambda: np.zeros((4, 1)))
    novelty: MeanTests = field(default_factory=lambda: MeanTests().rearranged(np.array([-1])))
    values: ValueCounts = field(default_factory=ValueCounts)
    class_rows: Doubles = field(default_factory=lambda: np.zeros(_CLASS_BINS))
    n_windows: int = 0

    def __post_init__(self) -> None:
        n_columns = np.count_nonzero(self.has_tokens)
        require(
            self.has_tokens.ndim == 1
            and self.has_tokens[-1:].any()
            and self.history.shape == (4, n_columns)
            and self.novelty.baseline.shape[2] == n_columns
            and self.class_rows.shape == (_CLASS_BINS,)
            and 0 <= self.values.last_seen.min() <= self.values.last_seen.max() <= self.n_windows
            and self.n_windows < 1 << 31,
            "the drift monitor's vocabulary is out of shape",
        )

    def assess(
        self,
        tokens: Ints,
        keys: Ints,
        groups: Ints,
        levels: Floats,
        inflation: Doubles,
        threshold: float,
    ) -> Assessment:
        """`inflation` is that of each watched column's values, or infinite if it is untested."""
        self.n_windows += 1
        values, tests = self.values, self.novelty
        slots, firsts, in_window = values.find(tokens, keys)
        floors, distances, n_rows, is_new = _measure(
            tokens,
            slots,
            values.last_seen,
            self.has_tokens,
            self.history,
            inflation,
            levels,
            groups,
        )
        surges = _follow_values(
            tokens,
            slots,
            firsts,
            in_window,
            (values.last_seen, values.counts, values.statistics),
            self.has_tokens,
            n_rows,
            floors,
            self.history,
            _class_factor(groups, self.class_rows),
            self.n_windows,
            threshold,
        )
        inflation = np.maximum(tests.estimate_inflation(), floors)
        compared = tests.compare(distances, groups, inflation, rises_only=True)
        novelty = tests.advance(compared.scores, TOLERANCE, rises_only=True)
        return Assessment(novelty, surges, compared.moments, inflation, slots, is_new)

    def learn(self, found: Assessment) -> None:
        """The baseline is short, to keep up as novelty falls."""
        self.novelty.learn(found.moments, found.novelty, _KEPT_BASELINE)
        # The inflation learns nothing from a window with no new value, and so would never fall.
        if self.n_windows % MEMORY_WINDOWS == 0:
            is_constant = self.novelty.baseline[TOTAL].sum(axis=0) < _NO_NOVELTY
            self.novelty.inflation.forget(is_constant)

    def note_alarm(self, found: Assessment, threshold: float) -> None:
        """The short baseline cannot learn a daily cycle, so every alarm brings a penalty."""
        moved = found.novelty > threshold / 2
        self.novelty.note_alarm(moved, found.inflation)
        self.novelty.log_penalty[moved] += math.log(_ALARM_PENALTY)
        self.history[_LOG_SWING, found.surges > threshold / 2] += math.log(2)

    def blame(self, found: Assessment, column: int) -> Doubles:
        """Per token, its part in the higher of this column's two statistics."""
        if found.novelty[column] > found.surges[column]:
            return found.is_new.astype(np.float64)
        statistics = self.values.statistics[found.slots].astype(np.float64)
        return np.where((found.slots >= 0) & (statistics > found.surges[column] / 2), statistics, 0)

    def reset(self) -> None:
        """Forget how common the values are, but not that they have been seen."""
        self.values.counts[:] = self.values.statistics[:] = 0.0
        self.history[_ROWS] = self.class_rows[:] = 0.0
        self.novelty.reset(n_groups=0)

    def restart(self, columns: Bools) -> None:
        """Forget these watched columns' baselines. Their old counts can only hide a surge."""
        covered = np.append(columns, False)[self.has_tokens]
        self.history[_ROWS, covered] = 0.0
        self.novelty.restart(covered)

    def cover(self, columns: Ints, kinds: Ints, cells: Cells) -> None:
        """Choose what to cover. `columns` has the old position of each watched column, or -1."""
        places = np.where(self.has_tokens, self.has_tokens.cumsum() - 1, -1)
        places = pick(places[:-1], columns, -1)
        low, high = np.fmin.reduce(cells.values), np.fmax.reduce(cells.values)
        is_code = (kinds == Kind.NUMBER) & ((places >= 0) | (low < 0) | (high > 1))
        is_code[is_code] = (places >= 0)[is_code] | ~(cells.values[:, is_code] % 1 > 0).any(axis=0)
        # Those covered so far stay. Of the others, a code most likely has a wide range.
        ranks = np.where(is_code, np.where(places >= 0, np.inf, high / 2 - low / 2), -1.0)
        is_code[np.argsort(-ranks, kind="stable")[MAX_CODE_COLUMNS:]] = False
        covered = is_code | (kinds == Kind.CATEGORY) | (kinds == Kind.WORD)
        places = np.append(places[covered], self.history.shape[1] - 1)
        self.has_tokens, self.history = np.append(covered, True), pick(self.history, places)
        self.novelty = self.novelty.rearranged(places)


@inline
def _places(has_tokens: Bools) -> Ints:
    places, n = np.empty(len(has_tokens), np.int64), 0
    for column in range(len(has_tokens)):
        places[column] = n
        n += has_tokens[column]
    return places


@kernel
def _measure(
    tokens: Ints,
    slots: Ints,
    last_seen: ShortInts,
    has_tokens: Bools,
    history: Doubles,
    inflation: Doubles,
    levels: Floats,
    groups: Ints,
) -> tuple[Doubles, Floats, Ints, Bools]:
    """Return each column's least inflation, the rows' distances, each column's rows, and whether
    each token is new. Like a missing cell, a new value is a qubit turned by half a circle."""
    places, n_columns = _places(has_tokens), history.shape[1]
    floors, n_rows = np.ones(n_columns), np.zeros(n_columns, np.int64)
    for column in range(len(inflation)):
        if has_tokens[column]:
            floors[places[column]] = max(inflation[column] / _CHANCE_INFLATION, 1.0)
    sums = np.zeros((2, len(groups), n_columns), np.float32)
    distances, sizes, is_new = sums[0], sums[1], np.empty(len(tokens), np.bool_)
    for token in range(len(tokens)):
        at = np.uint64(tokens[token, ROW]), np.uint64(places[np.uint64(tokens[token, COLUMN])])
        is_new[token] = (slots[token] < 0) | (last_seen[slots[token]] == 0)
        distances[at] += levels[np.uint64(is_new[token] * (LEVELS // 2))]
        sizes[at] += 1
    for column in range(n_columns):
        known = np.float32(1.0 if history[_WINDOWS, column] else np.nan)
        for row in range(len(groups)):
            n_rows[column] += sizes[row, column] > 0
            distances[row, column] *= known / sizes[row, column]
    return floors, distances, n_rows, is_new


@kernel
def _class_factor(groups: Ints, class_rows: Doubles) -> float:
    """The most that a change in the classes' shares can have raised any value's share by."""
    now, total, factor = np.zeros(_CLASS_BINS), class_rows.sum(), 1.0
    for group in groups:
        now[group % _CLASS_BINS] += 1
    for at in range(_CLASS_BINS):
        usual = (class_rows[at] + 1) / (total + 1) * len(groups)
        factor = max(factor, (now[at] - 2 * math.sqrt(now[at])) / usual)
        class_rows[at] = _DECAY * class_rows[at] + now[at]
    return factor


@kernel
def _follow_values(
    tokens: Ints,
    slots: Ints,
    firsts: Ints,
    in_window: ShortInts,
    values: tuple[ShortInts, Floats, Floats],
    has_tokens: Bools,
    n_rows: Ints,
    inflation: Doubles,
    history: Doubles,
    class_factor: float,
    window: int,
    threshold: float,
) -> Doubles:
    """Test and count each value of the window. Return each column's highest statistic."""
    (last_seen, counts, statistics), places = values, _places(has_tokens)
    peaks, rises = np.zeros(len(n_rows)), np.zeros((2, len(n_rows)))
    for token in firsts:
        slot, column = np.uint64(slots[token]), np.uint64(places[tokens[token, COLUMN]])
        seen, gap, size = in_window[slot], window - last_seen[slot], n_rows[column]
        count = counts[slot] * _DECAYS[np.uint64(min(gap, len(_DECAYS)) - 1)]
        statistic = np.float64(statistics[slot])
        weight, share = 1.0, size / (history[_ROWS, column] + 1e-9)
        if statistic > 0 or seen > 1 + _SWING * count * share:
            # Page's test for a Poisson count, against an upper bound on its usual mean.
            swing = _SWING * math.exp(history[_LOG_SWING, column])
            usual = max((swing * count + 2 * math.sqrt(count) + 3) * share, _LEAST_SHARE * size)
            usual *= class_factor
            excess = usual + _SURGE_SHARE * size
            rise = (seen * math.log1p(excess / usual) - excess) / inflation[column]
            statistic = max(statistic - (gap - 1) * excess / (2 * TOLERANCE), 0.0)
            if statistic == 0:
                first, excess_rise = rises[0, column], rise - _CHANCE_RISE
                rises[0, column] = max(first, excess_rise)
                rises[1, column] = max(rises[1, column], min(first, excess_rise))
            # No one window decides, since a burst of one value is no drift.
            rise = (rise - 2 * history[_NOISE, column]) / (2 * TOLERANCE)
            statistic = max(statistic + min(rise, threshold / _SURGE_WINDOWS), 0.0)
            statistic *= inflation[column] < np.inf
            peaks[column] = max(peaks[column], statistic)
            if statistic > 0 and class_factor < _SWING:
                weight = max(suspect_weight(1 / share), _LEAST_WEIGHT)
        counts[slot] = _DECAY * count + weight * seen + (1 - weight) * count * share
        last_seen[slot], statistics[slot] = window, statistic
    for column in range(len(n_rows)):
        history[_ROWS, column] = _DECAY * history[_ROWS, column] + n_rows[column]
        history[_LOG_SWING, column] *= _SWING_DECAY
        if n_rows[column]:
            noise, n_windows = history[_NOISE, column], history[_WINDOWS, column]
            change = min(rises[1, column], 4 * noise + 10) - noise
            history[_NOISE, column] += change / min(max(n_windows, 1.0), _NOISE_WINDOWS)
            history[_WINDOWS, column] += 1
    return peaks

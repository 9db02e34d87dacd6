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
from ketflow.compiled.jit import kernel
from ketflow.data.columns import Kind
from ketflow.drift.centroids import LEVELS
from ketflow.drift.channels import TOTAL, pick
from ketflow.drift.inflation import MEMORY_WINDOWS
from ketflow.drift.mean_tests import MeanTests
from ketflow.drift.page_hinkley import TOLERANCE
from ketflow.drift.surges import CLASS_BINS, LOG_SWING, ROWS, WINDOWS, follow_values, mix_factor
from ketflow.drift.value_counts import ValueCounts
from ketflow.drift.watched import COLUMN, ROW, Cells
from ketflow.saved.container import require

MAX_CODE_COLUMNS = 32

_LEAST_KEPT = 0.7
_BASELINE_SHARE = 0.25
_NO_NOVELTY = 1e-6
_ALARM_PENALTY = 4.0
# The largest of a column's estimates of the inflation is about this when there is none.
_CHANCE_INFLATION = 1.4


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
    history: Doubles = field(default_factory=lambda: np.zeros((3, 1)))
    novelty: MeanTests = field(default_factory=lambda: MeanTests().rearranged(np.array([-1])))
    values: ValueCounts = field(default_factory=ValueCounts)
    class_rows: Doubles = field(default_factory=lambda: np.zeros(CLASS_BINS))
    n_windows: int = 0

    def __post_init__(self) -> None:
        n_columns = np.count_nonzero(self.has_tokens)
        require(
            self.has_tokens.ndim == 1
            and self.has_tokens[-1:].any()
            and self.history.shape == (3, n_columns)
            and self.novelty.baseline.shape[2] == n_columns
            and self.class_rows.shape == (CLASS_BINS,)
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
        places, floors, distances, n_rows, is_new = _measure(
            tokens,
            slots,
            values.last_seen,
            self.has_tokens,
            self.history,
            inflation,
            levels,
            groups,
        )
        surges = follow_values(
            tokens,
            slots,
            firsts,
            in_window,
            (values.last_seen, values.counts, values.statistics),
            places,
            n_rows,
            floors,
            self.history,
            mix_factor(groups, self.class_rows),
            self.n_windows,
            threshold,
        )
        inflation = np.maximum(tests.estimate_inflation(), floors)
        compared = tests.compare(distances, groups, inflation, rises_only=True)
        novelty = tests.advance(compared.scores, TOLERANCE, rises_only=True)
        return Assessment(novelty, surges, compared.moments, inflation, slots, is_new)

    def learn(self, found: Assessment, n_rows: int) -> None:
        """The baseline covers only the latest part of the history, to keep up as novelty falls."""
        kept = 1 - n_rows / (_BASELINE_SHARE * sum(self.class_rows.tolist()))
        self.novelty.learn(found.moments, found.novelty, max(kept, _LEAST_KEPT))
        # The inflation learns nothing from a window with no new value, and so would never fall.
        if self.n_windows % MEMORY_WINDOWS == 0:
            is_constant = self.novelty.baseline[TOTAL].sum(axis=0) < _NO_NOVELTY
            self.novelty.inflation.forget(is_constant)

    def note_alarm(self, found: Assessment, threshold: float) -> None:
        """The short baseline cannot learn a daily cycle, so every alarm brings a penalty."""
        moved = found.novelty > threshold / 2
        self.novelty.note_alarm(moved, found.inflation)
        self.novelty.log_penalty[moved] += math.log(_ALARM_PENALTY)
        self.history[LOG_SWING, found.surges > threshold / 2] += math.log(2)

    def blame(self, found: Assessment, column: int) -> Doubles:
        """Per token, its part in the higher of this column's two statistics."""
        if found.novelty[column] > found.surges[column]:
            return found.is_new.astype(np.float64)
        statistics = self.values.statistics[found.slots].astype(np.float64)
        return np.where((found.slots >= 0) & (statistics > found.surges[column] / 2), statistics, 0)

    def reset(self) -> None:
        """Forget how common the values are, but not that they have been seen."""
        self.values.counts[:] = self.values.statistics[:] = 0.0
        self.history[ROWS] = self.class_rows[:] = 0.0
        self.novelty.reset(n_groups=0)

    def restart(self, columns: Bools) -> None:
        """Forget these watched columns' baselines. Their old counts can only hide a surge."""
        covered = np.append(columns, False)[self.has_tokens]
        self.history[ROWS, covered] = 0.0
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
) -> tuple[Ints, Doubles, Floats, Ints, Bools]:
    """Like a missing cell, a new value is a qubit turned by half a circle.

    Returns each watched column's place among those covered, each covered one's least inflation,
    the rows' distances, each covered column's rows, and whether each token is new.
    """
    places, n_columns = np.empty(len(has_tokens), np.int64), 0
    for column in range(len(has_tokens)):
        places[column] = n_columns
        n_columns += has_tokens[column]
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
        known = np.float32(1.0 if history[WINDOWS, column] else np.nan)
        for row in range(len(groups)):
            n_rows[column] += sizes[row, column] > 0
            distances[row, column] *= known / sizes[row, column]
    return places, floors, distances, n_rows, is_new
